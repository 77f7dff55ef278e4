CREATE TABLE IF NOT EXISTS {ns}.schema_version (
    version       int PRIMARY KEY,
    made_keyspace boolean,
    -- For a day after an upgrade: when the tables that it adds were filled, in epoch microseconds.
    filled_at     bigint
) WITH comment = '{mark}';
