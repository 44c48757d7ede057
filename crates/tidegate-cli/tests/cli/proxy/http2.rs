//! HTTP/2 from callers, and to upstreams.

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use http::Request;

use super::peer::{Http2, echo, holds, pattern, whole};
use crate::harness::{Dependency, Tidegate, full, get};

#[tokio::test]
async fn each_stream_of_a_connection_is_a_call() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 2 --queue 3").await;
    let mut http2 = Http2::connect(address).await;
    let mut calls: FuturesUnordered<_> = (0..20).map(|_| whole(http2.get("/hold"))).collect();
    for _ in 0..15 {
        assert_eq!(calls.next().await.unwrap().header("tidegate-reason"), "queue_full");
    }
    holds(&proxy, 2, 3).await;
    dependency.until(|seen| seen.running == 2).await;
    dependency.release_all();
    assert_eq!(calls.map(|reply| reply.status).collect::<Vec<_>>().await, [200; 5]);
    assert_eq!(dependency.seen().peak, 2);
}

#[tokio::test]
async fn waiting_uploads_do_not_starve_an_admitted_one_of_window() {
    let dependency = echo().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    let (mut http2, body) = (Http2::connect(address).await, pattern(5 << 20));
    let admitted = http2.post("/hold", full(body.clone()));
    holds(&proxy, 1, 0).await;
    let waiting: Vec<_> = (0..20).map(|_| http2.post("/", full(body.clone()))).collect();
    holds(&proxy, 1, 20).await;
    dependency.release_all();
    assert!(whole(admitted).await.body == body);
    assert!(whole(waiting.into_iter().next().unwrap()).await.body == body);
}

#[tokio::test]
async fn a_reset_stream_leaves_the_queue_or_keeps_its_permit() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --upstream-http 2").await;
    let mut http2 = Http2::connect(address).await;
    let running = http2.get("/hold");
    holds(&proxy, 1, 0).await;
    let waiting: Vec<_> = (0..50).map(|_| http2.get("/left")).collect();
    holds(&proxy, 1, 50).await;
    drop((running, waiting));
    proxy.until("default", |gate| gate["abandoned"] == 1 && gate["queued"] == 0).await;
    let next = http2.get("/next");
    holds(&proxy, 1, 1).await;
    dependency.release_all();
    assert_eq!(whole(next).await.status, 200);
    assert_eq!(dependency.seen().paths, ["/hold", "/next"]);
    assert_eq!(dependency.seen().peak, 1);
}

#[tokio::test]
async fn a_request_is_made_fit_for_an_http_1_upstream() {
    let dependency = Dependency::start().await;
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    let request = Request::get("http://front/x?y").header("cookie", "a=1").header("cookie", "b=2");
    whole(Http2::connect(address).await.send(request.body(full("")).unwrap())).await;
    let seen = dependency.seen();
    assert_eq!(seen.paths, ["/x?y"]);
    assert_eq!(seen.headers[0]["cookie"], "a=1; b=2");
    assert_eq!(seen.headers[0]["host"], dependency.address.to_string());
    assert_eq!(seen.headers[0]["x-forwarded-host"], "front");
}

#[tokio::test]
async fn calls_share_an_upstream_connection_until_it_has_no_streams_left() {
    // The dependency allows 200 streams on a connection.
    let dependency = Dependency::start().await;
    let flags = "--limit 250 --upstream-http 2 --threads 1";
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    join_all((0..20).map(|_| get(address, "/"))).await;
    assert_eq!(dependency.seen().connections, 1);
    let mut http2 = Http2::connect(address).await;
    let calls = join_all((0..250).map(|_| whole(http2.get("/hold"))));
    dependency.until(|seen| seen.running == 250).await;
    assert_eq!(dependency.seen().connections, 2);
    dependency.release_all();
    assert!(calls.await.iter().all(|reply| reply.status == 200));
}
