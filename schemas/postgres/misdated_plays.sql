-- The row of `users` that each play from a wrong clock would give. Such a play may outlive its user's newest, and
-- then takes its place.
CREATE TABLE IF NOT EXISTS {ns}.misdated_plays (
    user_id              bigint,
    first_name           text,
    last_name            text,
    gender               text,
    level                text,
    last_start_time      timestamptz,
    last_session_id      bigint,
    last_item_in_session bigint,
    last_received_time   timestamptz NOT NULL,
    PRIMARY KEY (user_id, last_start_time, last_session_id, last_item_in_session)
);
COMMENT ON TABLE {ns}.misdated_plays IS '{mark}';
