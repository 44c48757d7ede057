//! Upstream connections that are kept, and what happens when the upstream closes one.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::Request;
use tokio::time::{Instant, sleep};

use super::peer::{Listener, OK, Peer};
use crate::harness::{ConfigFile, Dependency, Tidegate, get, send, soon};

/// Has one call answered, which leaves its connection in the pool.
async fn pooled(upstream: &Listener, address: SocketAddr) -> Peer {
    let reply = tokio::spawn(get(address, "/first"));
    let mut server = upstream.called().await;
    server.write(OK).await;
    assert_eq!(reply.await.unwrap().status, 200);
    server
}

/// A proxy that has seen `upstream` keep a connection open, so that it will send a POST on one.
async fn trusting(upstream: &Listener) -> (Tidegate, SocketAddr) {
    let flags = "--limit 1 --upstream-idle-timeout 2s";
    let (proxy, address) = Tidegate::proxy(&upstream.url(), flags).await;
    pooled(upstream, address).await.rest().await;
    (proxy, address)
}

async fn post(address: SocketAddr, path: &str) -> u16 {
    send(address, Request::post(path).body(Bytes::from("{}")).unwrap()).await.status
}

/// Has a POST answered, and checks that it came on a new connection.
async fn post_afresh(upstream: &Listener, address: SocketAddr, answer: &str) -> Peer {
    let mut caller = Peer::post(address, "/", 0).await;
    let mut server = upstream.called().await;
    server.write(answer).await;
    caller.until("ok").await;
    server
}

#[tokio::test]
async fn a_get_that_meets_a_closing_connection_goes_again_but_only_once() {
    let upstream = Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let mut server = pooled(&upstream, address).await;
    let mut caller = Peer::get(address, "/again").await;
    let first = server.head().await;
    server.reset();
    let mut server = upstream.accept().await;
    assert_eq!(server.head().await, first);
    drop(server);
    assert_eq!(caller.status().await, 502);
}

#[tokio::test]
async fn a_call_that_may_have_run_is_never_repeated() {
    let check = async |method: &str, worked| {
        let upstream = Listener::bind().await;
        let (_proxy, address) = trusting(&upstream).await;
        let mut server = pooled(&upstream, address).await;
        let text = format!("{method} / HTTP/1.1\r\nHost: localhost\r\n\r\n");
        let mut caller = Peer::call(address, &text).await;
        server.head().await;
        sleep(Duration::from_millis(worked)).await;
        drop(server);
        assert!(caller.head().await.contains("error=connection_terminated"), "{method}");
    };
    tokio::join!(check("POST", 0), check("DELETE", 0), check("GET", 1100));
}

#[tokio::test]
async fn calls_that_race_an_idle_timeout_lose_no_get_and_no_post() {
    let upstream = Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    // The server is closing its idle connection whenever a call comes, and that close is still on
    // its way. The idle time is as long as any connection has stayed open, however slow the machine.
    let (mut began, mut idle) = (Instant::now(), Duration::from_millis(300));
    let mut closing = pooled(&upstream, address).await;
    let mut crossed = Vec::new();
    for method in ["GET", "POST", "GET", "POST"] {
        sleep(idle).await;
        let (sent, text) =
            (Instant::now(), format!("{method} / HTTP/1.1\r\nHost: localhost\r\n\r\n"));
        let mut caller = Peer::call(address, &text).await;
        if soon("a request or a close", closing.stream.peek(&mut [0])).await.unwrap() > 0 {
            crossed.push(method);
        }
        drop(closing);
        closing = upstream.called().await;
        closing.write(OK).await;
        assert_eq!(caller.status().await, 200, "{method}");
        (began, idle) = (sent, began.elapsed());
    }
    assert_eq!(crossed, ["GET", "GET"], "each GET met the close, and no POST was sent into it");
}

#[tokio::test]
async fn posts_come_to_share_a_connection_that_the_upstream_keeps_open() {
    let dependency = Dependency::start().await;
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    soon("a hundred POSTs on one connection", async {
        loop {
            let before = dependency.seen().connections;
            for _ in 0..100 {
                assert_eq!(post(address, "/").await, 200);
            }
            if dependency.seen().connections == before {
                break;
            }
        }
    })
    .await;
}

#[tokio::test]
async fn what_is_safe_after_a_sized_answer_is_not_assumed_after_a_stream_or_an_error() {
    let upstream = Listener::bind().await;
    let (_proxy, address) = trusting(&upstream).await;
    let stream = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    let _streamed = post_afresh(&upstream, address, stream).await;
    let _failed = post_afresh(&upstream, address, &OK.replace("200 OK", "500 Oops")).await;
    post_afresh(&upstream, address, OK).await;
}

#[tokio::test]
async fn a_situation_that_has_lost_a_call_is_not_risked_again() {
    let upstream = Listener::bind().await;
    let (proxy, address) = trusting(&upstream).await;
    let mut server = pooled(&upstream, address).await;
    let mut caller = Peer::post(address, "/", 0).await;
    server.head().await;
    server.reset();
    assert_eq!(caller.status().await, 502);
    proxy.logged("a call was lost on a kept connection").await;

    // Not even after the same evidence as before.
    pooled(&upstream, address).await.rest().await;
    let _kept = pooled(&upstream, address).await;
    post_afresh(&upstream, address, OK).await;
}

#[tokio::test]
async fn a_stated_timeout_ends_a_connection_before_ours_does() {
    let upstream = Listener::bind().await;
    let flags = "--limit 1 --upstream-idle-timeout 1h";
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), flags).await;
    let answer = OK.replace("OK\r\n", "OK\r\nKeep-Alive: timeout=1, max=100\r\n");
    assert_eq!(post_afresh(&upstream, address, &answer).await.rest().await, "");
}

#[tokio::test]
async fn with_reuse_off_each_call_has_a_connection_of_its_own() {
    for version in ["1.1", "2"] {
        let dependency = Dependency::start().await;
        let flags = format!("--limit 1 --upstream-reuse false --upstream-http {version}");
        let (_proxy, address) = Tidegate::proxy(&dependency.url(), &flags).await;
        for _ in 0..3 {
            assert_eq!(get(address, "/").await.status, 200);
        }
        assert_eq!(dependency.seen().connections, 3, "HTTP/{version}");
    }
}

#[tokio::test]
async fn a_reload_keeps_the_connections_of_an_upstream_that_has_not_changed() {
    let dependency = Dependency::start().await;
    let config = |gate: &str, idle: &str| {
        format!(
            "threads = 1\ngates.{gate}.limit = 1\n\
             upstreams.{gate} = {{ url = '{}/{gate}', idle_timeout = '{idle}' }}\n\
             routes = [{{ upstream = '{gate}', gate = '{gate}' }}]",
            dependency.url()
        )
    };
    let file = ConfigFile::new(config("old", "1h"));
    let (proxy, address) = file.proxy(&[]).await;
    get(address, "/").await;
    for (idle, connections) in [("1h", 1), ("2h", 2)] {
        assert!(file.reload(&proxy, &config("new", idle)).await.contains("reload done"));
        assert_eq!(get(address, "/").await.status, 200);
        assert_eq!(dependency.seen().connections, connections);
    }
    assert_eq!(dependency.seen().paths, ["/old/", "/new/", "/new/"]);
}

#[tokio::test]
async fn an_unused_connection_is_closed_and_a_closed_one_is_not_used() {
    let upstream = Listener::bind().await;
    let flags = "--limit 1 --upstream-idle-timeout 200ms";
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), flags).await;
    assert_eq!(pooled(&upstream, address).await.rest().await, "");

    let (_proxy, address) = trusting(&upstream).await;
    let mut server = pooled(&upstream, address).await;
    server.write("HTTP/1.1 408 Request Timeout\r\n\r\n").await;
    server.rest().await;
    let mut caller = Peer::post(address, "/", 0).await;
    upstream.called().await.write(OK).await;
    assert_eq!(caller.status().await, 200);
}
