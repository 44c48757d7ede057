//! The small HTTP/1.1 server behind the admin listener, the lab and the demo's dependency.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tidegate_http::AllowedHosts;
use tokio::{net::TcpListener, sync::Semaphore};

/// Far more than scrapers, probes and dashboards open, and few enough to cost the proxy nothing.
const MAX_CONNECTIONS: usize = 256;
/// Also ends an idle connection, so that those which say nothing cannot use up the above for long.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails at once for as long as descriptors are short.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// An answer that is held in memory.
pub type Response = http::Response<Full<Bytes>>;

/// Answers each request with `answer`, without end.
pub async fn serve<F>(
    listener: TcpListener,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) where
    F: Future<Output = Response> + Send + 'static,
{
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let answer = answer.clone();
        let service = service_fn(move |request| {
            let response = answer(request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // A client that breaks off is its own affair.
            let _ = connection.await;
            drop(place);
        });
    }
}

/// An answer that no cache keeps and no browser takes for another type.
pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// The refusal of a request to a host that is not among `hosts`, or that is not a GET or a HEAD.
pub fn refusal<B>(request: &Request<B>, hosts: &AllowedHosts) -> Option<Response> {
    if !hosts.admit(request.headers()) {
        return Some(text(StatusCode::FORBIDDEN, format!("{}\n", AllowedHosts::REFUSAL)));
    }
    let method = request.method();
    (method != Method::GET && method != Method::HEAD).then(|| {
        let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "this listener is read-only\n");
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        response
    })
}

/// [`respond`] with plain text.
pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    respond(status, "text/plain; charset=utf-8", body)
}
