//! What must hold before a command changes a store: that nobody is writing to it, and that the operator agrees.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use sparkify_runtime::Cluster;

use crate::cli::output::print;
use crate::store::contract::Profile;

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    /// Says what will happen, and fails unless the operator agrees.
    pub fn ask(&self, heading: &str, items: &[String]) -> Result<()> {
        print(&format!("{heading}:\n  {}", items.join("\n  ")))?;
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "Go on? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agrees = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
        ensure!(agrees, "nothing was changed; answer y, or give --yes");
        Ok(())
    }
}

pub fn require_no_members(cluster: &Cluster, profile: &Profile) -> Result<()> {
    let group = cluster.settings().namespace.group(profile.name);
    let members = cluster.members(&group)?;
    ensure!(
        members.is_empty(),
        "group {group} has members, on {}; stop them first (one that was killed leaves within 10 seconds)",
        members.join(", ")
    );
    Ok(())
}
