//! What a call costs through each layer, cloned for every call as axum does.

use std::{
    convert::Infallible,
    fmt::Debug,
    future::{Ready, ready},
    hint::black_box,
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use tidegate_http::GateLayer;
use tokio::task::{JoinSet, unconstrained};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_resilience_bulkhead::BulkheadLayer;

use crate::{row, runtime};

const CALLS: usize = 200_000;
const LIMIT: usize = 8;
const TASKS: usize = 1000;

const BROWSER: [&str; 10] = [
    "host",
    "user-agent",
    "accept",
    "accept-encoding",
    "accept-language",
    "cookie",
    "referer",
    "sec-fetch-mode",
    "traceparent",
    "x-request-id",
];

/// Hands the request's headers back, so that the loop allocates none.
fn answer(request: Request<()>) -> Ready<Result<Response<Full<Bytes>>, Infallible>> {
    let mut response = Response::new(Full::new(Bytes::from_static(b"hello")));
    *response.headers_mut() = request.into_parts().0.headers;
    ready(Ok(response))
}

trait Contender:
    Service<Request<()>, Response = Response<Self::Body>, Error: Debug, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
    type Body: Body<Error: Debug> + Send + Unpin;
}

impl<S, B> Contender for S
where
    S: Service<Request<()>, Response = Response<B>, Error: Debug, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: Body<Error: Debug> + Send + Unpin,
{
    type Body = B;
}

async fn calls(service: &impl Contender, count: usize, names: &[&'static str]) {
    let header =
        |name: &&'static str| (HeaderName::from_static(name), HeaderValue::from_static("x"));
    let mut headers: HeaderMap = names.iter().map(header).collect();
    for _ in 0..count {
        let mut request = Request::new(());
        *request.headers_mut() = headers;
        let response = service.clone().oneshot(black_box(request)).await.unwrap();
        let (head, mut body) = black_box(response).into_parts();
        assert!(head.status == 200 && body.frame().await.is_some());
        headers = head.headers;
    }
}

/// Until the last of the threads has made its calls.
fn free(service: &impl Contender, threads: usize, headers: &[&'static str]) -> Duration {
    let start = Barrier::new(threads);
    let run = || {
        let runtime = runtime();
        start.wait();
        let began = Instant::now();
        // With a task budget, `load_shed` would take tokio's forced yield for a full semaphore.
        runtime.block_on(unconstrained(calls(service, CALLS, headers)));
        began.elapsed()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
    })
}

fn queued(service: &impl Contender) -> Duration {
    runtime().block_on(async {
        let began = Instant::now();
        let tasks: JoinSet<_> = (0..TASKS)
            .map(|_| service.clone())
            .map(|service| async move { calls(&service, CALLS / TASKS, &[]).await })
            .collect();
        tasks.join_all().await;
        began.elapsed()
    })
}

pub fn run() {
    let edge = GateLayer::edge(LIMIT);
    let bulkhead = || BulkheadLayer::builder().max_concurrent_calls(LIMIT);
    let limited = ServiceBuilder::new().concurrency_limit(LIMIT);

    let bare = service_fn(answer);
    let ours = edge.layer(bare);
    let resilience = bulkhead().build().unwrap().layer(bare);
    let tower = ServiceBuilder::new().load_shed().service(limited.service(bare));
    println!(
        "| time per call | no layer | GateLayer | tower-resilience | tower |\n|---|---|---|---|---|"
    );
    for (name, threads, headers) in [
        ("one thread, no headers", 1, &[][..]),
        ("one thread, 10 headers", 1, &BROWSER),
        ("two threads, no headers", 2, &[]),
        ("two threads, 10 headers", 2, &BROWSER),
    ] {
        row(
            name,
            CALLS,
            &[
                &|| free(&bare, threads, headers),
                &|| free(&ours, threads, headers),
                &|| free(&resilience, threads, headers),
                &|| free(&tower, threads, headers),
            ],
        );
    }

    let bare = service_fn(async |request| {
        tokio::task::yield_now().await;
        answer(request).await
    });
    let ours = edge.layer(bare);
    let resilience =
        bulkhead().max_wait_duration(Duration::from_secs(30)).build().unwrap().layer(bare);
    let tower = limited.service(bare);
    row(
        "1,000 tasks waiting for 8 slots",
        CALLS,
        &[&|| queued(&bare), &|| queued(&ours), &|| queued(&resilience), &|| queued(&tower)],
    );
    println!();
}
