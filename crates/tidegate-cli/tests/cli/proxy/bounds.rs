//! Slow callers, and many of them.

use std::time::Duration;

use futures_util::future::join_all;
use http::Response;
use hyper::body::Frame;
use tokio::{io::AsyncWriteExt, time::sleep};

use super::peer::{Http2, Peer, holds, pattern, piped, whole};
use crate::harness::{Dependency, Tidegate, full, get, soon};

/// Answers `/flood` without end, `/hold` once released, and the rest when their bodies have come.
async fn flooding() -> Dependency {
    Dependency::with(|request, call| async move {
        match request.uri().path() {
            "/hold" => call.hold().await,
            "/flood" => {
                let (frames, body) = piped();
                let piece = pattern(1 << 16);
                tokio::spawn(async move {
                    while frames.send(Frame::data(piece.clone())).await.is_ok() {}
                    drop(call);
                });
                return Response::new(body);
            }
            _ => drop(http_body_util::BodyExt::collect(request.into_body()).await),
        }
        Response::new(full("ok"))
    })
    .await
}

#[tokio::test]
async fn a_head_that_is_too_large_is_a_431() {
    let dependency = Dependency::start().await;
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    for (size, status) in [(60_000, 200), (70_000, 431), (4 << 20, 431)] {
        let head =
            format!("GET / HTTP/1.1\r\nHost: localhost\r\nCookie: {}\r\n\r\n", "x".repeat(size));
        assert_eq!(Peer::call(address, &head).await.status().await, status);
    }
}

#[tokio::test]
async fn a_head_that_trickles_or_never_starts_is_cut_off() {
    let dependency = Dependency::start().await;
    let flags = "--limit 1 --header-timeout 1s --idle-timeout 1h";
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let mut kept = Peer::get(address, "/").await;
    kept.until("\r\n\r\nok").await;
    assert_eq!(Peer::call(address, "").await.rest().await, "");

    // Between calls it is the idle timeout that counts, and then the clock starts anew.
    kept.write("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
    kept.until("\r\n\r\nok").await;
    kept.write("GET / HTTP/1.1\r\nX-Slow: ").await;
    soon("the trickle to be cut", async {
        while kept.stream.write_all(b"x").await.is_ok() {
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn idle_connections_are_closed_and_calls_that_wait_or_run_are_not() {
    let dependency = Dependency::start().await;
    let flags = "--limit 1 --exempt /free --idle-timeout 1s --stall-timeout 1s";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let mut http2 = Http2::connect(address).await;
    let (mut running, waiting) = (Peer::get(address, "/hold").await, http2.get("/hold"));
    holds(&proxy, 1, 1).await;
    for _ in 0..2 {
        assert!(Peer::get(address, "/free").await.rest().await.ends_with("ok"));
    }
    dependency.release_all();
    assert_eq!((running.status().await, whole(waiting).await.status), (200, 200));
    soon("the HTTP/2 connection to close", async {
        while !http2.0.is_closed() {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_caller_that_stops_reading_or_sending_loses_its_slot() {
    let dependency = flooding().await;
    let (proxy, address) =
        Tidegate::proxy(&dependency.url(), "--limit 5 --stall-timeout 500ms").await;
    let mut http2 = Http2::connect(address).await;
    let (_unsent, body) = piped();
    let upload = http::Request::post("http://localhost/").body(body).unwrap();
    let _stalled = (
        Peer::get(address, "/flood").await,
        Peer::post(address, "/", 100).await,
        http2.get("/flood").await,
        http2.0.send_request(upload),
    );
    let neighbour = http2.get("/hold");
    proxy.until("default", |gate| gate["admitted"] == 5 && gate["in_flight"] == 1).await;
    dependency.until(|seen| seen.running == 1).await;
    dependency.release_all();
    assert_eq!(whole(neighbour).await.text(), "ok");
}

#[tokio::test]
async fn at_max_connections_newcomers_wait_and_idle_ones_make_room() {
    let dependency = Dependency::start().await;
    let flags = "--limit 9 --max-connections 3 --idle-timeout 1h";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let mut callers = Vec::new();
    for _ in 0..5 {
        callers.push(Peer::get(address, "/hold").await);
    }
    proxy.logged("at max_connections").await;
    dependency.until(|seen| seen.running == 3).await;
    dependency.release_all();
    assert_eq!(join_all(callers.iter_mut().map(Peer::status)).await, [200; 5]);
    assert_eq!(dependency.seen().peak, 3);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn running_out_of_descriptors_neither_ends_nor_spins_the_process() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --threads 2").await;
    let few = Rlimit { current: Some(48), maximum: Some(48) };
    prlimit(Pid::from_raw(proxy.pid() as i32), Resource::Nofile, few).unwrap();
    let ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", proxy.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let crowd = join_all((0..100).map(|_| Peer::call(address, ""))).await;
    proxy.logged("cannot accept a connection").await;
    let before = ticks();
    proxy.logged_times("cannot accept a connection", 2).await;
    assert!(ticks() - before < 10, "it spun for a tenth of that second");
    drop(crowd);
    soon("it to recover", async { while get(address, "/").await.status != 200 {} }).await;
}
