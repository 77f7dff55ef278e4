//! Passwords and TLS settings, as both databases take them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;

/// The file's content less its final line ending, if there is a file; else `direct`.
pub fn password(direct: Option<&str>, file: Option<&Path>) -> Result<Option<String>> {
    let Some(file) = file else { return Ok(direct.map(Into::into)) };
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(Some(text.trim_end_matches(['\r', '\n']).into()))
}

/// Whose signature a server's certificate needs.
#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    Anyone,
    System,
    File(PathBuf),
}

/// `identity` is a client certificate and its key.
pub fn tls(trust: &Trust, identity: Option<(&Path, &Path)>) -> Result<SslConnectorBuilder> {
    let unreadable = |path: &Path| format!("cannot read {} as PEM", path.display());
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    match trust {
        Trust::Anyone => builder.set_verify(SslVerifyMode::NONE),
        // The OpenSSL that is built in does not know where this system keeps its certificates.
        Trust::System => {
            let file =
                openssl_probe::probe().cert_file.context("this system has no CA certificates; name a CA file")?;
            builder.set_ca_file(&file).with_context(|| unreadable(&file))?;
        }
        Trust::File(path) => {
            let pem = std::fs::read(path).with_context(|| unreadable(path))?;
            let authorities = X509::stack_from_pem(&pem).with_context(|| unreadable(path))?;
            ensure!(!authorities.is_empty(), "{} holds no certificate", path.display());
            let mut only_these = X509StoreBuilder::new()?;
            authorities.into_iter().try_for_each(|authority| only_these.add_cert(authority))?;
            builder.set_cert_store(only_these.build());
        }
    }
    if let Some((certificate, key)) = identity {
        builder.set_certificate_chain_file(certificate).with_context(|| unreadable(certificate))?;
        builder.set_private_key_file(key, SslFiletype::PEM).with_context(|| unreadable(key))?;
    }
    Ok(builder)
}
