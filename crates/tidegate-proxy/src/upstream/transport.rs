//! The byte stream to an upstream, plain or under TLS.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Uri, uri::PathAndQuery};
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Intercept,
};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::Instant,
};
use tokio_rustls::TlsConnector;
use tower::Service;

use super::{HttpVersion, UpstreamError, UpstreamOptions, UpstreamUrl, egress, tls};
use crate::{
    ForwardError,
    failure::{Failure, causes},
    tcp::Tcp,
};

/// Finds a peer that vanished in mid-call, and keeps a NAT from forgetting a slow one.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// How to open a connection to one upstream.
#[derive(Clone)]
pub(super) struct Connector {
    /// Where to connect, which need not be the name that TLS and `Host` use.
    pub origin: Uri,
    /// A hash of the certificates in the upstream's files, which shows when they have changed.
    pub certificates: u64,
    tcp: HttpConnector,
    egress: Option<Intercept>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

/// A new connection, on which no HTTP has passed yet.
pub(super) struct Opened {
    pub transport: Transport,
    /// The socket beneath the transport.
    pub tcp: Tcp,
    pub is_http2: bool,
    /// How long it took to reach the upstream, before any TLS.
    pub round_trip: Duration,
}

impl Connector {
    pub fn new(url: &UpstreamUrl, options: &UpstreamOptions) -> Result<Self, UpstreamError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        let tls = if url.is_https() {
            let name = ServerName::try_from(url.host().to_owned()).map_err(|_| {
                UpstreamError::new("upstream", "its host is not a name that a certificate can have")
            })?;
            Some((Arc::new(tls::config(options)?).into(), name))
        } else {
            tls::check_unused(options)?;
            None
        };
        let origin = url.absolute(None, PathAndQuery::from_static("/"));
        let egress = egress::from_environment(&origin)?;
        Ok(Self { origin, certificates: tls::hash_certificates(options)?, tcp, egress, tls })
    }

    /// Logs the way to the upstream, if the config does not show it.
    pub fn announce(&self) {
        if let Some(egress) = &self.egress {
            tracing::info!("{} is reached through {}, from HTTPS_PROXY", self.origin, egress.uri());
        }
    }

    pub async fn connect(&self, version: HttpVersion) -> Result<Opened, ForwardError> {
        let began = Instant::now();
        let tcp = Tcp::new(match &self.egress {
            Some(egress) => self.connect_through(egress).await?,
            None => self.connect_directly().await?,
        });
        let (round_trip, mut is_http2) = (began.elapsed(), version == HttpVersion::Http2);
        let Some((tls, name)) = &self.tls else {
            return Ok(Opened { transport: Box::new(tcp.clone()), tcp, is_http2, round_trip });
        };
        let offer = match version {
            HttpVersion::Auto => vec!["h2".into(), "http/1.1".into()],
            HttpVersion::Http1 => vec!["http/1.1".into()],
            HttpVersion::Http2 => vec!["h2".into()],
        };
        let stream = tls.with_alpn(offer).connect(name.clone(), tcp.clone()).await;
        let stream = stream.map_err(|error| Failure::Tls.because(error))?;
        is_http2 |= stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Opened { transport: Box::new(stream), tcp, is_http2, round_trip })
    }

    async fn connect_directly(&self) -> Result<TcpStream, ForwardError> {
        let stream = self.tcp.clone().call(self.origin.clone()).await.map_err(|error| {
            let is_refused = (causes(&error).filter_map(|cause| cause.downcast_ref::<io::Error>()))
                .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused);
            if is_refused { Failure::Refused } else { Failure::Unreachable }.because(error)
        })?;
        Ok(stream.into_inner())
    }

    async fn connect_through(&self, egress: &Intercept) -> Result<TcpStream, ForwardError> {
        let mut tunnel = Tunnel::new(egress.uri().clone(), self.tcp.clone());
        if let Some(credential) = egress.basic_auth() {
            tunnel = tunnel.with_auth(credential.clone());
        }
        let stream = tunnel.call(self.origin.clone()).await.map_err(|error| {
            let causes: Vec<_> = causes(&error).map(ToString::to_string).collect();
            let (proxy, causes) = (egress.uri(), causes.join(": "));
            Failure::Unreachable.because(format!("through {proxy}, from HTTPS_PROXY: {causes}"))
        })?;
        Ok(stream.into_inner())
    }
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A connection to an upstream.
pub(crate) type Transport = Box<dyn Stream>;

/// A transport for HTTP/1.1, where a server may answer before it has read the request, and close.
///
/// That answer is still there to read, and the reading side sees the close after it. So a write
/// that meets the close only stops, where an error would make hyper drop the answer.
pub(super) struct ReadToEnd(pub Transport);

fn unless_closed<T>(written: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset};
    match written {
        Poll::Ready(Err(error)) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {
            Poll::Pending
        }
        written => written,
    }
}

impl AsyncRead for ReadToEnd {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for ReadToEnd {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        unless_closed(Pin::new(&mut self.0).poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        unless_closed(Pin::new(&mut self.0).poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        unless_closed(Pin::new(&mut self.0).poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
