-- How far each partition is stored. Rows of a deleted topic stay, as the sign that the tables outlive it.
CREATE TABLE {ns}.positions (
    topic       text,
    topic_id    text,
    partition   integer,
    next_offset bigint NOT NULL,
    newest_ts   bigint,
    -- JSON: the last record that was read, and any gaps that were accepted.
    details     text,
    PRIMARY KEY (topic, topic_id, partition),
    -- Every write moves a position, so this stops a consumer of format 1, which is known by its name.
    CONSTRAINT consumer_is_upgraded CHECK (current_setting('application_name') !~ '^sparkify [a-z0-9_]+$')
);
COMMENT ON TABLE {ns}.positions IS '{mark}';
