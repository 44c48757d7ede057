//! The demo's dependency, which counts its own calls, and a caller for it.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tidegate_lab::server::{self, Response, text};
use tokio::net::{TcpListener, TcpStream};

/// The calls that it can serve at a time. It fails any more.
pub const CAPACITY: usize = 4;

/// What it has counted.
#[derive(Default)]
pub struct Counts {
    running: AtomicUsize,
    pub peak: AtomicUsize,
    pub served: AtomicUsize,
    pub failed: AtomicUsize,
}

/// Starts a server that works on each call for as many milliseconds as its query says, and asks
/// for a pause at `/quota`.
pub async fn start() -> anyhow::Result<(SocketAddr, Arc<Counts>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, counts) = (listener.local_addr()?, Arc::new(Counts::default()));
    let shared = counts.clone();
    tokio::spawn(server::serve(listener, move |request| {
        // In a task, as real work goes on after its caller has left.
        let work = tokio::spawn(work(request.uri().clone(), shared.clone()));
        async { work.await.expect("the work does not panic") }
    }));
    Ok((address, counts))
}

async fn work(target: http::Uri, counts: Arc<Counts>) -> Response {
    if target.path() == "/quota" {
        let mut response = text(StatusCode::TOO_MANY_REQUESTS, "over quota\n");
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("3"));
        return response;
    }
    let running = counts.running.fetch_add(1, Relaxed) + 1;
    counts.peak.fetch_max(running, Relaxed);
    let millis = target.query().and_then(|millis| millis.parse().ok()).unwrap_or(0);
    tokio::time::sleep(Duration::from_millis(millis)).await;
    counts.running.fetch_sub(1, Relaxed);
    if running > CAPACITY {
        counts.failed.fetch_add(1, Relaxed);
        return text(StatusCode::INTERNAL_SERVER_ERROR, "overloaded\n");
    }
    counts.served.fetch_add(1, Relaxed);
    text(StatusCode::OK, "done\n")
}

/// Makes one call on a connection of its own, and says whether a gate refused it.
pub async fn call(address: SocketAddr, path: &str, work: Duration) -> anyhow::Result<bool> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get(format!("{path}?{}", work.as_millis()))
        .header(header::HOST, address.to_string())
        .body(Empty::<Bytes>::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    body.collect().await?;
    Ok(head.headers.contains_key("tidegate-reason"))
}
