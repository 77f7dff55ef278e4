-- The sessions in which a user played on each UTC day, so that their plays can be found without a scan.
CREATE TABLE IF NOT EXISTS {ns}.user_sessions (
    userid    bigint,
    day       timestamp,
    sessionid bigint,
    PRIMARY KEY (userid, day, sessionid)
) WITH CLUSTERING ORDER BY (day DESC, sessionid DESC) AND comment = '{mark}';
