-- First, since every writer takes this table first: those of format 1 finish, and can write no more.
ALTER TABLE {ns}.positions
    ADD COLUMN IF NOT EXISTS details text,
    DROP CONSTRAINT IF EXISTS consumer_is_upgraded,
    ADD CONSTRAINT consumer_is_upgraded CHECK (current_setting('application_name') !~ '^sparkify [a-z0-9_]+$');

ALTER TABLE {ns}.users ADD COLUMN IF NOT EXISTS last_received_time timestamptz;

-- Format 1 took a play from a wrong clock for its user's newest. Such a row now gives way to any play, and the events
-- that are still to be had are read again to find the right one.
WITH misdated AS (
    UPDATE {ns}.users SET last_start_time = NULL
    WHERE last_start_time > now() + interval '1 day' AND last_received_time IS NULL
    RETURNING user_id
)
UPDATE {ns}.positions SET next_offset = 0, details = json_build_object('rereads_until', next_offset)::text
WHERE topic = 'events' AND details IS NULL AND EXISTS (SELECT FROM misdated);

CREATE INDEX IF NOT EXISTS songs_by_match ON {ns}.songs (match_key, song_id COLLATE "C");
DROP INDEX IF EXISTS {ns}.songs_match_key_idx;
