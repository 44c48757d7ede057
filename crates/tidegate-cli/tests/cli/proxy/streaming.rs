//! Bodies pass as they come.

use std::time::Duration;

use http::{Request, Response};
use tokio::{io::AsyncReadExt, time::sleep};

use super::peer::{Listener, OK, OK_AND_CLOSE, Peer, echo, holds, pattern};
use crate::harness::{Dependency, Tidegate, full, get, send, soon};

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent_and_the_permit_lasts_to_the_end() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 2").await;
    let stream = async |coding: &str, event: &[u8; 20]| {
        let mut caller = Peer::get(address, "/").await;
        let mut server = upstream.called().await;
        let fields = "Content-Type: text/event-stream\r\nTransfer-Encoding: chunked";
        server
            .write(format!("HTTP/1.1 200 OK\r\n{fields}\r\nContent-Encoding: {coding}\r\n\r\n"))
            .await;
        assert!(caller.head().await.contains(&format!("content-encoding: {coding}")));
        (caller, server, [b"14\r\n", &event[..], b"\r\n"].concat())
    };
    let mut streams = [
        stream("identity", b"data: 0123456789ab\n\n").await,
        stream("gzip", b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x4a\x49\x2c\x49\x04\0\0\0\xff\xff").await,
    ];
    sleep(Duration::from_secs(2)).await;
    for _ in 0..3 {
        for (caller, server, chunk) in &mut streams {
            server.write(&chunk).await;
            let mut arrived = [0; 26];
            let read = caller.stream.read_exact(&mut arrived);
            soon("an event", read).await.unwrap();
            assert_eq!(arrived, chunk[..]);
        }
        sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(proxy.gate("default").await["in_flight"], 2);
    for (caller, server, _) in &mut streams {
        server.write("0\r\n\r\n").await;
        assert_eq!(caller.head().await, "0\r\n\r\n");
    }
    holds(&proxy, 0, 0).await;
}

#[tokio::test]
async fn a_large_body_flows_both_ways_at_once() {
    let dependency = echo().await;
    for version in ["1.1", "2"] {
        let flags = format!("--limit 1 --upstream-http {version}");
        let (_proxy, address) = Tidegate::proxy(&dependency.url(), &flags).await;
        let body = pattern(24 << 20);
        let reply = send(address, Request::post("/").body(body.clone()).unwrap()).await;
        assert!(reply.body == body, "the body changed over HTTP/{version}");
    }
}

#[tokio::test]
async fn an_upload_goes_on_while_its_caller_reads_none_of_the_answer() {
    const SIZE: usize = 32 << 20;
    let upstream = Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let mut caller = Peer::post(address, "/", SIZE).await;
    let mut server = upstream.called().await;
    server.write(format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n")).await;
    let (mut reading, mut writing) = server.stream.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut &vec![0; SIZE][..], &mut writing).await });
    tokio::spawn(async move { tokio::io::copy(&mut reading, &mut tokio::io::sink()).await });
    caller.write(vec![0; SIZE]).await;
    assert_eq!(caller.status().await, 200);
}

#[tokio::test]
async fn an_answer_that_comes_before_the_upload_is_read_reaches_the_caller() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    for _ in 0..5 {
        let mut caller = Peer::post(address, "/", 16 << 20).await;
        let refuse = async {
            upstream.called().await.write(OK.replace("200 OK", "413 Too Large")).await;
        };
        tokio::join!(caller.write(vec![0; 16 << 20]), refuse);
        assert_eq!(caller.status().await, 413);
    }
    holds(&proxy, 0, 0).await;
}

#[tokio::test]
async fn many_small_answers_reach_a_caller_that_reads_them_late() {
    // Together they are more than the socket holds, so some are written in pieces.
    const CALLS: usize = 600;
    let text = |number: usize| format!("{number:.>16000}!");
    let dependency = Dependency::with(move |request, _| async move {
        Response::new(full(text(request.uri().query().unwrap().parse().unwrap())))
    })
    .await;
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    let calls =
        (0..CALLS).map(|number| format!("GET /?{number} HTTP/1.1\r\nHost: localhost\r\n\r\n"));
    let mut caller = Peer::call(address, &calls.collect::<String>()).await;
    let mut served = 0;
    while served == 0 || served != dependency.seen().paths.len() {
        served = dependency.seen().paths.len();
        sleep(Duration::from_millis(100)).await;
    }
    for number in 0..CALLS {
        assert_eq!(caller.status().await, 200);
        assert!(caller.until("!").await == text(number), "answer {number} changed");
    }
}

#[tokio::test]
async fn a_connection_serves_on_after_large_uploads() {
    let upstream = Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let post = format!(
        "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100001\r\n\r\n{}!",
        ".".repeat(100_000)
    );
    // Each comes with the start of the next, which must outlive the buffer that it was read into.
    let (start, rest) = post.split_at(3);
    let mut caller = Peer::call(address, &format!("{post}{start}")).await;
    for _ in 0..3 {
        let mut server = upstream.accept().await;
        assert!(server.until("!").await.starts_with("POST / HTTP/1.1"));
        server.write(OK_AND_CLOSE).await;
        caller.until("\r\n\r\nok").await;
        caller.write(format!("{rest}{start}")).await;
    }
}

#[tokio::test]
async fn a_conversation_that_its_caller_breaks_off_gives_the_upstream_time_to_stop() {
    for (version, leaves) in [("1.1", true), ("1.1", false), ("2", true), ("2", false)] {
        let dependency = echo().await;
        let flags = format!("--limit 1 --upstream-http {version}");
        let (proxy, address) = Tidegate::proxy(&dependency.url(), &flags).await;
        let head = "POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n";
        let mut caller = Peer::call(address, &format!("{head}5\r\nhello\r\n")).await;
        caller.until("hello").await;
        if leaves {
            caller.reset();
        } else {
            caller.write("not a chunk\r\n").await;
            caller.rest().await;
        }
        let gate = holds(&proxy, 0, 0).await;
        assert_eq!([&gate["abandoned"], &gate["released_unseen"]], [1, 1], "{version} {leaves}");
        assert!(gate["hold_time"]["max_ms"].as_f64().unwrap() >= 250.0, "{gate}");
    }
}

#[tokio::test]
async fn an_answer_that_breaks_off_is_logged_and_does_not_look_whole_even_in_http_1_0() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let mut caller = Peer::call(address, "GET / HTTP/1.0\r\n\r\n").await;
    let mut server = upstream.called().await;
    server.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n").await;
    caller.until("part").await;
    drop(server);
    let read = soon("the end", caller.stream.read_u8()).await;
    assert_eq!(read.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    proxy.logged("answer was cut short").await;
    let metrics = get(proxy.address("admin").await, "/metrics").await;
    assert!(metrics.text().contains("upstream_errors_total{cause=\"connection_terminated\"} 1"));
}

#[tokio::test]
async fn an_answer_that_breaks_off_at_once_still_arrives_as_far_as_it_came() {
    let upstream = Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let mut caller = Peer::get(address, "/").await;
    let broken = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\nno chunk\r\n";
    upstream.called().await.write(broken).await;
    assert_eq!(caller.status().await, 200);
    assert_eq!(caller.rest().await, "4\r\npart\r\n");
}

#[tokio::test]
async fn a_redirect_to_https_which_would_loop_is_explained_in_the_log() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let _caller = Peer::get(address, "/x").await;
    let secure = upstream.url().replace("http:", "https:");
    let moved = OK.replace("200 OK", &format!("301 Moved\r\nLocation: {secure}/x"));
    upstream.called().await.write(moved).await;
    proxy.logged("start its URL with https://").await;
}
