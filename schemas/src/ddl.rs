//! The statements that make each store's tables, and those that upgrade them.

/// The format of the tables. Each store records it, so that a later release knows what to upgrade.
pub const SCHEMA_VERSION: i32 = 2;

/// The comment on everything we create, by which we know it from a user's own table of the same name.
pub const MARK: &str = "Made by Sparkify streams";

/// How one table is made in the present format.
pub struct Definition {
    pub name: &'static str,
    /// The first format that has the table.
    pub since: i32,
    pub template: &'static str,
}

impl Definition {
    pub fn statements(&self, namespace: &str) -> String {
        fill(self.template, namespace)
    }

    /// In a template, each column opens an indented line, and nothing else that does is in lower case.
    pub fn columns(&self) -> Vec<&'static str> {
        let words = self.template.lines().filter_map(|line| line.strip_prefix("    ")?.split(' ').next());
        words.filter(|word| word.starts_with(|first: char| first.is_ascii_lowercase())).collect()
    }
}

/// The statements of a `.sql` or `.cql` file for `namespace`, which must be a plain identifier.
pub fn fill(template: &str, namespace: &str) -> String {
    template.replace("{mark}", MARK).replace("{ns}", &format!("\"{namespace}\""))
}

macro_rules! definitions {
    ($folder:literal, $extension:literal: $($name:literal since $since:literal),* $(,)?) => {
        &[$(Definition {
            name: $name,
            since: $since,
            template: include_str!(concat!("../", $folder, "/", $name, $extension)),
        }),*]
    };
}

pub const POSTGRES: &[Definition] = definitions!("postgres", ".sql":
    "schema_version" since 1, "positions" since 1,
    "songplays" since 1, "users" since 1, "songs" since 1, "artists" since 1, "time" since 1,
    "removals" since 2, "misdated_plays" since 2,
);

/// The functions that make and drop Postgres's partitions, and their names.
pub const POSTGRES_PARTITIONS: &str = include_str!("../postgres/partitions.sql");
pub const POSTGRES_FUNCTIONS: [&str; 4] = ["partitions", "require_right", "make_room", "drop_partition"];

/// Their columns are in the order of the lake's files, since COPY goes by position.
pub const REDSHIFT: &[Definition] = definitions!("redshift", ".sql":
    "staging_events" since 1, "staging_songs" since 1,
    "songplays" since 1, "users" since 1, "songs" since 1, "artists" since 1, "time" since 1,
);

pub const CASSANDRA: &[Definition] = definitions!("cassandra", ".cql":
    "schema_version" since 1, "positions" since 1,
    "session_library" since 1, "user_session_library" since 1, "song_listeners" since 1,
    "user_sessions" since 2, "user_notes" since 2, "note_changes" since 2, "removals" since 2,
);

/// These two bring format 1's tables to the present format. Running either twice is harmless.
pub const POSTGRES_UPGRADE: &str =
    concat!(include_str!("../postgres/upgrades/2.sql"), "\n", include_str!("../postgres/upgrades/2_partitions.sql"));
pub const CASSANDRA_UPGRADE: &str = include_str!("../cassandra/upgrades/2.cql");
