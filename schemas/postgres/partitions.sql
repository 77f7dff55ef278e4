-- The partitions of the tables that are divided by time. There is no default partition: a query that read it would
-- keep any other from being attached.
CREATE OR REPLACE FUNCTION {ns}.partitions() RETURNS TABLE (parent name, partition regclass, span tstzrange)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET datestyle = 'ISO' AS $$
    SELECT parent.relname, child.oid::regclass, tstzrange(bounds[1]::timestamptz, bounds[2]::timestamptz)
    FROM pg_class parent
    JOIN pg_inherits ON inhparent = parent.oid
    JOIN pg_class child ON child.oid = inhrelid,
    regexp_match(pg_get_expr(child.relpartbound, 0), $bounds$'(.+)'.+'(.+)'$bounds$) bounds
    WHERE parent.relnamespace = '{ns}'::regnamespace AND parent.relname IN ('songplays', 'time') AND bounds IS NOT NULL
$$;

-- The next two act with their owner's rights. Anyone may call them, so they ask what the caller may do to the plays.
CREATE OR REPLACE FUNCTION {ns}.require_right(privilege text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), '{ns}.songplays', privilege)
    THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied: this needs %s on songplays', privilege);
    END IF;
END $$;

-- Gives each table a partition for the instant, unless it has one.
--
-- A partition is whole days of one month: as many as would hold 256 MB of plays, at the rate of the busiest partition
-- nearby. Smaller ones would slow late songs, which look in each.
CREATE OR REPLACE FUNCTION {ns}.make_room(instant timestamptz) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET datestyle = 'ISO' AS $$
DECLARE
    -- Only wrong clocks reach so far ahead.
    unit text := CASE WHEN instant > now() + interval '10 years' THEN 'year' ELSE 'month' END;
    unit_start timestamptz := date_trunc(unit, instant);
    days integer;
    first_day integer;
    wanted tstzrange;
    free tstzrange;
    divided text;
    created text;
BEGIN
    PERFORM {ns}.require_right('INSERT');
    IF (instant >= '2000-01-01' AND instant < '2100-01-01') IS NOT TRUE THEN
        RAISE datetime_field_overflow USING MESSAGE = format('%s is not in the years 2000 to 2099', instant);
    END IF;
    -- Callers take turns. This lock, which is also that of ATTACH, lets queries and writes through.
    LOCK ONLY {ns}.songplays IN SHARE UPDATE EXCLUSIVE MODE;

    -- The first is one day, which shows the rate. They grow by steps, since a neighbour may be far from full.
    SELECT least(4 * max(width), min(ceil(256e6 * width / greatest(pg_relation_size(partition), 1)))) INTO days
    FROM {ns}.partitions(), least(366, (extract(epoch FROM upper(span)) - extract(epoch FROM lower(span))) / 86400) width
    WHERE parent = 'songplays' AND span && tstzrange(instant - interval '32 days', instant + interval '32 days');
    days := coalesce(days, CASE unit WHEN 'year' THEN 366 ELSE 1 END);
    first_day := (instant::date - unit_start::date) / days * days;
    wanted := tstzrange(unit_start + first_day * interval '1 day', unit_start + (first_day + days) * interval '1 day')
              * tstzrange(unit_start, unit_start + ('1 ' || unit)::interval);

    FOREACH divided IN ARRAY ARRAY['songplays', 'time'] LOOP
        SELECT span INTO free FROM {ns}.partitions() WHERE parent = divided AND span @> instant;
        IF NOT FOUND THEN
            SELECT wanted * tstzrange(max(upper(span)) FILTER (WHERE upper(span) <= instant),
                                      min(lower(span)) FILTER (WHERE lower(span) > instant))
            INTO free FROM {ns}.partitions() WHERE parent = divided;
            created := format('{ns}.%I', divided || to_char(lower(free), '_YYYY_MM_DD'));
            -- CREATE TABLE … PARTITION OF would wait for every query.
            EXECUTE format('CREATE TABLE %s (LIKE {ns}.%I INCLUDING ALL EXCLUDING INDEXES EXCLUDING IDENTITY)',
                           created, divided);
            EXECUTE format('ALTER TABLE %s OWNER TO %s', created,
                           (SELECT relowner::regrole FROM pg_class WHERE oid = '{ns}.songplays'::regclass));
            EXECUTE format('ALTER TABLE {ns}.%I ATTACH PARTITION %s FOR VALUES FROM (%L) TO (%L)',
                           divided, created, lower(free), upper(free));
        END IF;
        -- The other tables follow the bounds of the plays.
        wanted := free;
    END LOOP;
END $$;

-- Drops a partition that has expired by the recorded retention and the server's clock, or that is empty.
--
-- Returns its number of rows, which for a large one is the planner's estimate. Returns null if it stays, as it also
-- does when a query is using the table, or something of a user's depends on it.
CREATE OR REPLACE FUNCTION {ns}.drop_partition(doomed regclass) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET lock_timeout = '20ms' AS $$
DECLARE
    divided name;
    has_expired boolean;
    held bigint;
BEGIN
    PERFORM {ns}.require_right('DELETE');
    SELECT parent, upper(span) <= now() - (
        SELECT nullif(retention, 'forever')::interval FROM {ns}.removals WHERE retention IS NOT NULL
        ORDER BY issued_ms DESC, id COLLATE "C" DESC LIMIT 1
    ) INTO divided, has_expired FROM {ns}.partitions() WHERE partition = doomed;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    EXECUTE format('LOCK ONLY {ns}.%I, %s', divided, doomed);
    IF has_expired IS NOT TRUE AND pg_relation_size(doomed) > 0 THEN
        RETURN NULL;
    END IF;
    -- A partition that a foreign key refers to cannot be dropped while it is attached.
    EXECUTE format('ALTER TABLE {ns}.%I DETACH PARTITION %s', divided, doomed);
    IF pg_relation_size(doomed) < 512e6 THEN
        EXECUTE format('SELECT count(*) FROM %s', doomed) INTO held;
    ELSE
        SELECT greatest(reltuples, 0) INTO held FROM pg_class WHERE oid = doomed;
    END IF;
    EXECUTE format('DROP TABLE %s', doomed);
    RETURN held;
EXCEPTION WHEN lock_not_available OR dependent_objects_still_exist OR foreign_key_violation THEN
    RETURN NULL;
END $$;

GRANT EXECUTE ON FUNCTION {functions} TO PUBLIC;
