//! Upstream connections that are kept, and what happens when the upstream closes one.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::join_all;
use http::Request;
use tokio::time::{sleep, timeout};

use super::peer::{Listener, OK, Peer};
use crate::harness::{Tidegate, get, send};

/// Has one call answered, which leaves its connection in the pool.
async fn pooled(upstream: &Listener, address: std::net::SocketAddr) -> Peer {
    let reply = tokio::spawn(get(address, "/first"));
    let mut server = upstream.called().await;
    server.write(OK).await;
    assert_eq!(reply.await.unwrap().status, 200);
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
    let upstream = Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    for (method, worked) in [("POST", 0), ("DELETE", 0), ("GET", 1100)] {
        let mut server = pooled(&upstream, address).await;
        let text = format!("{method} / HTTP/1.1\r\nHost: localhost\r\n\r\n");
        let mut caller = Peer::call(address, &text).await;
        server.head().await;
        sleep(Duration::from_millis(worked)).await;
        drop(server);
        assert!(caller.head().await.contains("error=connection_terminated"), "{method}");
    }
}

#[tokio::test]
async fn calls_that_race_an_idle_timeout_lose_no_get_and_repeat_no_post() {
    let race = async |_| {
        let upstream = Listener::bind().await;
        let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1 --threads 1").await;
        let ran = Arc::new(Mutex::new(HashSet::new()));
        let serve = async {
            loop {
                let mut server = upstream.accept().await;
                let mut head = Ok(server.head().await);
                while let Ok(line) = head.map(|head| head.lines().next().unwrap().to_owned()) {
                    assert!(ran.lock().unwrap().insert(line.clone()), "{line} ran twice");
                    server.write(OK).await;
                    head = timeout(Duration::from_millis(100), server.head()).await;
                }
            }
        };
        let call = async {
            for number in 0..16 {
                sleep(Duration::from_millis(98 + number / 2 % 4)).await;
                let method = ["GET", "POST"][number as usize % 2];
                let request = Request::builder().method(method).uri(format!("/{number}"));
                let status = send(address, request.body(Bytes::new()).unwrap()).await.status;
                assert!(status == 200 || (method, status) == ("POST", 502), "{method}: {status}");
            }
        };
        tokio::select! { () = serve => {}, () = call => {} }
    };
    join_all((0..4).map(race)).await;
}

#[tokio::test]
async fn an_unused_connection_is_closed_and_a_closed_one_is_not_used() {
    let upstream = Listener::bind().await;
    let flags = "--limit 1 --upstream-idle-timeout 200ms";
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), flags).await;
    assert_eq!(pooled(&upstream, address).await.rest().await, "");

    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let mut server = pooled(&upstream, address).await;
    server.write("HTTP/1.1 408 Request Timeout\r\n\r\n").await;
    server.rest().await;
    let mut caller = Peer::post(address, "/", 0).await;
    upstream.called().await.write(OK).await;
    assert_eq!(caller.status().await, 200);
}
