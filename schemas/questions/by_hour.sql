SELECT hour, coalesce(heard.plays, 0) AS plays
FROM generate_series(0, 23) hour
LEFT JOIN (SELECT hour, count(*) AS plays FROM ({plays}) play GROUP BY hour) heard USING (hour)
ORDER BY hour
