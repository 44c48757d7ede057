//! The upstreams' side: connecting, pooling and sending.

mod download;
mod http1;
mod http2;
mod pool;
mod replay;
mod tls;
mod transport;
mod trust;
mod url;

use std::{
    fmt,
    path::PathBuf,
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

pub(super) use download::Download;
use futures_util::future::Either;
use http::{Request, Response};
pub(super) use http1::Switched;
use hyper::body::Body as _;
use pool::{Connection, Pool};
pub use tls::UpstreamError;
use transport::Connector;
pub use url::UpstreamUrl;

use super::{Body, ForwardError, failure::Failure};

/// A close that crossed our request on the wire is seen within a round trip, and this is longer
/// than any. A later one came from a server that had the call.
const CROSSING: Duration = Duration::from_secs(1);

/// The HTTP that an upstream is spoken to in. A WebSocket always uses HTTP/1.1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Debug, PartialEq, Eq)]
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
        }
    }
}

/// What a call needs of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Needs {
    Nothing,
    /// gRPC's, so HTTP/2 where there is a choice.
    Trailers,
    /// An HTTP/1.1 connection to take over.
    Upgrade,
}

/// A server that calls are sent to. Clones share its connections.
#[derive(Clone)]
pub struct Upstream(Arc<Pool>);

/// How sending on one connection failed.
struct Unanswered {
    error: ForwardError,
    unstarted: Option<Unstarted>,
}

/// What is given back of a call that the upstream is known not to have started on.
enum Unstarted {
    Request(Box<Request<Body>>),
    /// HTTP/2 does not give the head back.
    Body(Body),
}

impl Upstream {
    /// Reads the TLS files. It connects to nothing, and needs no runtime.
    pub fn new(url: UpstreamUrl, options: &UpstreamOptions) -> Result<Self, UpstreamError> {
        let connector = Connector::new(&url, options)?;
        Ok(Self(Arc::new(Pool::new(url, connector, options))))
    }

    /// Where it is.
    pub fn url(&self) -> &UpstreamUrl {
        &self.0.url
    }

    /// Sends a call, giving up on an upstream that says nothing for `patience`.
    ///
    /// A kept connection may turn out to have been closed. The call then goes once more, on a new
    /// one, if it is known not to have started, or is a safe request with no body.
    pub(super) fn send(
        &self,
        request: Request<Body>,
        needs: Needs,
        patience: Duration,
    ) -> impl Future<Output = Result<Response<Body>, ForwardError>> + use<> {
        // The request is handed over here, so that the future need not carry it.
        let pool = self.0.clone();
        let (mut copy, mut sent_at) = (None, None);
        let sent = match pool.take(needs) {
            Some(kept) => {
                let is_safe = request.method().is_safe() && request.body().is_end_stream();
                if is_safe || matches!(kept, Connection::Http2(_)) {
                    (copy, sent_at) = (Some(copy_head(&request)), is_safe.then(Instant::now));
                }
                Ok(kept.send(request, pool.clone(), patience))
            }
            None => Err(Box::new(request)),
        };
        async move {
            let request = match sent {
                Err(request) => request,
                Ok(sent) => match sent.await {
                    Ok(response) => return Ok(response),
                    Err(failed) => failed.again(copy, sent_at)?,
                },
            };
            Box::pin(send_afresh(pool, request, needs, patience)).await
        }
    }
}

/// A burst shares a new HTTP/2 connection before the server has said how many calls that may carry.
/// A call that it refuses gets a connection of its own.
async fn send_afresh(
    pool: Arc<Pool>,
    request: Box<Request<Body>>,
    needs: Needs,
    patience: Duration,
) -> Result<Response<Body>, ForwardError> {
    let connection = pool.connect(needs, true).await?;
    let copy = matches!(connection, Connection::Http2(_)).then(|| copy_head(&request));
    let request = match connection.send(*request, pool.clone(), patience).await {
        Ok(response) => return Ok(response),
        Err(failed) => failed.again(copy, None)?,
    };
    let connection = pool.connect(needs, false).await?;
    connection.send(*request, pool, patience).await.map_err(|failed| failed.error)
}

impl Unanswered {
    /// The request to send again, if that is safe. `sent_at` is given for one that may be repeated.
    fn again(
        self,
        head: Option<Box<Request<Body>>>,
        sent_at: Option<Instant>,
    ) -> Result<Box<Request<Body>>, ForwardError> {
        let crossed = self.error.failure() == Failure::Closed
            && sent_at.is_some_and(|sent_at| sent_at.elapsed() < CROSSING);
        let request = match self.unstarted {
            Some(Unstarted::Request(request)) => Some(request),
            Some(Unstarted::Body(body)) => head.map(|head| Box::new(head.map(|_| body))),
            None => head.filter(|_| crossed),
        };
        request.ok_or(self.error)
    }
}

impl Connection {
    fn send(
        self,
        request: Request<Body>,
        pool: Arc<Pool>,
        patience: Duration,
    ) -> impl Future<Output = Result<Response<Body>, Box<Unanswered>>> {
        match self {
            Self::Http1(link) => Either::Left(link.send(request, pool, patience)),
            Self::Http2(lease) => Either::Right(Box::pin(lease.send(request, pool, patience))),
        }
    }
}

fn copy_head(request: &Request<Body>) -> Box<Request<Body>> {
    let mut copy = Box::new(Request::new(Body::empty()));
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}

impl<E: Into<ForwardError>> From<E> for Box<Unanswered> {
    fn from(error: E) -> Self {
        Box::new(Unanswered { error: error.into(), unstarted: None })
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url().fmt(f)
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Upstream({self})")
    }
}
