ALTER TABLE {ns}.positions ADD IF NOT EXISTS details text;
