CREATE TABLE {ns}.songplays (
    songplay_id     uuid NOT NULL,
    start_time      timestamptz,
    user_id         bigint,
    level           text,
    song_id         text,
    artist_id       text,
    session_id      bigint,
    item_in_session bigint,
    location        text,
    user_agent      text,
    song_title      text NOT NULL,
    artist_name     text,
    length          double precision,
    -- A digest of title, artist and length, by which a late song finds its plays.
    match_key       bigint,
    PRIMARY KEY (start_time, user_id, session_id, item_in_session)
) PARTITION BY RANGE (start_time);
CREATE INDEX ON {ns}.songplays (match_key);
COMMENT ON TABLE {ns}.songplays IS '{mark}';
