//! The statements that answer the analyst's questions. The command, the report and the dashboard all run these.
//!
//! Whoever runs one fills in the names in braces. Ties are broken in byte order (`COLLATE "C"`), so that an answer does
//! not depend on the database's locale.

/// What `{plays}` stands for in the others.
pub const PLAYS: &str = include_str!("../questions/plays.sql");

pub const BY_HOUR: &str = include_str!("../questions/by_hour.sql");
pub const LEVELS: &str = include_str!("../questions/levels.sql");
pub const TIMELINE: &str = include_str!("../questions/timeline.sql");
pub const TOP_ARTISTS: &str = include_str!("../questions/top_artists.sql");
pub const TOP_SONGS: &str = include_str!("../questions/top_songs.sql");
pub const TOP_USERS: &str = include_str!("../questions/top_users.sql");
pub const TOTALS: &str = include_str!("../questions/totals.sql");
pub const USER_AGENTS: &str = include_str!("../questions/user_agents.sql");
