//! The script that makes Redshift's tables and loads them from the lake.

use anyhow::{Result, bail};
use sparkify_runtime::{Namespace, S3Address, Usage};
use sparkify_schemas::ddl::REDSHIFT;

use super::settings::{Options, Root};
use super::{PROFILE, folders};

pub fn script(lake: &Options, namespace: &Namespace, iam_role: Option<&str>) -> Result<String> {
    let mut sql = format!("-- Redshift. Times are UTC.\nCREATE SCHEMA IF NOT EXISTS \"{namespace}\";\n");
    sql.extend(REDSHIFT.iter().map(|table| format!("\n{}", table.statements(namespace.as_str()))));
    let how = "the load needs the lake on S3: add --lake s3://bucket/prefix";
    let S3Address { bucket, key } = match lake.is_set().then(|| lake.load(namespace)).transpose()?.map(|it| it.root) {
        Some(Root::S3(address)) => address,
        _ if iam_role.is_some() => bail!(Usage(how.into())),
        _ => return Ok(format!("{sql}\n-- Only the tables are above; {how}.")),
    };
    let role = iam_role.map_or("default".into(), literal);
    sql += "\n-- Replaces every table's rows in one transaction. TRUNCATE would commit it.\nBEGIN;\n";
    for table in PROFILE.tables {
        let name = format!("\"{namespace}\".\"{}\"", table.name);
        let files = literal(&format!("s3://{bucket}/{key}/{}", folders::prefix(table)));
        sql += &format!("DELETE FROM {name};\nCOPY {name} FROM {files}\n    IAM_ROLE {role} FORMAT AS PARQUET;\n");
    }
    Ok(sql + "COMMIT;")
}

/// Redshift also takes a backslash as an escape.
fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}
