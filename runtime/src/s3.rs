//! Opens an S3 bucket with the credentials of the environment, and explains S3's errors.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, resolve_bucket_region};
use object_store::{ClientOptions, Error, RetryConfig};

use crate::outage::Permanent;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "S3 (set with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION, AWS_ENDPOINT_URL)")]
pub struct S3Options {
    /// With no credentials in the environment, ask the cloud's instance metadata instead of going unsigned
    #[arg(long, env = "SPARKIFY_S3_INSTANCE_METADATA", global = true)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    s3_instance_metadata: bool,
}

/// An `s3://` or `s3a://` address, split by hand because a URL parser would take a glob's `?` for a query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3Address {
    pub bucket: String,
    /// All that follows the bucket and its slash.
    pub key: String,
}

impl S3Address {
    /// `None` if `text` has another scheme, or none.
    pub fn parse(text: &str) -> Option<S3Address> {
        let (_, rest) = text.split_once("://").filter(|(scheme, _)| matches!(*scheme, "s3" | "s3a" | "s3n"))?;
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        // Hadoop once took `KEY:SECRET@bucket`. Dropping that part keeps it out of messages.
        let bucket = authority.rsplit('@').next()?;
        Some(S3Address { bucket: bucket.into(), key: key.into() })
    }
}

impl S3Options {
    /// A client whose requests give up within about half a minute, so that the caller can say what is wrong.
    pub async fn open(&self, bucket: &str) -> Result<AmazonS3> {
        let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() };
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        if !self.s3_instance_metadata && !has_credentials(&builder) {
            builder = builder.with_skip_signature(true);
        }
        match builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint)) {
            // Whoever wrote `http://` has chosen it.
            Some(endpoint) if endpoint.starts_with("http://") => builder = builder.with_allow_http(true),
            None if builder.get_config_value(&Key::Region).is_none() => {
                let region = resolve_bucket_region(bucket, &ClientOptions::new()).await;
                builder = builder.with_region(region.context("cannot find the bucket's region; set AWS_REGION")?);
            }
            _ => {}
        }
        builder.build().context("the AWS_ variables are not usable")
    }
}

/// Mirrors the order in which object_store looks, short of its last resort, the instance metadata.
fn has_credentials(builder: &AmazonS3Builder) -> bool {
    let sources: [&[Key]; 5] = [
        &[Key::AccessKeyId],
        &[Key::SecretAccessKey],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    ];
    sources.iter().any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some_and(|set| !set.is_empty())))
}

/// Says what went wrong, as a [`Permanent`] error if waiting will not mend it.
///
/// Of S3's reply only the code is kept, because the rest can quote the key's id and the session token.
pub fn explain_s3_error(error: Error) -> anyhow::Error {
    let is_refusal = matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. });
    let refused = |code: &str| {
        Permanent(format!(
            "access was refused ({code}); check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy, \
             or pass --s3-instance-metadata"
        ))
    };
    match s3_error_code(&error).as_deref() {
        Some("NoSuchBucket") => Permanent("there is no such bucket".into()).into(),
        Some(code @ ("AccessDenied" | "SignatureDoesNotMatch" | "InvalidAccessKeyId")) => refused(code).into(),
        Some(code @ ("InvalidToken" | "ExpiredToken")) => refused(code).into(),
        code if is_refusal => refused(code.unwrap_or("Forbidden")).into(),
        Some(code @ ("PermanentRedirect" | "AuthorizationHeaderMalformed")) => {
            anyhow!("S3 answered {code}; check AWS_REGION")
        }
        Some(code) => anyhow!("S3 answered {code}"),
        None => {
            // The client's message repeats each of its causes except, at times, the deepest.
            let message = error.to_string();
            let cause = anyhow::Error::from(error).root_cause().to_string();
            if message.contains(&cause) { anyhow!(message) } else { anyhow!("{message}: {cause}") }
        }
    }
}

/// The code in S3's reply, such as `NoSuchBucket`. object_store shows the reply only within its error's text.
fn s3_error_code(error: &Error) -> Option<String> {
    let message = error.to_string();
    let (_, rest) = message.split_once("<Code>")?;
    let (code, _) = rest.split_once("</Code>")?;
    Some(code.into())
}
