//! A dependency on a real socket that counts its own calls, and works on after a caller has left.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc, watch},
};

use super::soon;

/// A response's body.
pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A body that is all there.
pub fn full(body: impl Into<Bytes>) -> Body {
    Full::new(body.into()).map_err(io::Error::other).boxed_unsync()
}

/// What the dependency has counted.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// The calls that it is working on.
    pub running: usize,
    /// The most that `running` has been.
    pub peak: usize,
    /// The connections that it has accepted.
    pub connections: usize,
    /// Each call's path and query, in order of arrival.
    pub paths: Vec<String>,
    /// Each call's headers, in the same order.
    pub headers: Vec<HeaderMap>,
}

/// One call, which counts as running until this is dropped.
pub struct Call {
    seen: watch::Sender<Seen>,
    latch: Arc<Semaphore>,
}

impl Call {
    /// Waits until the test lets one more call go.
    pub async fn hold(&self) {
        // A closed latch is open to all.
        if let Ok(turn) = self.latch.acquire().await {
            turn.forget();
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.seen.send_modify(|seen| seen.running -= 1);
    }
}

/// The server, which speaks HTTP/1.1 and HTTP/2 and lasts as long as the test's runtime.
pub struct Dependency {
    /// Where it listens.
    pub address: SocketAddr,
    seen: watch::Sender<Seen>,
    latch: Arc<Semaphore>,
}

impl Dependency {
    /// Answers by the end of the path: `/hold` once released, `/stream` with an event every 20 ms
    /// until a write fails, `/sleep?MS` after that long, and anything else at once with `ok`.
    pub async fn start() -> Self {
        Self::with(|request, call| async move {
            match request.uri().path().rsplit('/').next() {
                Some("hold") => call.hold().await,
                Some("stream") => return Response::new(endless(call)),
                Some("sleep") => {
                    let ms = request.uri().query().unwrap().parse().unwrap();
                    tokio::time::sleep(Duration::from_millis(ms)).await;
                }
                _ => {}
            }
            drop(call);
            Response::new(full("ok"))
        })
        .await
    }

    /// Answers by `script`, in a task that a disconnect does not stop. Keep the [`Call`] for as long
    /// as the work lasts: an `async move` block that never names it drops it at once.
    pub async fn with<F>(
        script: impl Fn(Request<Incoming>, Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (seen, latch) = (watch::Sender::new(Seen::default()), Arc::new(Semaphore::new(0)));
        let this = Self {
            address: listener.local_addr().unwrap(),
            seen: seen.clone(),
            latch: latch.clone(),
        };
        let accepted = seen.clone();
        let answer = Arc::new(move |request: Request<Incoming>| {
            seen.send_modify(|seen| {
                seen.running += 1;
                seen.peak = seen.peak.max(seen.running);
                seen.paths.extend(request.uri().path_and_query().map(ToString::to_string));
                seen.headers.push(request.headers().clone());
            });
            tokio::spawn(script(request, Call { seen: seen.clone(), latch: latch.clone() }))
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                accepted.send_modify(|seen| seen.connections += 1);
                let answer = answer.clone();
                tokio::spawn(async move {
                    let service = service_fn(|request| answer(request));
                    let server = auto::Builder::new(TokioExecutor::new());
                    let _ =
                        server.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
                });
            }
        });
        this
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The counts now.
    pub fn seen(&self) -> Seen {
        self.seen.borrow().clone()
    }

    /// Waits until the counts satisfy `wanted`.
    pub async fn until(&self, wanted: impl FnMut(&Seen) -> bool) {
        soon("the dependency's counts", self.seen.subscribe().wait_for(wanted)).await.unwrap();
    }

    /// Lets this many held calls go, now or when they come.
    pub fn release(&self, calls: usize) {
        self.latch.add_permits(calls);
    }

    /// Lets every held call go, from now on.
    pub fn release_all(&self) {
        self.latch.close();
    }
}

fn endless(call: Call) -> Body {
    let (events, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        while events.send(Ok(Frame::data(Bytes::from("data: tick\n\n")))).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        drop(call);
    });
    StreamBody::new(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))).boxed_unsync()
}
