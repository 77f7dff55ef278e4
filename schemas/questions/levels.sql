-- A play counts under its own level. A user counts once, under the level of their newest selected play.
-- `users` names each user's newest play of all, so a play dated after that one comes from a wrong clock.
-- Such a play decides only if the user has no other in the selection.
WITH heard AS (
    SELECT user_id, play.level, count(*) AS plays, max(play.start_time) AS newest,
           max(play.start_time) FILTER (WHERE play.start_time <= users.last_start_time) AS newest_trusted
    FROM ({plays}) play
    LEFT JOIN {ns}.users USING (user_id)
    GROUP BY user_id, play.level
), listeners AS (
    SELECT user_id, coalesce(max(newest_trusted), max(newest)) AS deciding_time FROM heard GROUP BY user_id
), counts AS (
    SELECT level, plays, 0 AS users FROM heard
    UNION ALL
    SELECT deciding.level, 0, 1
    FROM listeners
    LEFT JOIN {ns}.users USING (user_id)
    -- The primary key finds the plays of that instant, which spares sorting all the others.
    CROSS JOIN LATERAL (
        SELECT play.level
        FROM {ns}.songplays play
        WHERE play.start_time = listeners.deciding_time AND play.user_id = listeners.user_id
        ORDER BY (play.start_time, play.session_id, play.item_in_session)
                     = (users.last_start_time, users.last_session_id, users.last_item_in_session) DESC,
                 play.session_id DESC, play.item_in_session DESC
        LIMIT 1
    ) deciding
)
SELECT level COLLATE "C" AS level, sum(plays)::bigint AS plays, sum(users) AS users
FROM counts
GROUP BY 1
ORDER BY level
