//! `consumer schema`. Only the load of Redshift needs a server: the lake's.

use anyhow::{Result, bail};
use sparkify_runtime::{Namespace, Usage};

use crate::cli::output::print;
use crate::store::StoreOptions;
use crate::store::{cassandra, lake, postgres};

#[derive(clap::Args)]
pub struct Options {
    /// Whose statements to print [default: Postgres's, then Cassandra's]
    target: Option<Target>,

    /// Print the statements that bring the tables of the previous release to this one's format
    #[arg(long)]
    upgrade: bool,

    /// For redshift: the role that reads the lake [default: the cluster's default role]
    #[arg(long, value_name = "ARN")]
    iam_role: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    Postgres,
    Cassandra,
    /// The staging and star tables and, with an S3 --lake, their load
    Redshift,
}

pub async fn run(options: &Options, stores: &StoreOptions, namespace: &Namespace) -> Result<()> {
    for target in options.target.map_or(vec![Target::Postgres, Target::Cassandra], |target| vec![target]) {
        print(&match target {
            Target::Postgres if options.upgrade => {
                format!("-- Postgres\nBEGIN;\n{}COMMIT;", postgres::upgrade_script(namespace))
            }
            Target::Cassandra if options.upgrade => format!("-- Cassandra\n{}", cassandra::upgrade_script(namespace)),
            Target::Redshift if options.upgrade => bail!(Usage("--upgrade is for postgres and cassandra".into())),
            Target::Postgres => format!("-- Postgres\n{}", postgres::script(namespace)),
            Target::Cassandra => format!("-- Cassandra\n{}", cassandra::script(&stores.cassandra.load(namespace)?)),
            Target::Redshift => lake::redshift_script(&stores.lake, namespace, options.iam_role.as_deref()).await?,
        })?;
    }
    Ok(())
}
