-- First, since every writer takes this table first: those of format 1 finish, and can write no more.
ALTER TABLE {ns}.positions
    ADD COLUMN IF NOT EXISTS details text,
    DROP CONSTRAINT IF EXISTS consumer_is_upgraded,
    ADD CONSTRAINT consumer_is_upgraded CHECK (current_setting('application_name') !~ '^sparkify [a-z0-9_]+$');

ALTER TABLE {ns}.users ADD COLUMN IF NOT EXISTS last_received_time timestamptz;

DO $$
DECLARE
    taken text := (
        SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
        WHERE relnamespace = '{ns}'::regnamespace AND relname IN ('removals', 'misdated_plays')
          AND obj_description(oid, 'pg_class') IS DISTINCT FROM '{mark}'
    );
BEGIN
    IF taken IS NOT NULL AND NOT EXISTS (SELECT FROM {ns}.schema_version WHERE version = 2) THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = format('the upgrade needs the name of %s; rename it', taken);
    END IF;
END $$;

{additions}
-- Gives `target` the owner and the grants of `model`, and no others. The script drops it at its end.
CREATE FUNCTION {ns}.copy_rights(model regclass, target regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    command text;
BEGIN
    EXECUTE format('ALTER TABLE %s OWNER TO %s', target, (SELECT relowner::regrole FROM pg_class WHERE oid = model));
    FOR command IN
        WITH lists AS (
            SELECT oid AS relation, '' AS columns, coalesce(relacl, acldefault('r', relowner)) AS acl
            FROM pg_class WHERE oid IN (model, target)
            UNION ALL
            SELECT model, format('(%I)', attname), attacl FROM pg_attribute
            WHERE attrelid = model AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = target)
        )
        SELECT CASE relation
            WHEN target THEN format('REVOKE %s ON %s FROM %s', privilege_type, target, who)
            ELSE format('GRANT %s %s ON %s TO %s', privilege_type, columns, target, who)
                 || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END
        END
        FROM lists, aclexplode(acl), coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') who
        ORDER BY relation = model
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- Whoever could use the old tables can use what is new, whichever role runs this.
DO $$
DECLARE
    owner regrole := (SELECT relowner FROM pg_class WHERE oid = '{ns}.songplays'::regclass);
    added regproc;
BEGIN
    IF NOT EXISTS (SELECT FROM {ns}.schema_version WHERE version = 2) THEN
        PERFORM {ns}.copy_rights('{ns}.positions', '{ns}.removals');
        PERFORM {ns}.copy_rights('{ns}.users', '{ns}.misdated_plays');
        FOREACH added IN ARRAY string_to_array('{functions}', ', ') LOOP
            EXECUTE format('ALTER FUNCTION %s OWNER TO %s', added, owner);
        END LOOP;
        -- When Kafka took these plays is not known, but it was no later than now.
        INSERT INTO {ns}.misdated_plays
        SELECT user_id, users.first_name, users.last_name, users.gender, play.level,
               play.start_time, play.session_id, play.item_in_session, date_trunc('milliseconds', now())
        FROM {ns}.songplays play JOIN {ns}.users USING (user_id) WHERE play.start_time > now() + interval '1 day'
        ON CONFLICT DO NOTHING;
    END IF;
END $$;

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
