//! What a call costs through the reqwest middleware, beside a semaphore held around the call.
//!
//! Client and server share one thread, so the time is the CPU that both spend.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, routing::get};
use bytes::Bytes;
use futures_util::future::try_join_all;
use reqwest::{Client, Url};
use reqwest_middleware::ClientWithMiddleware;
use tidegate::Gate;
use tidegate_http::GateMiddleware;
use tokio::{net::TcpListener, runtime::Runtime, sync::Semaphore};

use crate::{row, runtime};

const LIMIT: usize = 8;

#[derive(Clone)]
enum Contender {
    Gated(ClientWithMiddleware),
    Semaphore(Client, Arc<Semaphore>),
}

impl Contender {
    async fn calls(self, url: Url, count: usize) {
        for _ in 0..count {
            let (_permit, mut response) = match &self {
                Self::Gated(client) => (None, client.get(url.clone()).send().await.unwrap()),
                Self::Semaphore(client, slots) => {
                    (slots.acquire().await.ok(), client.get(url.clone()).send().await.unwrap())
                }
            };
            assert_eq!(response.status(), 200);
            while response.chunk().await.unwrap().is_some() {}
        }
    }

    fn time(&self, runtime: &Runtime, url: &Url, tasks: usize, calls: usize) -> Duration {
        let began = Instant::now();
        let tasks =
            (0..tasks).map(|_| runtime.spawn(self.clone().calls(url.clone(), calls / tasks)));
        runtime.block_on(try_join_all(tasks)).unwrap();
        began.elapsed()
    }
}

pub fn run() {
    let runtime = runtime();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let base = Url::parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
    let large = Bytes::from(vec![b'x'; 1 << 20]);
    let app = (Router::new().route("/small", get(async || "hello")))
        .route("/large", get(move || std::future::ready(large.clone())));
    runtime.spawn(async { axum::serve(listener, app).await });

    let client = || Client::builder().no_proxy().build().unwrap();
    let ours = Contender::Gated(GateMiddleware::new(Gate::new(LIMIT), client()).into_client());
    let by_hand = Contender::Semaphore(client(), Arc::new(Semaphore::new(LIMIT)));
    println!("| time per call | GateMiddleware | reqwest and a semaphore |\n|---|---|---|");
    for (name, path, tasks, calls) in [
        ("5 bytes, one task", "small", 1, 4000),
        ("5 bytes, 500 tasks for 8 slots", "small", 500, 4000),
        ("1 MiB, one task", "large", 1, 300),
    ] {
        let url = base.join(path).unwrap();
        let time = |contender: &Contender| contender.time(&runtime, &url, tasks, calls);
        row(name, calls, &[&|| time(&ours), &|| time(&by_hand)]);
    }
    println!();
}
