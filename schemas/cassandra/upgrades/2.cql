ALTER TABLE {ns}.positions ADD IF NOT EXISTS details text;
ALTER TABLE {ns}.schema_version ADD IF NOT EXISTS filled_at bigint;
