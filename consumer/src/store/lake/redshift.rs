//! The script that makes Redshift's tables and loads them from the lake.

use anyhow::{Result, bail};
use object_store::PutMode;
use serde_json::json;
use sparkify_runtime::{Namespace, Usage};
use sparkify_schemas::Table;
use sparkify_schemas::ddl::REDSHIFT;
use uuid::Uuid;

use super::delta;
use super::listing::files_at;
use super::objects::Objects;
use super::settings::{Options, Root, Settings};
use super::tables::ALL;

pub async fn script(lake: &Options, namespace: &Namespace, iam_role: Option<&str>) -> Result<String> {
    let mut sql = format!("-- Redshift. Times are UTC.\nCREATE SCHEMA IF NOT EXISTS \"{namespace}\";\n");
    sql.extend(REDSHIFT.iter().map(|table| format!("\n{}", table.statements(namespace.as_str()))));
    let how = "the load needs the lake on S3: add --lake s3://bucket/prefix";
    let lake = match lake.is_set().then(|| lake.load(namespace)).transpose()? {
        Some(lake) if matches!(lake.root, Root::S3(_)) => lake,
        _ if iam_role.is_some() => bail!(Usage(how.into())),
        _ => return Ok(format!("{sql}\n-- Only the tables are above; {how}.")),
    };
    let (role, versions) = (iam_role.map_or("default".into(), literal), lake.versions().await?);
    sql += "\n-- Replaces every table's rows in one transaction. TRUNCATE would commit it.\nBEGIN;\n";
    for &table in ALL.iter().filter(|table| REDSHIFT.iter().any(|loaded| loaded.name == table.name)) {
        let (name, version, settings) =
            (format!("\"{namespace}\".\"{}\"", table.name), versions[table.name], lake.clone());
        sql += &format!("DELETE FROM {name};\n");
        if let Some(manifest) = lake.look(move |objects| put_manifest(&settings, objects, table, version)).await? {
            sql +=
                &format!("COPY {name} FROM {}\n    IAM_ROLE {role} FORMAT AS PARQUET MANIFEST;\n", literal(&manifest));
        }
    }
    Ok(sql + "COMMIT;")
}

/// A COPY from the table's folder would load replaced files too. Gives the list's address, unless there is no file.
fn put_manifest(lake: &Settings, objects: &Objects, table: &'static Table, version: u64) -> Result<Option<String>> {
    let files = files_at(objects, table, Some(version))?;
    if files.is_empty() {
        return Ok(None);
    }
    let entries = files.iter().map(|file| {
        json!({ "url": lake.address(table, &file.name()), "mandatory": true, "meta": { "content_length": file.size } })
    });
    let content = json!({ "entries": entries.collect::<Vec<_>>() }).to_string();
    let name = format!("_manifests/{}.json", Uuid::new_v4().simple());
    objects.put(&format!("{}/{name}", delta::folder(table)), content.into(), PutMode::Overwrite).wait()?;
    Ok(Some(lake.address(table, &name)))
}

/// Redshift also takes a backslash as an escape.
fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}
