//! Callers that would have the proxy hold more than it may.

use std::{collections::VecDeque, net::SocketAddr};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    future::{join_all, select_all},
    stream,
};
use http::{Request, Response};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::peer::{Http2, Peer, flooding, whole};
use crate::harness::{
    Dependency, Tidegate, command_under, full, get, raise_file_limit, send, soon,
};

/// The proxy on its default bounds, in a process that may have 1 GiB of data.
async fn capped(dependency: &Dependency, flags: &str) -> (Tidegate, SocketAddr) {
    let args =
        format!("proxy --upstream {} --listen 0 --admin 0 --threads 2 {flags}", dependency.url());
    let proxy =
        Tidegate::spawn(&mut command_under("-d 1048576", &args.split(' ').collect::<Vec<_>>()));
    let address = proxy.address("proxy").await;
    (proxy, address)
}

async fn metric(proxy: &Tidegate, name: &str) -> u64 {
    let page = get(proxy.address("admin").await, "/metrics").await;
    let value =
        page.text().lines().find_map(|line| line.strip_prefix(&format!("tidegate_{name} ")));
    value.unwrap().parse().unwrap()
}

async fn until_metric(proxy: &Tidegate, name: &str, wanted: impl Fn(u64) -> bool) {
    soon(name, async {
        while !wanted(metric(proxy, name).await) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// Checks the most memory that the process has had, and that it holds none for callers any more.
async fn assert_it_stayed_small(proxy: &Tidegate) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    let peak = peak.parse::<u64>().unwrap() >> 10;
    eprintln!("peak: {peak} MiB");
    assert!(peak < 700, "{peak} MiB");
    until_metric(proxy, "buffered_bytes", |bytes| bytes == 0).await;
}

/// An MCP call with an argument of this size.
fn tool_call(size: usize) -> Bytes {
    let text = "x".repeat(size);
    let params = format!(r#"{{"name":"echo","arguments":{{"text":"{text}"}}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#).into()
}

async fn mcp_server() -> Dependency {
    Dependency::with(|request, _call| async move {
        drop(http_body_util::BodyExt::collect(request.into_body()).await);
        let result = full(r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#);
        Response::builder().header("content-type", "application/json").body(result).unwrap()
    })
    .await
}

/// A small call and a larger one, in each version of HTTP.
async fn assert_others_are_served(address: SocketAddr) {
    for size in [10, 100 << 10] {
        let request =
            || Request::post("http://localhost/").header("content-type", "application/json");
        let http1 = send(address, request().body(tool_call(size)).unwrap()).await;
        let request = request().body(full(tool_call(size))).unwrap();
        let http2 = whole(Http2::connect(address).await.send(request)).await;
        for reply in [http1, http2] {
            assert!(reply.text().contains(r#""content":[]"#), "{size}: {}", reply.text());
        }
    }
}

/// Opens 2,000 streams on one connection, and sends the start of a body on each. Returns when the
/// proxy has read it all, with the number that it refused, and what keeps the rest open.
async fn unfinished_bodies(address: SocketAddr, start: Bytes) -> (usize, impl Sized) {
    let stream = Peer::call(address, "").await.stream;
    let handshake =
        h2::client::Builder::new().max_local_error_reset_streams(None).handshake(stream);
    let (mut sender, connection) = handshake.await.unwrap();
    let connection = tokio::spawn(connection);
    let mut open = Vec::new();
    for _ in 0..2000 {
        sender = sender.ready().await.unwrap();
        let request = Request::post("http://localhost/").header("content-type", "application/json");
        let (answer, mut body) = sender.send_request(request.body(()).unwrap(), false).unwrap();
        body.send_data(start.clone(), false).unwrap();
        open.push((answer, body));
    }
    for (_, body) in &mut open {
        // There is room for one more byte once the others have been written.
        body.reserve_capacity(128 << 10);
        std::future::poll_fn(|cx| body.poll_capacity(cx)).await;
        body.reserve_capacity(0);
    }
    let mut refused = 0;
    for (answer, _) in &mut open {
        if let Some(answer) =
            futures_util::FutureExt::now_or_never(tokio::task::coop::unconstrained(answer))
        {
            let answer = answer.unwrap();
            assert_eq!(
                (answer.status().as_u16(), &answer.headers()["retry-after"]),
                (503, &1.into())
            );
            refused += 1;
        }
    }
    assert!(!connection.is_finished());
    (refused, (open, sender))
}

#[tokio::test]
#[ignore = "opens 120,000 streams; run scripts/test"]
async fn unfinished_mcp_bodies_from_sixty_connections_are_refused_while_others_are_served() {
    let dependency = mcp_server().await;
    let (proxy, address) =
        capped(&dependency, "--limit 4 --protocol mcp --stall-timeout 10min").await;
    let start = tool_call(1 << 20).slice(..48 << 10);
    let flood =
        stream::iter(0..60).map(|_| soon("bodies", unfinished_bodies(address, start.clone())));
    let flood: Vec<_> = flood.buffer_unordered(6).collect().await;
    assert!(flood.iter().any(|(refused, _)| *refused > 0));
    until_metric(&proxy, "memory_refusals_total", |calls| calls > 110_000).await;
    assert!(metric(&proxy, "buffered_bytes").await > 200 << 20);
    assert_others_are_served(address).await;
    drop(flood);
    assert_it_stayed_small(&proxy).await;
}

#[tokio::test]
#[ignore = "opens 90,000 connections; run scripts/test"]
async fn ninety_thousand_unfinished_heads_are_refused_while_others_are_served() {
    let dependency = mcp_server().await;
    let (proxy, address) =
        capped(&dependency, "--limit 4 --protocol mcp --header-timeout 10min").await;
    let head = format!("GET / HTTP/1.1\r\nHost: localhost\r\nCookie: {}", "x".repeat(60_000));
    let begin = async || {
        let mut stream = TcpStream::connect(address).await.unwrap();
        // A reset leaves no port waiting.
        stream.set_zero_linger().unwrap();
        stream.write_all(head.as_bytes()).await.unwrap();
        stream
    };
    // As many stay open as the proxy takes, or as this process may have beside the other tests'.
    let most_open = (raise_file_limit() / 2 - 500).min(9_500) as usize;
    let mut open = VecDeque::new();
    for _ in 0..10 {
        for _ in 0..90 {
            open.extend(join_all((0..100).map(|_| begin())).await);
            open.drain(..open.len().saturating_sub(most_open));
            // Otherwise the heads would wait in the system's buffers, and not in the proxy's.
            assert_eq!(Peer::call(address, "bad\r\n\r\n").await.status().await, 400);
        }
        assert_others_are_served(address).await;
    }
    assert!(metric(&proxy, "memory_refusals_total").await > 10_000);
    drop(open);
    assert_it_stayed_small(&proxy).await;
}

#[tokio::test]
async fn a_head_or_a_body_that_finds_no_memory_gets_a_503_that_names_the_bound() {
    let dependency = mcp_server().await;
    let flags = "--limit 4 --protocol mcp --max-buffered-bytes 2MiB --header-timeout 1h";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let head = format!("GET / HTTP/1.1\r\nHost: localhost\r\nCookie: {}", "x".repeat(60_000));
    let mut callers = join_all((0..40).map(|_| Peer::call(address, &head))).await;
    let answers = callers.iter_mut().map(|caller| Box::pin(caller.rest()));
    let answer = select_all(answers).await.0;
    assert!(
        answer.starts_with("HTTP/1.1 503") && answer.contains("max_buffered_bytes"),
        "{answer}"
    );
    assert_others_are_served(address).await;

    let large = send(address, Request::post("/").body(tool_call(4 << 20)).unwrap()).await;
    assert_eq!((large.status, large.header("retry-after")), (503, "1"));
    assert!(large.text().contains("max_buffered_bytes"));
    drop(callers);
    until_metric(&proxy, "buffered_bytes", |bytes| bytes == 0).await;
}

#[tokio::test]
async fn http_2_heads_count_whether_they_are_unfinished_or_waiting() {
    let dependency = Dependency::start().await;
    let flags = "--limit 1 --exempt /free --max-buffered-bytes 2MiB --idle-timeout 1h";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    // The preface, empty settings, and `:method: GET` in a HEADERS frame that promises more.
    let start = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x01\x01\0\0\0\0\x01";
    let mut callers = join_all((0..20).map(|_| Peer::call(address, start))).await;
    join_all(callers.iter_mut().map(|caller| caller.write([0x82]))).await;
    select_all(callers.iter_mut().map(|it| Box::pin(it.rest()))).await;
    assert_eq!(whole(Http2::connect(address).await.get("/free")).await.status, 200);
    drop(callers);
    until_metric(&proxy, "buffered_bytes", |bytes| bytes == 0).await;

    let mut http2 = Http2::connect(address).await;
    let large = || Request::get("http://localhost/hold").header("cookie", "x".repeat(40_000));
    let calls = (0..60).map(|_| Box::pin(whole(http2.send(large().body(full("")).unwrap()))));
    let (refused, _, _waiting) = select_all(calls).await;
    assert!(refused.text().contains("max_buffered_bytes"), "{}", refused.text());
    assert_eq!(whole(Http2::connect(address).await.get("/free")).await.status, 200);
}

#[tokio::test]
async fn a_streamed_body_may_be_larger_than_the_bound() {
    let dependency = flooding().await;
    let (proxy, address) =
        Tidegate::proxy(&dependency.url(), "--limit 4 --max-buffered-bytes 1MiB").await;
    let body = Bytes::from(vec![0; 8 << 20]);
    let http1 = (0..3).map(|_| send(address, Request::post("/").body(body.clone()).unwrap()));
    assert!(join_all(http1).await.iter().all(|reply| reply.status == 200));
    until_metric(&proxy, "buffered_bytes", |bytes| bytes == 0).await;
    assert_eq!(whole(Http2::connect(address).await.post("/", full(body))).await.status, 200);
}

#[tokio::test]
async fn unread_answers_are_cut_off_at_the_bound_unless_a_gate_admitted_them() {
    for version in [1, 2] {
        let dependency = flooding().await;
        let flags = "--limit 6 --exempt /free --max-buffered-bytes 4MiB --stall-timeout 1h";
        let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
        let (mut peers, mut streams) = (Vec::new(), Vec::new());
        for path in ["/flood", "/free/flood"] {
            for _ in 0..6 {
                match version {
                    1 => peers.push(Peer::get(address, path).await),
                    // A connection that has used up the bound would have its next call refused.
                    _ => streams.push(Http2::connect(address).await.get(path).await),
                }
            }
            until_metric(&proxy, "buffered_bytes", |bytes| bytes > 7 << 20).await;
        }
        until_metric(&proxy, "memory_refusals_total", |calls| calls == 6).await;
        dependency.until(|seen| seen.running == 6).await;
        assert_eq!(proxy.gate("default").await["abandoned"], 0);
    }
}
