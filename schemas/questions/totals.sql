SELECT count(*) AS plays, count(song_id) AS matched,
       count(artist_name) AS with_artist, count(length) AS with_length, count(level) AS with_level,
       count(location) AS with_location, count(user_agent) AS with_user_agent,
       -- No song lasts a day, and a few absurd lengths would overflow the sum.
       round(coalesce(sum(length) FILTER (WHERE length BETWEEN 0 AND 86400), 0)::numeric / 3600)::bigint AS hours
FROM ({plays}) play
