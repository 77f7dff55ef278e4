//! The Cassandra flags, and connecting.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::OpenSsl010Config;
use scylla::client::session_builder::SessionBuilder;
use scylla::errors::{
    ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind as SetupError, DbError, MetadataError,
    NewSessionError,
};
use scylla::statement::Consistency;
use sparkify_runtime::{Namespace, Permanent, tls_refusal};

use super::Cassandra;
use super::routes::Routes;
use crate::store::secure::{self, Trust};

#[derive(clap::Args)]
#[group(id = "cassandra options")]
#[command(next_help_heading = "Cassandra")]
pub struct Options {
    /// Nodes to contact first; behind published ports or tunnels, all of them
    #[arg(long, env = "SPARKIFY_CASSANDRA", global = true, default_value = "127.0.0.1:9042")]
    #[arg(value_delimiter = ',', value_name = "HOST:PORT,…")]
    cassandra: Vec<String>,

    /// Replicas in each data centre of a keyspace that has to be created [default: 3, or as many as it has nodes]
    #[arg(long, env = "SPARKIFY_CASSANDRA_REPLICATION", global = true, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    cassandra_replication: Option<u16>,

    /// Use this data centre's nodes, at LOCAL_QUORUM [default: any node, at QUORUM]
    #[arg(long, env = "SPARKIFY_CASSANDRA_DATACENTER", global = true, value_name = "NAME")]
    cassandra_datacenter: Option<String>,

    /// The role to sign in as
    #[arg(long, env = "SPARKIFY_CASSANDRA_USER", global = true, value_name = "NAME")]
    cassandra_user: Option<String>,

    /// Its password; the variable or the file keeps it out of `ps`
    #[arg(long, env = "SPARKIFY_CASSANDRA_PASSWORD", hide_env_values = true, global = true, value_name = "PASSWORD")]
    #[arg(allow_hyphen_values = true)]
    cassandra_password: Option<String>,

    /// A file that holds the password
    #[arg(long, env = "SPARKIFY_CASSANDRA_PASSWORD_FILE", global = true, value_name = "FILE")]
    cassandra_password_file: Option<PathBuf>,

    /// Use TLS, and trust the authorities in this PEM file, or `system`; certificates must name the nodes' IP addresses
    #[arg(long, env = "SPARKIFY_CASSANDRA_CA", global = true, value_name = "FILE")]
    cassandra_ca: Option<PathBuf>,

    /// A client certificate, in PEM
    #[arg(long, env = "SPARKIFY_CASSANDRA_CERT", global = true, value_name = "FILE", requires = "cassandra_ca")]
    cassandra_cert: Option<PathBuf>,

    /// Its key [default: in the certificate's file]
    #[arg(long, env = "SPARKIFY_CASSANDRA_KEY", global = true, value_name = "FILE", requires = "cassandra_cert")]
    cassandra_key: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Settings {
    builder: SessionBuilder,
    pub(super) contact_points: Vec<String>,
    pub(super) namespace: Namespace,
    pub(super) replication: Option<u16>,
}

impl Options {
    pub fn load(&self, namespace: &Namespace) -> Result<Settings> {
        let mut builder = SessionBuilder::new()
            .keyspaces_to_fetch([namespace.as_str()])
            // With no schema at all, the driver could not send rows to their replicas.
            .fetch_full_schema_metadata(false)
            .schema_agreement_interval(Duration::from_millis(20))
            .keepalive_interval(Duration::from_secs(5))
            .keepalive_timeout(Duration::from_secs(10));
        // With no home data centre, a local quorum could be read in one and written in another.
        let mut consistency = Consistency::Quorum;
        if let Some(datacenter) = &self.cassandra_datacenter {
            builder = builder.prefer_datacenter(datacenter.clone());
            consistency = Consistency::LocalQuorum;
        }
        let profile = ExecutionProfile::builder().consistency(consistency).build();
        builder = builder.default_execution_profile_handle(profile.into_handle());
        if let Some(user) = &self.cassandra_user {
            let password =
                secure::password(self.cassandra_password.as_deref(), self.cassandra_password_file.as_deref())?;
            builder = builder.user(user, password.unwrap_or_default());
        }
        if let Some(authority) = &self.cassandra_ca {
            let trust = if authority.as_os_str() == "system" { Trust::System } else { Trust::File(authority.clone()) };
            let identity =
                self.cassandra_cert.as_deref().map(|file| (file, self.cassandra_key.as_deref().unwrap_or(file)));
            builder = builder.tls_context(Some(OpenSsl010Config::new(secure::tls(&trust, identity)?)));
        }
        let mut contact_points: Vec<_> = self.cassandra.iter().map(|node| node.trim().to_owned()).collect();
        contact_points.sort();
        contact_points.dedup();
        Ok(Settings { builder, contact_points, namespace: namespace.clone(), replication: self.cassandra_replication })
    }
}

impl Settings {
    pub(super) async fn routes(&self) -> Result<Arc<Routes>> {
        Routes::find(&self.builder, &self.contact_points).await.map_err(explain)
    }

    pub async fn connect(&self) -> Result<Cassandra> {
        let session = self.routes().await?.open_session().await.map_err(explain)?;
        Ok(Cassandra::new(session, self))
    }
}

/// Marks a refused password or certificate as permanent.
fn explain(error: anyhow::Error) -> anyhow::Error {
    let Some(failure) = error.downcast_ref::<NewSessionError>() else { return error };
    // The driver repeats each cause in the message of the one above, so the top one is enough.
    let cause = failure.to_string();
    match tls_refusal(&cause) {
        Some(refusal) => refusal.into(),
        None if is_refused_sign_in(failure) => Permanent(cause).into(),
        None => anyhow::Error::msg(cause),
    }
}

fn is_refused_sign_in(failure: &NewSessionError) -> bool {
    let NewSessionError::MetadataError(MetadataError::ConnectionPoolError(ConnectionPoolError::Broken {
        last_connection_error: ConnectionError::ConnectionSetupRequestError(setup),
    })) = failure
    else {
        return false;
    };
    match &setup.error {
        SetupError::MissingAuthentication => true,
        // A node that cannot reach the roles' replicas gives the same code as for a wrong password.
        SetupError::DbError(DbError::AuthenticationError, words) => !words.contains("Unable to perform"),
        _ => false,
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Cassandra at {}", self.contact_points.join(","))
    }
}
