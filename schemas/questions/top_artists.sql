SELECT artist_name COLLATE "C" AS artist, count(*) AS plays
FROM ({plays}) play
WHERE artist_name IS NOT NULL
GROUP BY 1
ORDER BY plays DESC, artist
LIMIT {limit}
