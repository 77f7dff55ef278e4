//! The tables of each store, as the statements that make them.

/// The layout of the tables. Each store records it, so that a later release knows what to migrate.
pub const SCHEMA_VERSION: i32 = 1;

/// The comment on everything we create, by which we know it from a user's own table of the same name.
pub const MARK: &str = "Made by Sparkify streams";

pub struct Definition {
    pub name: &'static str,
    template: &'static str,
}

impl Definition {
    /// The statements that make the table in `namespace`, which must be a plain identifier.
    pub fn statements(&self, namespace: &str) -> String {
        self.template.replace("{mark}", MARK).replace("{ns}", &format!("\"{namespace}\""))
    }
}

macro_rules! tables {
    ($folder:literal, $extension:literal: $($name:literal),*) => {
        &[$(Definition { name: $name, template: include_str!(concat!("../", $folder, "/", $name, $extension)) }),*]
    };
}

pub const POSTGRES: &[Definition] =
    tables!("postgres", ".sql": "schema_version", "positions", "songplays", "users", "songs", "artists", "time");

/// Their columns are in the order of the lake's files, since COPY goes by position.
pub const REDSHIFT: &[Definition] = tables!(
    "redshift", ".sql": "staging_events", "staging_songs", "songplays", "users", "songs", "artists", "time"
);

pub const CASSANDRA: &[Definition] = tables!(
    "cassandra", ".cql": "schema_version", "positions", "session_library", "user_session_library", "song_listeners"
);
