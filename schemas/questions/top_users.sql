SELECT user_id, users.first_name, users.last_name, users.level, top.plays
FROM (
    SELECT user_id, count(*) AS plays FROM ({plays}) play GROUP BY user_id ORDER BY plays DESC, user_id LIMIT {limit}
) top
LEFT JOIN {ns}.users USING (user_id)
ORDER BY top.plays DESC, user_id
