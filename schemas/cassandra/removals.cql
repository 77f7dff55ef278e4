-- Each removal has a row in the part 'order', and one in the part 'progress', which every write reads.
CREATE TABLE IF NOT EXISTS {ns}.removals (
    part        text,
    id          text,
    -- JSON: the order, or how far it has been carried out.
    body        text,
    recorded_ms bigint,
    finished_ms bigint,
    PRIMARY KEY (part, id)
) WITH comment = '{mark}';
