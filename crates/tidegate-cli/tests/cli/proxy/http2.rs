//! HTTP/2 from callers, and to upstreams.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use http::{Request, Response};
use tokio::sync::Barrier;

use super::peer::{Http2, Listener, Peer, echo, holds, pattern, whole, with};
use crate::harness::{Dependency, Signal, Tidegate, full, get, send, soon};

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
    let request =
        Request::get("http://front.localhost/x?y").header("cookie", "a=1").header("cookie", "b=2");
    whole(Http2::connect(address).await.send(request.body(full("")).unwrap())).await;
    let seen = dependency.seen();
    assert_eq!(seen.paths, ["/x?y"]);
    assert_eq!(seen.headers[0]["cookie"], "a=1; b=2");
    assert_eq!(seen.headers[0]["host"], dependency.address.to_string());
    assert_eq!(seen.headers[0]["x-forwarded-host"], "front.localhost");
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

#[tokio::test]
async fn a_call_goes_again_only_if_the_upstream_says_that_it_never_started() {
    let upstream = Listener::bind().await;
    let (_proxy, address) =
        Tidegate::proxy(&upstream.url(), "--limit 1 --threads 1 --upstream-http 2").await;
    // Reads each body whole, and refuses `/refused` on a connection that has already served a call.
    tokio::spawn(async move {
        while let Ok((stream, _)) = upstream.0.accept().await {
            tokio::spawn(async {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                let mut served = 0;
                while let Some(Ok((request, mut respond))) = connection.accept().await {
                    served += 1;
                    tokio::spawn(async move {
                        let (head, mut body) = request.into_parts();
                        let mut read = Vec::new();
                        while let Some(data) = body.data().await {
                            read.extend(data.unwrap());
                        }
                        match head.uri.path() {
                            "/refused" if served > 1 => {
                                respond.send_reset(h2::Reason::REFUSED_STREAM)
                            }
                            "/failed" if served > 1 => {
                                respond.send_reset(h2::Reason::INTERNAL_ERROR)
                            }
                            _ => {
                                let mut body =
                                    respond.send_response(Response::new(()), false).unwrap();
                                body.send_data(read.into(), true).unwrap();
                            }
                        }
                    });
                }
            });
        }
    });
    let post = |path| send(address, Request::post(path).body(pattern(40_000)).unwrap());
    assert_eq!(post("/first").await.status, 200);
    assert!(post("/refused").await.body == pattern(40_000));
    assert_eq!(post("/failed").await.status, 502);
    assert_eq!(get(address, "/first").await.status, 200);
    assert_eq!(get(address, "/failed").await.status, 502);
}

#[tokio::test]
async fn a_call_whose_body_was_cut_short_gives_an_http_2_upstream_time_to_stop() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --upstream-http 2").await;
    let caller = Peer::post(address, "/hold", 1000).await;
    dependency.until(|seen| seen.running == 1).await;
    drop(caller);
    let gate = holds(&proxy, 0, 0).await;
    assert_eq!(gate["released_unseen"], 1);
    assert!(gate["hold_time"]["max_ms"].as_f64().unwrap() > 900.0, "{gate}");
}

#[tokio::test]
async fn a_drain_finishes_running_streams_and_does_not_wait_for_idle_connections() {
    let dependency = Dependency::start().await;
    let (mut proxy, address) =
        Tidegate::proxy(&dependency.url(), "--limit 1 --shutdown-grace 1h").await;
    let mut deaf = Peer::call(address, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await;
    soon("our settings", deaf.stream.readable()).await.unwrap();
    let mut http2 = Http2::connect(address).await;
    let running = http2.get("/hold");
    dependency.until(|seen| seen.running == 1).await;
    proxy.signal(Signal::TERM);
    deaf.rest().await;
    dependency.release_all();
    assert_eq!(whole(running).await.text(), "ok");
    assert_eq!(proxy.exit().await, Some(0));
}

#[tokio::test]
async fn an_http_2_upstream_is_told_that_trailers_are_welcome() {
    let dependency = Dependency::start().await;
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --upstream-http 2").await;
    send(address, with("/", &[("te", "trailers")])).await;
    assert_eq!(dependency.seen().headers[0]["te"], "trailers");
}

#[tokio::test]
async fn a_cold_burst_is_served_by_an_upstream_that_allows_few_streams() {
    let upstream = Listener::bind().await;
    let (proxy, address) =
        Tidegate::proxy(&upstream.url(), "--limit 8 --threads 1 --upstream-http 2").await;
    let post = || send(address, Request::post("/").body(pattern(100)).unwrap());
    let calls = tokio::spawn(join_all((0..8).map(|_| post())));
    // All are sent before the upstream has said a word, and none is answered until all have come.
    holds(&proxy, 8, 0).await;
    let all_here = Arc::new(Barrier::new(8));
    tokio::spawn(async move {
        while let Ok((stream, _)) = upstream.0.accept().await {
            let all_here = all_here.clone();
            tokio::spawn(async move {
                let handshake = h2::server::Builder::new()
                    .max_concurrent_streams(2)
                    .handshake::<_, Bytes>(stream);
                let mut connection = handshake.await.unwrap();
                while let Some(Ok((request, mut respond))) = connection.accept().await {
                    let all_here = all_here.clone();
                    tokio::spawn(async move {
                        all_here.wait().await;
                        respond.send_response(Response::new(()), true).unwrap();
                        drop(request);
                    });
                }
            });
        }
    });
    assert!(calls.await.unwrap().iter().all(|reply| reply.status == 200));
}

#[tokio::test]
async fn a_call_that_is_given_up_has_its_stream_reset_even_in_mid_upload() {
    let upstream = Listener::bind().await;
    let flags = "--limit 1 --upstream-http 2 --call-timeout 1s";
    let (proxy, address) = Tidegate::proxy(&upstream.url(), flags).await;
    // The server never reads, so most of the body is never sent. The reset must get past that.
    let mut http2 = Http2::connect(address).await;
    let _caller = http2.post("/", full(pattern(1 << 20)));
    let mut connection = h2::server::handshake(upstream.accept().await.stream).await.unwrap();
    let (_request, mut respond) = connection.accept().await.unwrap().unwrap();
    tokio::spawn(async move { while connection.accept().await.is_some() {} });
    let reset = soon("a reset", std::future::poll_fn(|cx| respond.poll_reset(cx))).await;
    assert_eq!(reset.unwrap(), h2::Reason::CANCEL);
    assert_eq!(holds(&proxy, 0, 0).await["released_unseen"], 1);
}
