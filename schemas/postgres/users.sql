CREATE TABLE {ns}.users (
    user_id              bigint PRIMARY KEY,
    first_name           text,
    last_name            text,
    gender               text,
    level                text,
    -- The play that gave the name and level, so that an older one cannot replace them.
    last_start_time      timestamptz,
    last_session_id      bigint,
    last_item_in_session bigint,
    -- When Kafka took that play, if it is dated more than a day later. It then counts as dated at this time.
    last_received_time   timestamptz
);
COMMENT ON TABLE {ns}.users IS '{mark}';
