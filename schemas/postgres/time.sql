-- In UTC. The week is the ISO week of iso_year, and Monday is weekday 0.
CREATE TABLE {ns}.time (
    start_time timestamptz PRIMARY KEY,
    hour       integer,
    day        integer,
    week       integer,
    month      integer,
    year       integer,
    weekday    integer,
    iso_year   integer
) PARTITION BY RANGE (start_time);
COMMENT ON TABLE {ns}.time IS '{mark}';
