-- By the title and artist in the log, so songs that the catalogue lacks count too.
SELECT song_title COLLATE "C" AS song, artist_name COLLATE "C" AS artist, count(*) AS plays
FROM ({plays}) play
GROUP BY 1, 2
ORDER BY plays DESC, song, artist
LIMIT {limit}
