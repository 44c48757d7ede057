//! An upstream as the config describes it. Nothing here holds a connection.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use http::Uri;

use super::{UpstreamError, UpstreamUrl, transport::Connector};

/// The HTTP that an upstream is spoken to in. A WebSocket always uses HTTP/1.1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum HttpVersion {
    /// Over TLS, what the upstream chooses. Without it, HTTP/2 for gRPC and HTTP/1.1 for the rest.
    #[default]
    Auto,
    /// HTTP/1.1.
    Http1,
    /// HTTP/2.
    Http2,
}

impl FromStr for HttpVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().trim_start_matches("http").trim_start_matches('/') {
            "auto" => Ok(Self::Auto),
            "1" | "1.1" | "h1" => Ok(Self::Http1),
            "2" | "2.0" | "h2" | "h2c" => Ok(Self::Http2),
            _ => Err(format!("{text:?} is not one of auto, 1.1 and 2")),
        }
    }
}

/// How to connect to an upstream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UpstreamOptions {
    /// The HTTP to speak.
    pub version: HttpVersion,
    /// A PEM file of the certificates to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// A PEM file of the certificate chain to present.
    pub client_cert: Option<PathBuf>,
    /// A PEM file of that certificate's key, if it is not in the same file.
    pub client_key: Option<PathBuf>,
    /// How long resolving, connecting and the TLS handshake may take together.
    pub connect_timeout: Duration,
    /// How long an unused connection is kept.
    pub idle_timeout: Duration,
    /// Whether a connection may carry more than one call.
    pub reuse: bool,
}

impl Default for UpstreamOptions {
    fn default() -> Self {
        Self {
            version: HttpVersion::Auto,
            ca: None,
            client_cert: None,
            client_key: None,
            // Time for TCP to resend its first packet twice.
            connect_timeout: Duration::from_secs(5),
            // Under the 60 s after which common load balancers close.
            idle_timeout: Duration::from_secs(30),
            reuse: true,
        }
    }
}

/// A server that calls are sent to, with its settings checked and its TLS files read.
///
/// The [`Proxy`](crate::Proxy) owns the connections. Upstreams with the same scheme, host, port,
/// options and certificates share them, before and after a reload.
#[derive(Clone)]
pub struct Upstream(Arc<Checked>);

struct Checked {
    url: UpstreamUrl,
    options: UpstreamOptions,
    connector: Connector,
    /// The one address of its host that it stands for.
    at: Option<SocketAddr>,
}

/// All that two upstreams must have in common for one to use the other's connections.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct PoolKey {
    origin: Uri,
    host: String,
    options: UpstreamOptions,
    certificates: u64,
}

impl Upstream {
    /// Reads the TLS files, and `HTTPS_PROXY` and `NO_PROXY`. It needs no runtime.
    pub fn new(url: UpstreamUrl, options: &UpstreamOptions) -> Result<Self, UpstreamError> {
        let connector = Connector::new(&url, options)?;
        Ok(Self(Arc::new(Checked { url, options: options.clone(), connector, at: None })))
    }

    /// Where it is.
    pub fn url(&self) -> &UpstreamUrl {
        &self.0.url
    }

    /// The same upstream at one of its host's addresses. It keeps its name in TLS and in `Host`.
    #[must_use]
    pub fn at(&self, address: IpAddr) -> Self {
        let Checked { url, options, connector, .. } = &*self.0;
        let (at, mut connector) = (SocketAddr::new(address, url.port()), connector.clone());
        let scheme = if url.is_https() { "https" } else { "http" };
        connector.origin = format!("{scheme}://{at}/").parse().expect("an address is an authority");
        Self(Arc::new(Checked {
            url: url.clone(),
            options: options.clone(),
            connector,
            at: Some(at),
        }))
    }

    /// `HOST:PORT`, written in one way however its URL spells them.
    pub fn address(&self) -> String {
        self.0.at.map_or_else(|| self.url().address(), |at| at.to_string())
    }

    pub(super) fn options(&self) -> &UpstreamOptions {
        &self.0.options
    }

    pub(super) fn connector(&self) -> &Connector {
        &self.0.connector
    }

    pub(super) fn pool_key(&self) -> PoolKey {
        let Connector { origin, certificates, .. } = self.connector();
        PoolKey {
            origin: origin.clone(),
            host: self.url().host().into(),
            options: self.0.options.clone(),
            certificates: *certificates,
        }
    }
}

impl PartialEq for Upstream {
    fn eq(&self, other: &Self) -> bool {
        self.url() == other.url() && self.pool_key() == other.pool_key()
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url().fmt(f)?;
        self.0.at.map_or(Ok(()), |at| write!(f, " at {}", at.ip()))
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Upstream({self})")
    }
}
