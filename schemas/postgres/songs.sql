CREATE TABLE {ns}.songs (
    song_id          text PRIMARY KEY,
    title            text NOT NULL,
    artist_id        text NOT NULL,
    year             integer,
    duration         double precision,
    -- The artist as this song's record has it: one artist id has many names.
    artist_name      text,
    artist_location  text,
    artist_latitude  double precision,
    artist_longitude double precision,
    match_key        bigint
);
CREATE INDEX songs_by_match ON {ns}.songs (match_key, song_id COLLATE "C");
CREATE INDEX ON {ns}.songs (artist_id COLLATE "C", song_id COLLATE "C");
COMMENT ON TABLE {ns}.songs IS '{mark}';
