-- A row for each step of time that has plays. Steps are counted from 1970.
SELECT floor(extract(epoch FROM min(start_time)))::bigint AS first,
       floor(extract(epoch FROM max(start_time)))::bigint AS last,
       count(*) AS plays
FROM ({plays}) play
GROUP BY floor(date_part('epoch', start_time) / {step_seconds})
ORDER BY first
