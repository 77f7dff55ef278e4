-- Internal: what writers tell each other about a user, to keep song_listeners right.
CREATE TABLE IF NOT EXISTS {ns}.user_notes (
    userid bigint,
    -- doubt, repaired, revised or source.
    kind   text,
    -- A doubt's session, or a source's id.
    number bigint,
    -- Of a doubt's play and song.
    digest bigint,
    song   text,
    stamp  bigint,
    PRIMARY KEY (userid, kind, number, digest)
) WITH comment = '{mark}';
