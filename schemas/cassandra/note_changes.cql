-- Internal: a count moves when the notes on one of its shard's users have changed. There is one shelf, 0.
CREATE TABLE IF NOT EXISTS {ns}.note_changes (
    shelf   int,
    shard   int,
    changes counter,
    PRIMARY KEY (shelf, shard)
) WITH comment = '{mark}';
