SELECT user_agent COLLATE "C" AS user_agent, count(*) AS plays
FROM ({plays}) play
WHERE user_agent IS NOT NULL
GROUP BY 1
ORDER BY plays DESC, user_agent
LIMIT {limit}
