//! Work that the proxy cannot see end, in real time.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use hyper::body::Frame;
use tokio::time::sleep;

use super::peer::{Http2, Listener, OK, Peer, holds, piped, whole};
use crate::harness::{Dependency, Tidegate, full, get};

#[tokio::test]
async fn a_stream_is_kept_open_until_its_first_token_and_then_closed() {
    // Its first token comes when the test says, and it stops at its first write that fails.
    let dependency = Dependency::with(|_, call| async move {
        let (frames, body) = piped();
        tokio::spawn(async move {
            call.hold().await;
            while frames.send(Frame::data(Bytes::from("token"))).await.is_ok() {
                sleep(Duration::from_millis(20)).await;
            }
        });
        Response::new(body)
    })
    .await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 4").await;
    let mut first = join_all((0..4).map(|_| Peer::post(address, "/", 0))).await;
    join_all(first.iter_mut().map(Peer::head)).await;
    drop(first);
    let mut second = join_all((0..4).map(|_| Peer::post(address, "/", 0))).await;
    proxy.until("default", |gate| gate["abandoned"] == 4).await;
    // Longer than any linger, which is all that could free a slot too soon.
    sleep(Duration::from_secs(6)).await;
    dependency.release(4);
    assert_eq!(join_all(second.iter_mut().map(Peer::status)).await, [200; 4]);
    assert_eq!(dependency.seen().peak, 4);
}

#[tokio::test]
async fn a_connection_that_is_lost_in_mid_call_does_not_free_its_slot() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1 --policy shed").await;
    let mut caller = Peer::post(address, "/", 0).await;
    let server = upstream.called().await;
    // A close within a second is taken for a refusal.
    sleep(Duration::from_millis(1100)).await;
    drop(server);
    assert_eq!(caller.status().await, 502);
    holds(&proxy, 1, 0).await;
    assert_eq!(get(address, "/").await.header("tidegate-reason"), "full");
}

#[tokio::test]
#[ignore = "takes a minute; run scripts/test"]
async fn a_gate_shut_by_hung_calls_serves_again_after_a_minute() {
    let over_http_1 = async {
        let upstream = Listener::bind().await;
        let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 4").await;
        for _ in 0..10 {
            let reply = tokio::spawn(get(address, "/"));
            upstream.called().await.write(OK.replace("OK", "OK\r\nConnection: close")).await;
            assert_eq!(reply.await.unwrap().status, 200);
        }
        let began = Instant::now();
        let callers = join_all((0..4).map(|_| Peer::get(address, "/"))).await;
        let mut hung = join_all((0..4).map(|_| upstream.called())).await;
        drop(callers);
        sleep(Duration::from_secs(30)).await;
        join_all(hung.iter_mut().map(Peer::rest)).await;
        holds(&proxy, 0, 0).await;
        began.elapsed()
    };
    let over_grpc = async {
        let dependency = Dependency::start().await;
        let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 4").await;
        let (mut connection, began) = (Http2::connect(address).await, Instant::now());
        let mut call = |path| {
            let request = Request::post(format!("http://localhost{path}"));
            connection
                .send(request.header("content-type", "application/grpc").body(full("")).unwrap())
        };
        let streams = ["/hold"; 4].map(&mut call);
        dependency.until(|seen| seen.running == 4).await;
        drop(streams);
        sleep(Duration::from_secs(30)).await;
        holds(&proxy, 0, 0).await;
        assert_eq!(whole(call("/")).await.body, "ok");
        began.elapsed()
    };
    let shut_for = tokio::join!(over_http_1, over_grpc);
    println!("shut for {shut_for:?}");
    assert!(shut_for.0.min(shut_for.1) >= Duration::from_secs(60), "{shut_for:?}");
}
