CREATE TABLE IF NOT EXISTS {ns}.users (
    user_id              bigint PRIMARY KEY,
    first_name           varchar(65535),
    last_name            varchar(65535),
    gender               varchar(65535),
    level                varchar(65535),
    last_start_time      timestamp,
    last_session_id      bigint,
    last_item_in_session bigint,
    last_received_time   timestamp
) DISTSTYLE ALL SORTKEY (user_id);
