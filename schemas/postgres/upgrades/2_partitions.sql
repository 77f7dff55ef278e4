-- A table cannot be partitioned in place. So each becomes the first partition of a new table, which takes over its
-- name and what users have added to it. Only the rows dated in the future are copied.
DO $$
DECLARE
    callers_path text := current_setting('search_path');
    plain oid[] := ARRAY(
        SELECT oid FROM pg_class WHERE oid IN ('{ns}.songplays'::regclass, '{ns}.time'::regclass) AND relkind = 'r'
    );
    obstacles text;
    -- Statements to run before the new tables are made, once they are made, and once they have their rows.
    to_clear text[];
    to_index text[];
    to_finish text[];
    command text;
    divided record;
    first_day timestamptz;
    end_day timestamptz;
BEGIN
    IF plain = '{}' THEN
        RETURN;
    END IF;
    LOCK {ns}.time, {ns}.songplays;
    -- With this path, the definitions below name each table with its schema.
    SET LOCAL search_path = pg_catalog, pg_temp;

    SELECT string_agg(DISTINCT obstacle, '; ') INTO obstacles FROM (
        -- Whatever depends on the tables, but for the kinds that are carried over below.
        SELECT replace(pg_describe_object(classid, objid, 0), 'rule _RETURN on ', '') FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY(plain)
          AND classid <> ALL('{pg_type, pg_attrdef, pg_constraint}'::regclass[])
          AND (classid, objid) NOT IN (
              SELECT tableoid, oid FROM pg_class WHERE relkind IN ('i', 't') OR relkind = 'S' AND deptype = 'a'
                                                    OR oid = refobjid
              UNION ALL
              SELECT rule.tableoid, rule.oid FROM pg_rewrite rule JOIN pg_class ON pg_class.oid = ev_class
              WHERE relkind = 'v' AND rulename = '_RETURN'
          )
        UNION ALL
        SELECT pg_describe_object(classid, objid, objsubid) FROM pg_depend, pg_type
        WHERE typrelid = ANY(plain) AND refclassid = pg_type.tableoid AND refobjid IN (pg_type.oid, typarray)
          AND deptype = 'n'
        UNION ALL
        SELECT format('index %s, which is unique without start_time', indexrelid::regclass)
        FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attname = 'start_time'
        WHERE indrelid = ANY(plain) AND (indisunique AND attnum <> ALL(indkey) OR indisexclusion)
        UNION ALL
        SELECT format('constraint %I, which is not valid', conname) FROM pg_constraint
        WHERE conrelid = ANY(plain) AND NOT convalidated
        UNION ALL
        SELECT format('row security on %s', oid::regclass) FROM pg_class WHERE oid = ANY(plain) AND relrowsecurity
        UNION ALL
        SELECT format('publication %I, which lacks publish_via_partition_root', pubname)
        FROM pg_publication JOIN pg_publication_tables USING (pubname) JOIN pg_class ON relname = tablename
        WHERE pg_class.oid = ANY(plain) AND relnamespace = quote_ident(schemaname)::regnamespace AND NOT pubviaroot
        UNION ALL
        SELECT 'rows dated after 2099'
        FROM (SELECT start_time FROM {ns}.songplays UNION ALL SELECT start_time FROM {ns}.time) stored
        WHERE start_time >= '2100-01-01Z'
    ) found (obstacle);
    IF obstacles IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'the upgrade partitions songplays and time, and cannot carry these over: %s. Nothing was changed. '
            'Remove them, upgrade, and make again those that a partitioned table allows', obstacles);
    END IF;

    -- The statements are composed now, while the tables' names still mean the old ones.
    WITH keys AS (
        SELECT oid, conname, conrelid::regclass, contype, conindid,
               format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
                   AS adding
        FROM pg_constraint
        WHERE contype IN ('p', 'u', 'f') AND conparentid = 0 AND (conrelid = ANY(plain) OR confrelid = ANY(plain))
    ), indexes AS (
        SELECT indexrelid::regclass, relname, coalesce(adding, pg_get_indexdef(indexrelid)) AS adding
        FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
        LEFT JOIN keys ON conindid = indexrelid AND contype <> 'f'
        WHERE indrelid = ANY(plain) AND indisvalid
    ), dependents AS (
        SELECT * FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY(plain)
    )
    SELECT
        ARRAY(SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid, conname) FROM keys WHERE contype = 'f')
        || ARRAY(SELECT format('ALTER INDEX %s RENAME TO %I', indexrelid, left(relname, 50) || '_format_1')
                 FROM indexes),
        ARRAY(SELECT adding FROM indexes),
        ARRAY(SELECT adding FROM keys WHERE contype = 'f')
        || ARRAY(SELECT format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, conrelid,
                               obj_description(oid, 'pg_constraint'))
                 FROM keys)
        || ARRAY(SELECT format('COMMENT ON INDEX %s IS %L', indexrelid, obj_description(indexrelid, 'pg_class'))
                 FROM indexes)
        || ARRAY(SELECT format('COMMENT ON TABLE %s IS %L', it::regclass, obj_description(it, 'pg_class'))
                 FROM unnest(plain) it)
        || ARRAY(SELECT format('ALTER SEQUENCE %s OWNED BY %s.%I', objid::regclass, refobjid::regclass, attname)
                 FROM dependents JOIN pg_class ON (pg_class.tableoid, pg_class.oid) = (classid, objid) AND relkind = 'S'
                 JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid))
        || ARRAY(SELECT DISTINCT format('CREATE OR REPLACE VIEW %s %s AS %s', ev_class::regclass,
                                        'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(ev_class))
                 FROM dependents JOIN pg_rewrite rule ON (rule.tableoid, rule.oid) = (classid, objid)
                 JOIN pg_class ON pg_class.oid = ev_class)
    INTO to_clear, to_index, to_finish;

    FOREACH command IN ARRAY to_clear LOOP
        EXECUTE command;
    END LOOP;
    FOR divided IN SELECT oid, relname FROM pg_class WHERE oid = ANY(plain) LOOP
        EXECUTE format('ALTER TABLE {ns}.%I RENAME TO %I', divided.relname, divided.relname || '_format_1');
        EXECUTE format('CREATE TABLE {ns}.%I (LIKE %s INCLUDING ALL EXCLUDING INDEXES) PARTITION BY RANGE (start_time)',
                       divided.relname, divided.oid::regclass);
        PERFORM {ns}.copy_rights(divided.oid, format('{ns}.%I', divided.relname)::regclass);
    END LOOP;
    -- Before the old tables are attached, so that their indexes are adopted and not built again.
    FOREACH command IN ARRAY to_index LOOP
        EXECUTE command;
    END LOOP;

    -- One play from a wrong clock would stretch the old table over all the years to come, so those are set aside.
    FOR divided IN
        SELECT oid::regclass AS old, replace(relname, '_format_1', '') AS name FROM pg_class WHERE oid = ANY(plain)
    LOOP
        EXECUTE format('CREATE TEMPORARY TABLE %I AS '
                       'WITH future AS (DELETE FROM %s WHERE start_time > now() RETURNING *) TABLE future',
                       'future_' || divided.name, divided.old);
        EXECUTE format($bounds$SELECT date_trunc('day', min(start_time), 'UTC'),
                                      date_trunc('day', max(start_time), 'UTC') + interval '24 hours' FROM %s$bounds$,
                       divided.old) INTO first_day, end_day;
        IF first_day IS NULL THEN
            to_finish := to_finish || format('DROP TABLE %s', divided.old);
        ELSE
            EXECUTE format('ALTER TABLE {ns}.%I ATTACH PARTITION %s FOR VALUES FROM (%L) TO (%L)',
                           divided.name, divided.old, first_day, end_day);
        END IF;
        to_finish := ARRAY[
            format('SELECT {ns}.make_room(min(start_time)) FROM %I GROUP BY date_trunc(''day'', start_time, ''UTC'')',
                   'future_' || divided.name),
            (SELECT format('INSERT INTO {ns}.%I (%s) SELECT %2$s FROM %I', divided.name,
                           string_agg(quote_ident(attname), ', '), 'future_' || divided.name)
             FROM pg_attribute WHERE attrelid = divided.old AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
            format('DROP TABLE %I', 'future_' || divided.name)
        ] || to_finish;
    END LOOP;
    FOREACH command IN ARRAY to_finish LOOP
        EXECUTE command;
    END LOOP;
    PERFORM set_config('search_path', callers_path, true);
END $$;

DROP FUNCTION {ns}.copy_rights;
