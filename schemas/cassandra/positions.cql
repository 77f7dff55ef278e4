-- How far each partition is stored. Rows of a deleted topic stay, as the sign that the tables outlive it.
CREATE TABLE IF NOT EXISTS {ns}.positions (
    topic       text,
    topic_id    text,
    partition   int,
    next_offset bigint,
    newest_ts   bigint,
    -- The write timestamp of the last record before next_offset.
    stamp       bigint,
    -- JSON: the last record that was read, and any gaps that were accepted.
    details     text,
    PRIMARY KEY (topic, topic_id, partition)
) WITH comment = '{mark}';
