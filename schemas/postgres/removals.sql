-- Every removal of the namespace, and how far these tables have carried it out. A rebuild keeps them.
CREATE TABLE IF NOT EXISTS {ns}.removals (
    id          text PRIMARY KEY,
    issued_ms   bigint NOT NULL,
    -- JSON, as on the topic.
    removal     text NOT NULL,
    -- If it sets how long Postgres keeps events: an interval, or 'forever'.
    retention   text,
    -- Then 'restoring', while a retraction awaits its users' newest plays, and 'finished'.
    stage       text NOT NULL DEFAULT 'deleting',
    -- It has dealt with the plays before this time.
    resume_at   timestamptz,
    plays       bigint NOT NULL DEFAULT 0,
    -- Those whose row of `users` came from a play that it retracts.
    stale_users bigint[] NOT NULL DEFAULT '{}'
);
COMMENT ON TABLE {ns}.removals IS '{mark}';
