//! The Postgres flags, and connecting with psql's rules for TLS.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use percent_encoding::percent_decode_str;
use postgres_openssl::MakeTlsConnector;
use sparkify_runtime::{Namespace, Permanent, Usage, tls_refusal};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::{Observer, Postgres, Room};
use crate::store::secure::{self, Trust};

/// The parameters that tokio-postgres leaves to its caller, each with psql's variable for it.
const TLS_PARAMETERS: [(&str, &str); 4] =
    [("sslmode", "PGSSLMODE"), ("sslrootcert", "PGSSLROOTCERT"), ("sslcert", "PGSSLCERT"), ("sslkey", "PGSSLKEY")];

#[derive(clap::Args)]
#[group(id = "postgres options")]
#[command(next_help_heading = "Postgres")]
pub struct Options {
    /// A postgres:// URL; sslmode, sslrootcert, sslcert, sslkey and PGPASSWORD work as in psql
    #[arg(long, env = "SPARKIFY_POSTGRES", hide_env_values = true, global = true, value_name = "URL")]
    #[arg(default_value = "postgres://sparkify@127.0.0.1:15432/sparkify")]
    postgres: String,

    /// A file that holds the password
    #[arg(long, env = "SPARKIFY_POSTGRES_PASSWORD_FILE", global = true, value_name = "FILE")]
    postgres_password_file: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Settings {
    config: Config,
    tls: MakeTlsConnector,
    namespace: Namespace,
}

impl Options {
    pub fn load(&self, namespace: &Namespace) -> Result<Settings> {
        let (url, tls_parameters) = split_tls_parameters(&self.postgres);
        // The parser's own messages can quote part of a password.
        // It also takes `key=value` pairs, whose sslmode we would not see.
        let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
        let mut config: Config =
            url.parse().ok().filter(|config| is_url && is_whole(&url, config)).ok_or_else(|| {
                Usage(
                    "--postgres is not a URL like postgres://user:password@host:5432/database?sslmode=verify-full; \
                 check its parameters, and percent-encode any of @ : / ? in the password"
                        .into(),
                )
            })?;
        let from_environment = std::env::var("PGPASSWORD").ok().filter(|_| config.get_password().is_none());
        if let Some(password) = secure::password(from_environment.as_deref(), self.postgres_password_file.as_deref())? {
            config.password(password);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(5));
        }
        let parameter = |name| tls_parameters.get(name).map(String::as_str);
        let home_authority = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"));
        let (mode, trust, checks_name) =
            tls_rules(parameter("sslmode"), parameter("sslrootcert"), home_authority.filter(|path| path.exists()))?;
        let identity =
            parameter("sslcert").map(|file| (Path::new(file), Path::new(parameter("sslkey").unwrap_or(file))));
        let mut tls = MakeTlsConnector::new(secure::tls(&trust, identity)?.build());
        tls.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            Ok(())
        });
        config.ssl_mode(mode);
        Ok(Settings { config, tls, namespace: namespace.clone() })
    }
}

/// The parser splits at the first `@`. After any other, part of a password would be taken for the host, and shown.
fn is_whole(url: &str, config: &Config) -> bool {
    let after_scheme = url.split_once("://").map_or("", |(_, rest)| rest);
    let is_stray = |(before, after): (&str, &str)| before.contains('/') || after.contains('@');
    !config.get_hosts().is_empty() && !after_scheme.split_once('@').is_some_and(is_stray)
}

fn split_tls_parameters(url: &str) -> (String, HashMap<&'static str, String>) {
    let from_environment = |(name, variable)| Some((name, std::env::var(variable).ok()?));
    let mut parameters: HashMap<_, _> = TLS_PARAMETERS.into_iter().filter_map(from_environment).collect();
    let credentials_end = url.find('@').unwrap_or(0);
    let Some(start) = url[credentials_end..].find('?').map(|at| credentials_end + at) else {
        return (url.into(), parameters);
    };
    let mut others = Vec::new();
    for pair in url[start + 1..].split('&') {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        match TLS_PARAMETERS.iter().find(|(name, _)| *name == key) {
            Some((name, _)) => _ = parameters.insert(name, percent_decode_str(value).decode_utf8_lossy().into()),
            None => others.push(pair),
        }
    }
    (format!("{}?{}", &url[..start], others.join("&")), parameters)
}

/// Whether to encrypt, whom to trust, and whether the certificate must name the host.
fn tls_rules(mode: Option<&str>, authority: Option<&str>, home: Option<PathBuf>) -> Result<(SslMode, Trust, bool)> {
    let trust = match authority {
        Some("system") => Trust::System,
        Some(file) => Trust::File(file.into()),
        None => home.map_or(Trust::Anyone, Trust::File),
    };
    Ok(match (mode, trust) {
        (None | Some("verify-full"), Trust::System) => (SslMode::Require, Trust::System, true),
        (_, Trust::System) => bail!(Usage("sslrootcert=system needs sslmode=verify-full".into())),
        (Some("disable"), _) => (SslMode::Disable, Trust::Anyone, false),
        (None | Some("allow" | "prefer"), trust) => (SslMode::Prefer, trust, false),
        (Some("verify-ca" | "verify-full"), Trust::Anyone) => {
            bail!(Usage("checking the server's certificate needs sslrootcert=FILE or sslrootcert=system".into()))
        }
        (Some("require" | "verify-ca"), trust) => (SslMode::Require, trust, false),
        (Some("verify-full"), trust) => (SslMode::Require, trust, true),
        (Some(_), _) => bail!(Usage("sslmode is one of disable, prefer, require, verify-ca and verify-full".into())),
    })
}

impl Settings {
    pub async fn connect(&self) -> Result<Postgres> {
        let (client, connection) = self.config.connect(self.tls.clone()).await.map_err(classify)?;
        // SQL_ASCII stores any bytes; another encoding would refuse some plays for ever.
        if let Some(encoding) = connection.parameter("server_encoding").filter(|e| !["UTF8", "SQL_ASCII"].contains(e)) {
            bail!(Permanent(format!("the database's encoding is {encoding}; it must be UTF8")));
        }
        let connection = tokio::spawn(connection).abort_handle();
        let (namespace, observer) = (self.namespace.clone(), Observer::new(self));
        Ok(Postgres { client, namespace, observer, room: Room::default(), expired_hour: None, connection })
    }
}

fn classify(error: tokio_postgres::Error) -> anyhow::Error {
    // Class 28 is "invalid authorization". The driver gives its own refusals no code.
    let unauthorized = error.code().is_some_and(|code| code.code().starts_with("28"));
    let error = anyhow::Error::from(error);
    let cause = format!("{error:#}");
    let refusals = ["password missing", "does not support TLS", "authentication error"];
    if unauthorized || refusals.iter().any(|refusal| cause.contains(refusal)) {
        return Permanent(cause).into();
    }
    tls_refusal(&cause).map_or(error, Into::into)
}

impl fmt::Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let port = self.config.get_ports().first().unwrap_or(&5432);
        match &self.config.get_hosts()[0] {
            Host::Tcp(name) => write!(formatter, "Postgres at {name}:{port}"),
            Host::Unix(folder) => write!(formatter, "Postgres at {}:{port}", folder.display()),
        }
    }
}
