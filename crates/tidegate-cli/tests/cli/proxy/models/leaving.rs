//! A caller leaves, and the server is told by a half-close.

use std::{net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::CHAT;
use crate::harness::{Tidegate, soon};

const BODY: &str = r#"{"model": "a"}"#;
const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}";

async fn start(flags: &str) -> (Tidegate, SocketAddr, TcpListener) {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (proxy, address) =
        Tidegate::proxy(&format!("http://{}", server.local_addr().unwrap()), flags).await;
    (proxy, address, server)
}

/// The caller's and the server's ends of a call that the server has read.
async fn call(proxy: SocketAddr, server: &TcpListener) -> (TcpStream, TcpStream) {
    let mut caller = TcpStream::connect(proxy).await.unwrap();
    let request = format!(
        "POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{BODY}",
        BODY.len()
    );
    caller.write_all(request.as_bytes()).await.unwrap();
    let (mut served, mut read) = (soon("the call", server.accept()).await.unwrap().0, Vec::new());
    while !read.ends_with(BODY.as_bytes()) {
        assert!(served.read_buf(&mut read).await.unwrap() > 0);
    }
    (caller, served)
}

async fn sees_half_close(served: &mut TcpStream) {
    assert_eq!(soon("the half-close", served.read(&mut [0])).await.unwrap(), 0);
}

/// Answers a call whose caller has left, and checks that its connection was never half-closed.
async fn is_left_to_finish(proxy: &Tidegate, mut served: TcpStream, abandoned: u64) {
    proxy.until("default", |gate| gate["abandoned"] == abandoned).await;
    proxy.status().await;
    assert!(served.try_read(&mut [0]).is_err(), "it was half-closed");
    served.write_all(ANSWER).await.unwrap();
}

#[tokio::test]
async fn the_slot_is_held_until_the_server_answers_the_half_close() {
    let (proxy, address, server) = start("--limit 1").await;
    for round in 1..=2 {
        let (caller, mut served) = call(address, &server).await;
        drop(caller);
        sees_half_close(&mut served).await;
        assert_eq!(proxy.gate("default").await["in_flight"], 1);
        served.write_all(ANSWER).await.unwrap();
        let gate = proxy.until("default", |gate| gate["in_flight"] == 0).await;
        assert_eq!([&gate["abandoned"], &gate["released_unseen"]], [round, 0]);
    }
}

#[tokio::test]
async fn a_stream_is_half_closed_once_it_has_begun_and_its_end_is_seen_or_allowed_for() {
    let (proxy, address, server) = start("--limit 1").await;
    // Ollama ends the stream properly, and llama.cpp only closes it.
    for (round, last_word, unseen) in [(1, "", 1), (2, "0\r\n\r\n", 1)] {
        let (mut caller, mut served) = call(address, &server).await;
        served.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await.unwrap();
        caller.read_u8().await.unwrap();
        drop(caller);
        proxy.until("default", |gate| gate["abandoned"] == round).await;
        assert!(served.try_read(&mut [0]).is_err(), "the prompt may still be being read");
        // Slow enough that a loaded machine still answers within two of these gaps.
        while timeout(Duration::from_millis(800), served.read(&mut [0])).await.is_err() {
            served.write_all(b"2\r\n{}\r\n").await.unwrap();
        }
        served.write_all(last_word.as_bytes()).await.unwrap();
        drop(served);
        let gate = proxy.until("default", |gate| gate["in_flight"] == 0).await;
        assert_eq!(gate["released_unseen"], unseen);
    }
}

#[tokio::test]
async fn a_server_that_hangs_up_may_work_on_and_is_not_told_again() {
    let (proxy, address, server) = start("--limit 2").await;
    let (caller, mut served) = call(address, &server).await;
    drop(caller);
    sees_half_close(&mut served).await;
    drop(served);
    proxy.logged("from now on its calls are left to finish").await;

    let (caller, served) = call(address, &server).await;
    assert_eq!(proxy.gate("default").await["in_flight"], 2, "the first is unseen work");
    drop(caller);
    is_left_to_finish(&proxy, served, 2).await;
    proxy.until("default", |gate| gate["in_flight"] == 1).await;
}

#[tokio::test]
async fn a_stated_on_abandon_or_protocol_http_is_obeyed() {
    for flags in ["--limit 1 --on-abandon finish", "--limit 1 --protocol http"] {
        let (proxy, address, server) = start(flags).await;
        let (caller, served) = call(address, &server).await;
        drop(caller);
        is_left_to_finish(&proxy, served, 1).await;
    }
}
