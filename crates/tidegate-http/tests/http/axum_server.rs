//! The layer in an axum server.

use std::{io, sync::Mutex};

use axum::{Router, body::Body, response::Response, routing::get};
use http::{Method, StatusCode};
use tidegate::Gate;
use tidegate_http::GateLayer;
use tokio::{io::AsyncWriteExt, net::TcpStream, task::JoinSet};

use crate::dependency::{Chunks, Dependency, http_client, serve, stream, until};

fn working(dependency: &Dependency) -> axum::routing::MethodRouter {
    let dependency = dependency.clone();
    get(move || dependency.clone().work())
}

#[tokio::test]
async fn one_layer_attached_in_many_ways_is_one_limit() {
    let (layer, dependency) = (GateLayer::edge(4), Dependency::new());
    let two_routes =
        || Router::new().route("/a", working(&dependency)).route("/b", working(&dependency));
    let app = (two_routes().layer(layer.clone()))
        .route("/method", working(&dependency).layer(layer.clone()))
        .nest("/nested", two_routes().route_layer(layer.clone()));
    let (url, client) = (serve(app).await, http_client().build().unwrap());

    let paths = ["/a", "/b", "/method", "/nested/a", "/nested/b"];
    let calls: JoinSet<_> = paths
        .iter()
        .cycle()
        .take(50)
        .map(|path| client.get(format!("{url}{path}")).send())
        .collect();
    until(|| layer.gate().stats().queued == 46).await;
    dependency.let_go(50);
    assert!(calls.join_all().await.into_iter().all(|answer| answer.unwrap().status() == 200));
    assert_eq!((dependency.counts().peak, dependency.counts().started), (4, 50));
}

/// A server whose one response has this head and a body that the test writes.
async fn streaming(head: http::response::Builder) -> (Gate, Chunks, String) {
    let (layer, (chunks, body)) = (GateLayer::edge(1), stream());
    let response: std::sync::Arc<Mutex<Option<Response<Body>>>> =
        Mutex::new(head.body(body).ok()).into();
    let handler = get(move || std::future::ready(response.lock().unwrap().take().unwrap()));
    let url = serve(Router::new().route("/", handler).layer(layer.clone())).await;
    (layer.gate().clone(), chunks, url)
}

#[track_caller]
fn assert_ended_cleanly(gate: &Gate) {
    let stats = gate.stats();
    assert_eq!((stats.admitted, stats.in_flight, stats.abandoned), (1, 0, 0));
}

#[tokio::test]
async fn the_permit_lasts_exactly_as_long_as_the_body() {
    for fails in [false, true] {
        let (gate, chunks, url) = streaming(Response::builder()).await;
        let mut response = http_client().build().unwrap().get(url).send().await.unwrap();
        for _ in 0..3 {
            chunks.send(Ok("event".into())).await.unwrap();
            assert_eq!(response.chunk().await.unwrap().unwrap(), "event");
            assert_eq!(gate.stats().in_flight, 1);
        }
        if fails {
            chunks.send(Err(io::Error::other("broken"))).await.unwrap();
        }
        drop(chunks);
        assert_eq!(response.chunk().await.is_err(), fails);
        assert_ended_cleanly(&gate);
    }
}

#[tokio::test]
async fn a_body_that_is_never_sent_holds_nothing() {
    for (method, status) in [(Method::HEAD, 200), (Method::GET, 204), (Method::GET, 304)] {
        let (gate, _chunks, url) = streaming(Response::builder().status(status)).await;
        let response = http_client().build().unwrap().request(method, url).send().await.unwrap();
        assert_eq!(response.status(), status);
        assert_ended_cleanly(&gate);
    }
}

#[tokio::test]
async fn a_stream_ends_at_its_content_length() {
    let (gate, chunks, url) = streaming(Response::builder().header("content-length", 5)).await;
    chunks.send(Ok("event".into())).await.unwrap();
    let response = http_client().build().unwrap().get(url).send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), "event");
    assert_ended_cleanly(&gate);
}

#[tokio::test]
async fn a_closed_connection_frees_a_place_but_not_a_slot() {
    let (layer, dependency) = (GateLayer::edge(2), Dependency::new());
    let url = serve(Router::new().route("/", working(&dependency)).layer(layer.clone())).await;
    let mut connections = Vec::new();
    for _ in 0..5 {
        let mut connection = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
        connection.write_all(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n").await.unwrap();
        connections.push(connection);
    }
    let stats = || layer.gate().stats();
    until(|| stats().queued == 3).await;
    drop(connections);
    until(|| (stats().left, stats().abandoned) == (3, 2)).await;
    assert_eq!(stats().in_flight, 2);

    dependency.let_go(2);
    layer.gate().idle().await;
    assert_eq!((dependency.counts().started, dependency.counts().running), (2, 0));
}

#[tokio::test]
async fn calls_on_one_http2_connection_run_wait_or_are_refused_at_once() {
    let gate = Gate::builder("api").limit(2).queue(3).build().unwrap();
    let dependency = Dependency::new();
    let working = dependency.clone();
    let failing = get(move || {
        let work = working.clone().work();
        async {
            work.await;
            StatusCode::SERVICE_UNAVAILABLE
        }
    });
    let url = serve(Router::new().route("/", failing).layer(GateLayer::new(gate.clone()))).await;
    let client = http_client().http2_prior_knowledge().build().unwrap();

    let mut calls: JoinSet<_> = (0..20).map(|_| client.get(&url).send()).collect();
    for _ in 0..15 {
        let refused = calls.join_next().await.unwrap().unwrap().unwrap();
        assert_eq!((refused.status().as_u16(), refused.version()), (503, http::Version::HTTP_2));
        assert_eq!(refused.headers()["tidegate-reason"], "queue_full");
        assert!(!refused.headers().contains_key("proxy-status"));
    }
    assert_eq!((dependency.counts().running, gate.stats().queued), (2, 3));

    dependency.let_go(5);
    for answer in calls.join_all().await {
        let failed = answer.unwrap();
        assert!(failed.status() == 503 && !failed.headers().contains_key("tidegate-reason"));
    }
    assert_eq!(dependency.counts().peak, 2);
}
