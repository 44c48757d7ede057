//! The reqwest middleware against an axum server.

use std::sync::{Arc, Mutex};

use axum::{Router, http::HeaderMap, routing::get};
use http::{Extensions, StatusCode};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use tidegate::{Abandon, Gate, Policy, Reason};
use tidegate_http::{GateMiddleware, rejection};
use tokio::task::JoinSet;

use crate::dependency::{Chunks, Dependency, http_client, ms, serve, stream, until};

struct Server {
    url: String,
    dependency: Dependency,
    streams: Arc<Mutex<Vec<Chunks>>>,
}

impl Server {
    async fn start() -> Self {
        let (dependency, streams) = (Dependency::new(), Arc::new(Mutex::new(Vec::new())));
        let (working, opened) = (dependency.clone(), streams.clone());
        let open_stream = move || {
            let (chunks, body) = stream();
            opened.lock().unwrap().push(chunks);
            async { body }
        };
        let app = (Router::new().route("/work", get(move || working.clone().work())))
            .route("/stream", get(open_stream))
            .route("/hello", get(async || "hello"))
            .route("/moved", get(async || axum::response::Redirect::to("/hello")))
            .route("/busy", get(async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "50")])))
            .route(
                "/told",
                get(async |sent: HeaderMap| sent["tidegate-timeout"].as_bytes().to_vec()),
            );
        Self { url: serve(app).await, dependency, streams }
    }

    fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }
}

fn middleware(gate: &Gate) -> GateMiddleware {
    GateMiddleware::new(gate.clone(), http_client().build().unwrap())
}

fn gated(gate: &Gate) -> ClientWithMiddleware {
    middleware(gate).into_client()
}

#[tokio::test]
async fn a_burst_is_held_to_the_limit() {
    let (server, gate) = (Server::start().await, Gate::new(4));
    let client = gated(&gate);
    let calls: JoinSet<_> = (0..50).map(|_| client.get(server.at("/work")).send()).collect();
    until(|| gate.stats().queued == 46 && server.dependency.counts().running == 4).await;
    server.dependency.let_go(50);
    assert!(calls.join_all().await.into_iter().all(|answer| answer.unwrap().status() == 200));
    assert_eq!((server.dependency.counts().peak, gate.stats().in_flight), (4, 0));
}

#[tokio::test]
async fn a_response_keeps_its_url_length_and_peer() {
    let server = Server::start().await;
    let response = gated(&Gate::new(1)).get(server.at("/moved")).send().await.unwrap();
    assert_eq!(response.url().as_str(), server.at("/hello"));
    assert_eq!(response.content_length(), Some(5));
    assert!(response.remote_addr().is_some());
    assert_eq!(response.text().await.unwrap(), "hello");
}

#[tokio::test]
async fn the_permit_lasts_through_the_body() {
    let server = Server::start().await;
    let gate = Gate::builder("api").limit(1).policy(Policy::Shed).build().unwrap();
    let client = gated(&gate);
    let response = client.get(server.at("/stream")).send().await.unwrap();

    let refused = client.get(server.at("/hello")).send().await.unwrap_err();
    assert_eq!(rejection(&refused).unwrap().reason(), Reason::Full);

    server.streams.lock().unwrap().clear();
    response.bytes().await.unwrap();
    assert_eq!(gate.stats().in_flight, 0);
}

#[tokio::test]
async fn a_dropped_call_keeps_its_slot_unless_the_gate_cancels() {
    for (on_abandon, held) in [(Abandon::Finish, 1), (Abandon::Cancel, 0)] {
        let server = Server::start().await;
        let gate = Gate::builder("api").limit(1).on_abandon(on_abandon).build().unwrap();
        tokio::select! {
            _ = gated(&gate).get(server.at("/work")).send() => unreachable!(),
            () = until(|| server.dependency.counts().running == 1) => {}
        }
        assert_eq!((gate.stats().in_flight, gate.stats().abandoned), (held, 1));
        server.dependency.let_go(1);
        gate.idle().await;
        assert_eq!(gate.stats().released_unseen, 0);
    }
}

#[tokio::test]
async fn a_timeout_fails_the_caller_and_keeps_the_slot() {
    let (server, gate) = (Server::start().await, Gate::new(2));
    let hasty = http_client().timeout(ms(1)).build().unwrap();
    let by_default = GateMiddleware::new(gate.clone(), hasty).timeout(ms(100)).into_client();
    let url = server.at("/work");
    for call in [by_default.get(&url), gated(&gate).get(&url).timeout(ms(100))] {
        let error = call.send().await.unwrap_err();
        assert!(error.is_timeout() && rejection(&error).is_none(), "{error:?}");
    }
    until(|| server.dependency.counts().running == 2).await;
    assert_eq!(gate.stats().in_flight, 2);
    server.dependency.let_go(2);
    gate.idle().await;
    assert_eq!((gate.stats().abandoned, gate.stats().released_unseen), (2, 0));
}

#[tokio::test]
async fn a_timeout_covers_the_wait_and_the_body() {
    let (server, gate) = (Server::start().await, Gate::new(1));
    let client = gated(&gate);
    let silent = client.get(server.at("/stream")).timeout(ms(1500)).send().await.unwrap();
    let waiter = client.get(server.at("/hello")).timeout(ms(20)).send().await.unwrap_err();
    assert_eq!(rejection(&waiter).unwrap().reason(), Reason::Deadline);
    assert!(silent.bytes().await.unwrap_err().is_timeout());
    let chunks = server.streams.lock().unwrap().remove(0);
    while chunks.send(Ok("late".into())).await.is_ok() {}
}

#[tokio::test]
async fn the_clients_own_timeout_holds_the_slot_for_as_long_as_a_call_may_last() {
    let (server, gate) = (Server::start().await, Gate::new(1));
    let hasty = http_client().timeout(ms(50)).build().unwrap();
    let client = GateMiddleware::new(gate.clone(), hasty).into_client();
    assert!(client.get(server.at("/work")).send().await.unwrap_err().is_timeout());
    assert_held_unseen(&gate).await;
}

#[tokio::test]
async fn so_is_its_timeout_in_the_middle_of_a_body() {
    let (server, gate) = (Server::start().await, Gate::new(1));
    let hasty = http_client().read_timeout(ms(1000)).build().unwrap();
    let client = GateMiddleware::new(gate.clone(), hasty).into_client();
    let silent = client.get(server.at("/stream")).send().await.unwrap();
    assert!(silent.bytes().await.unwrap_err().is_timeout());
    assert_held_unseen(&gate).await;
}

/// A gate that has seen no call end assumes that one lasts a minute.
async fn assert_held_unseen(gate: &Gate) {
    tokio::time::pause();
    tokio::time::timeout(ms(30_000), gate.idle()).await.unwrap_err();
    tokio::time::timeout(ms(31_000), gate.idle()).await.unwrap();
    assert_eq!((gate.stats().abandoned, gate.stats().released_unseen), (1, 1));
}

#[tokio::test]
async fn a_dropped_response_is_kept_open_until_its_first_chunk() {
    let (server, gate) = (Server::start().await, Gate::new(1));
    drop(gated(&gate).get(server.at("/stream")).send().await.unwrap());
    let chunks = server.streams.lock().unwrap().remove(0);
    tokio::time::pause();
    tokio::time::timeout(ms(30_000), gate.idle()).await.unwrap_err();
    tokio::time::resume();
    assert!(!chunks.is_closed());
    while chunks.send(Ok("token".into())).await.is_ok() {
        tokio::time::sleep(ms(5)).await;
    }
    gate.idle().await;
}

#[tokio::test]
async fn a_hung_call_loses_its_slot_after_a_minute() {
    let (server, gate) = (Server::start().await, Gate::new(1));
    let client = gated(&gate);
    for _ in 0..10 {
        client.get(server.at("/hello")).send().await.unwrap().text().await.unwrap();
    }
    tokio::select! {
        _ = client.get(server.at("/work")).send() => unreachable!(),
        () = until(|| server.dependency.counts().running == 1) => {}
    }
    tokio::time::pause();
    tokio::time::timeout(ms(30_000), gate.idle()).await.unwrap_err();
    tokio::time::timeout(ms(31_000), gate.idle()).await.unwrap();
}

#[tokio::test]
async fn a_failed_connection_frees_the_slot_at_once() {
    // Bound, so that the port stays ours, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (url, gate) = (format!("http://{}", socket.local_addr().unwrap()), Gate::new(1));
    assert!(gated(&gate).get(url).send().await.unwrap_err().is_connect());
    assert_eq!(gate.stats().in_flight, 0);
}

#[tokio::test]
async fn a_429_passes_through_and_pauses_its_key() {
    let server = Server::start().await;
    let gate = Gate::builder("api").limit(4).max_wait(ms(1000)).build().unwrap();
    let client = middleware(&gate)
        .classify(|request, call| Some(call.key(request.headers().get("user")?)))
        .into_client();
    let get = |path, user| client.get(server.at(path)).header("user", user).send();

    assert_eq!(get("/busy", "a").await.unwrap().status(), 429);
    let error = get("/hello", "a").await.unwrap_err();
    let paused = rejection(&error).unwrap();
    assert!(paused.reason() == Reason::Paused && paused.retry_after().unwrap() > ms(10_000));
    assert_eq!(get("/hello", "b").await.unwrap().status(), 200);

    gate.close();
    assert_eq!(client.get(server.at("/hello")).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn time_spent_waiting_is_taken_off_a_stated_timeout() {
    let (server, gate) = (Server::start().await, Gate::new(1));
    gate.pause_for(ms(300));
    let call = gated(&gate).get(server.at("/told")).header("tidegate-timeout", "60s");
    let told = call.send().await.unwrap().text().await.unwrap();
    assert!(told.strip_suffix("ms").unwrap().parse::<u64>().unwrap() < 60_000, "{told}");
}

/// Appends its name to the request's extension.
struct Sign(&'static str);

#[async_trait::async_trait]
impl Middleware for Sign {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        extensions.get_or_insert_default::<Vec<&str>>().push(self.0);
        next.run(request, extensions).await
    }
}

#[tokio::test]
async fn other_middleware_runs_on_either_side_and_shares_extensions() {
    let (server, plain) = (Server::start().await, http_client().build().unwrap());
    let inside = ClientBuilder::new(plain.clone()).with(Sign("inside")).build();
    let client = (ClientBuilder::new(plain).with(Sign("outside")))
        .with(GateMiddleware::new(Gate::new(1), inside))
        .build();
    let (request, mut extensions) = (client.get(server.at("/hello")).build(), Extensions::new());
    client.execute_with_extensions(request.unwrap(), &mut extensions).await.unwrap();
    assert_eq!(extensions.get::<Vec<&str>>().unwrap(), &["outside", "inside"]);
}
