//! Where pushes go, and one request to there.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Deserialize;
use ureq::http::HeaderValue;
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use url::{Host, Url};

use super::pyroscope;
use crate::duration::Written;
use crate::export::otlp;
use crate::profile::Profile;

const TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);
/// The statuses that blame the request's body, which will be no better next time.
const FINAL_STATUSES: [u16; 3] = [400, 413, 422];

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Pyroscope,
    Otlp,
}

/// A profile store, as the config has it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    format: Protocol,
    url: Url,
    tenant: Option<String>,
    username: Option<String>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    #[serde(default = "usual_interval")]
    pub(super) interval: Written,
}

fn usual_interval() -> Written {
    Written(Duration::from_secs(15))
}

impl Destination {
    /// Checks what can be without a request. Paths are relative to `folder`.
    pub fn check(&mut self, folder: &Path) -> Result<()> {
        for path in self.token_file.iter_mut().chain(&mut self.ca_file) {
            *path = folder.join(&path);
        }
        let is_loopback = match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        ensure!(
            ["http", "https"].contains(&self.url.scheme()),
            "the url must begin with https:// or http://"
        );
        ensure!(
            self.url.username().is_empty() && self.url.password().is_none(),
            "credentials go in `username` and `token_file`, not in the url"
        );
        ensure!(
            self.url.scheme() == "https" || is_loopback || self.token_file.is_none(),
            "a token is sent only over https, or to loopback"
        );
        ensure!(
            self.username.is_none() || self.token_file.is_some(),
            "`username` needs a `token_file` with its password"
        );
        self.tenant
            .as_deref()
            .map(HeaderValue::from_str)
            .transpose()
            .context("the tenant cannot be a header")?;
        self.authorization().and(self.roots()).map(drop)
    }

    /// Its name in messages and metrics.
    pub fn name(&self) -> String {
        format!(
            "{} at {}",
            format!("{:?}", self.format).to_lowercase(),
            self.url.origin().ascii_serialization()
        )
    }

    /// The same for the same store.
    pub fn fingerprint(&self) -> u32 {
        crc32fast::hash(
            format!("{} {}", self.endpoint(), self.tenant.as_deref().unwrap_or_default())
                .as_bytes(),
        )
    }

    fn endpoint(&self) -> Url {
        let path = match self.format {
            Protocol::Pyroscope => "/push.v1.PusherService/Push",
            Protocol::Otlp => "/v1development/profiles",
        };
        let mut url = self.url.clone();
        url.set_path(&format!(
            "{}{path}",
            self.url.path().trim_end_matches('/').trim_end_matches(path)
        ));
        url
    }

    /// The file is read for each request, so a token can be replaced.
    fn authorization(&self) -> Result<Option<HeaderValue>> {
        let Some(path) = &self.token_file else { return Ok(None) };
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let token = text.trim_start_matches('\u{feff}').trim();
        ensure!(!token.is_empty(), "{} is empty", path.display());
        let value = match &self.username {
            Some(name) => format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{token}"))),
            None => format!("Bearer {token}"),
        };
        HeaderValue::try_from(value)
            .map(Some)
            .with_context(|| format!("{} must hold the token alone, on one line", path.display()))
    }

    fn roots(&self) -> Result<RootCerts> {
        let Some(path) = &self.ca_file else { return Ok(RootCerts::PlatformVerifier) };
        let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let certificate = |item| {
            if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None }
        };
        let certificates: Vec<_> = ureq::tls::parse_pem(&pem).filter_map(certificate).collect();
        ensure!(!certificates.is_empty(), "{} holds no PEM certificate", path.display());
        Ok(RootCerts::new_with_certs(&certificates))
    }
}

pub(super) struct Client {
    pub destination: Destination,
    agent: ureq::Agent,
}

pub(super) struct Failure {
    pub reason: String,
    pub retry_after: Duration,
    pub is_final: bool,
}

impl Client {
    #[allow(deprecated, reason = "the other provider is a large C build, for each architecture")]
    pub fn new(destination: Destination) -> Result<Self> {
        let tls = TlsConfig::builder()
            .root_certs(destination.roots()?)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("v8tap/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        Ok(Self { destination, agent: config.build().into() })
    }

    /// The gzipped body that holds the samples of `profile`.
    pub fn encode(&self, profile: &Profile) -> Vec<u8> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let mut body = GzEncoder::new(Vec::new(), Compression::fast());
        let written = body.write_all(&match self.destination.format {
            Protocol::Pyroscope => pyroscope::encode(profile, &host),
            Protocol::Otlp => otlp::encode(profile, Some(&host)),
        });
        written.and_then(|()| body.finish()).expect("a vector takes every byte")
    }

    pub fn send(&self, body: &[u8]) -> Result<(), Failure> {
        let passing = |error: anyhow::Error| Failure {
            reason: format!("{error:#}"),
            retry_after: Duration::ZERO,
            is_final: false,
        };
        let content_type = match self.destination.format {
            Protocol::Pyroscope => "application/proto",
            Protocol::Otlp => "application/x-protobuf",
        };
        let mut request = self
            .agent
            .post(self.destination.endpoint().as_str())
            .content_type(content_type)
            .header("Content-Encoding", "gzip");
        if let Some(tenant) = &self.destination.tenant {
            request = request.header("X-Scope-OrgID", tenant);
        }
        if let Some(authorization) = self.destination.authorization().map_err(passing)? {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.send(body).map_err(|error| passing(error.into()))?;
        let mut said = Vec::new();
        let _ = response.body_mut().as_reader().take(256).read_to_end(&mut said);
        if response.status().is_success() {
            return Ok(());
        }
        let retry_after = response
            .headers()
            .get("Retry-After")
            .and_then(|value| retry_after(value.to_str().ok()?));
        Err(Failure {
            reason: format!("{} {}", response.status(), String::from_utf8_lossy(&said))
                .trim()
                .into(),
            retry_after: retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER),
            is_final: FINAL_STATUSES.contains(&response.status().as_u16()),
        })
    }
}

/// Seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    text.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        jiff::fmt::rfc2822::parse(text)
            .ok()?
            .timestamp()
            .duration_since(jiff::Timestamp::now())
            .try_into()
            .ok()
    })
}
