-- The plays that a question is about. The other statements in this folder name it in braces.
-- Columns are listed because users may add their own, under any name.
SELECT * FROM (
    SELECT start_time, user_id, session_id, item_in_session, level, song_id, song_title, artist_name, length, location,
           user_agent, date_part('hour', start_time AT TIME ZONE 'UTC')::int AS hour
    FROM {ns}.songplays
) stored
WHERE ({from} IS NULL OR start_time >= {from}) AND ({to} IS NULL OR start_time < {to})
  AND ({hour} IS NULL OR hour = {hour})
