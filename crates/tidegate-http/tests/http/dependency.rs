//! Dependencies that count their own concurrency, and ways to call them.

use std::{
    convert::Infallible,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, body::Body, extract::Request, response::Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use tidegate_http::{GateBody, GateLayer};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc},
    time::{Instant, sleep},
};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub started: usize,
    pub running: usize,
    pub peak: usize,
}

/// Counts calls, and can hold them until a test lets them go.
#[derive(Clone)]
pub struct Dependency {
    counts: Arc<Mutex<Counts>>,
    latch: Arc<Semaphore>,
}

pub struct Busy(Dependency);

impl Dependency {
    pub fn new() -> Self {
        Self { counts: Arc::default(), latch: Arc::new(Semaphore::new(0)) }
    }

    pub fn counts(&self) -> Counts {
        *self.counts.lock().unwrap()
    }

    pub fn enter(&self) -> Busy {
        let mut counts = self.counts.lock().unwrap();
        counts.started += 1;
        counts.running += 1;
        counts.peak = counts.peak.max(counts.running);
        Busy(self.clone())
    }

    /// Works until it is let go. The work goes on even if the caller's future is dropped.
    pub async fn work(self) {
        let busy = self.enter();
        let task = tokio::spawn(async move {
            self.latch.acquire().await.unwrap().forget();
            drop(busy);
        });
        task.await.unwrap();
    }

    pub fn let_go(&self, calls: usize) {
        self.latch.add_permits(calls);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.counts.lock().unwrap().running -= 1;
    }
}

/// Waits for something that happens across a socket.
#[track_caller]
pub fn until(condition: impl Fn() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let began = Instant::now();
        while !condition() {
            assert!(began.elapsed() < Duration::from_secs(60), "never came true: {caller}");
            sleep(ms(2)).await;
        }
    }
}

/// Serves on loopback for as long as the test's runtime lasts. Returns the URL.
pub async fn serve(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, app).await });
    url
}

pub fn http_client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

pub type Chunks = mpsc::Sender<io::Result<Bytes>>;

/// A body of unknown length that the test writes.
pub fn stream() -> (Chunks, Body) {
    let (chunks, mut written) = mpsc::channel(8);
    (chunks, Body::from_stream(futures_util::stream::poll_fn(move |cx| written.poll_recv(cx))))
}

pub type Gated = BoxCloneSyncService<Request, Response<GateBody<Body>>, Infallible>;

/// `handler` behind `layer`, with no socket.
pub fn gated<F: Future<Output = Response> + Send + 'static>(
    layer: &GateLayer,
    handler: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) -> Gated {
    BoxCloneSyncService::new(layer.layer(service_fn(move |request| {
        let response = handler(request);
        async { Ok(response.await) }
    })))
}

/// A handler that takes this long.
pub fn slow(layer: &GateLayer, dependency: &Dependency, time: Duration) -> Gated {
    let dependency = dependency.clone();
    gated(layer, move |_| {
        let busy = dependency.enter();
        async move {
            sleep(time).await;
            drop(busy);
            Response::new("done".into())
        }
    })
}

pub fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    let pair = |(name, value): &(&str, &str)| {
        (name.parse::<HeaderName>().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    };
    pairs.iter().map(pair).collect()
}

pub fn request(pairs: &[(&str, &str)]) -> Request {
    let mut request = Request::default();
    *request.headers_mut() = headers(pairs);
    request
}

pub fn call(
    service: &Gated,
    pairs: &[(&str, &str)],
) -> impl Future<Output = Response<GateBody<Body>>> + use<> {
    let answer = service.clone().oneshot(request(pairs));
    async { answer.await.unwrap() }
}

pub async fn text(response: Response<GateBody<Body>>) -> String {
    let body = http_body_util::BodyExt::collect(response.into_body()).await.unwrap();
    String::from_utf8(body.to_bytes().into()).unwrap()
}
