//! Connections that become WebSockets.

use std::net::SocketAddr;

use super::peer::{Listener, OK, Peer, holds};
use crate::harness::{Tidegate, get};

const ASK: &str = "GET /ws HTTP/1.1\r\nHost: localhost\r\nConnection: keep-alive, Upgrade\r\n\
    Upgrade: WebSocket\r\nSec-WebSocket-Key: a2V5\r\n\r\n";
const GRANT: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Accept: b2s=\r\n\r\n";

/// Each side sends its first bytes along with its head.
async fn open(address: SocketAddr, upstream: &Listener) -> (Peer, Peer) {
    let mut caller = Peer::call(address, &format!("{ASK}early.")).await;
    let mut server = upstream.accept().await;
    let asked = server.head().await;
    assert!(asked.contains("upgrade: websocket") && asked.contains("key: a2V5"), "{asked}");
    server.write(format!("{GRANT}hello.")).await;
    let granted = caller.head().await;
    assert!(
        granted.contains("connection: upgrade") && granted.contains("accept: b2s="),
        "{granted}"
    );
    assert_eq!(
        (caller.until(".").await, server.until(".").await),
        ("hello.".into(), "early.".into())
    );
    (caller, server)
}

#[tokio::test]
async fn the_permit_returns_at_the_101() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1 --edge-limit 1").await;
    let (mut caller, mut server) = open(address, &upstream).await;
    let _second = open(address, &upstream).await;
    holds(&proxy, 0, 0).await;
    caller.write("bye").await;
    drop(caller);
    assert_eq!(server.rest().await, "bye");
}

#[tokio::test]
async fn a_route_may_keep_the_permit_until_the_close() {
    let upstream = Listener::bind().await;
    let flags = "--limit 1 --policy shed --hold-upgrades";
    let (proxy, address) = Tidegate::proxy(&upstream.url(), flags).await;
    let (mut caller, server) = open(address, &upstream).await;
    assert_eq!(get(address, "/").await.status, 503);
    drop(server);
    caller.rest().await;
    drop(caller);
    holds(&proxy, 0, 0).await;
}

#[tokio::test]
async fn silence_ends_one_after_call_timeout_and_not_after_idle_timeout() {
    let upstream = Listener::bind().await;
    let flags = "--limit 1 --idle-timeout 100ms --call-timeout 2s";
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), flags).await;
    let (mut caller, mut server) = open(address, &upstream).await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    server.write("still here").await;
    assert_eq!(caller.rest().await, "still here");
}

#[tokio::test]
async fn only_a_101_that_was_asked_for_opens_a_tunnel() {
    let upstream = Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let mut caller = Peer::call(address, ASK).await;
    let mut server = upstream.called().await;
    server.write(OK).await;
    caller.until("\r\n\r\nok").await;
    caller.write("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
    assert!(server.head().await.contains("via: "), "the next call passed unseen");
    server.write(GRANT).await;
    assert_eq!(caller.status().await, 502);
}
