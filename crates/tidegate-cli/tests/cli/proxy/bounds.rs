//! Slow callers, and many of them.

use std::time::Duration;

use futures_util::future::join_all;
use http_body_util::BodyExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{interval, sleep},
};

use super::peer::{Http2, Peer, flooding, holds, piped, whole};
use crate::harness::{
    ConfigFile, Dependency, Tidegate, command_under, get, raise_file_limit, soon,
};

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
async fn a_caller_that_reads_slowly_but_steadily_keeps_its_answer() {
    // Like 10 KiB/s against the default of 60 s, and for more than two timeouts.
    const PIECE: usize = 16 << 10;
    let (pause, pieces) = (Duration::from_millis(100), 90);
    let dependency = flooding().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 2 --stall-timeout 4s").await;
    let http1 = async {
        let (mut caller, mut pace) = (Peer::get(address, "/flood").await, interval(pause));
        for _ in 0..pieces {
            pace.tick().await;
            caller.stream.read_exact(&mut [0; PIECE]).await.unwrap();
        }
        caller
    };
    let http2 = async {
        let stream = hyper_util::rt::TokioIo::new(Peer::call(address, "").await.stream);
        let mut client =
            hyper::client::conn::http2::Builder::new(hyper_util::rt::TokioExecutor::new());
        let (sender, connection) =
            client.initial_stream_window_size(65_535).handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let (mut body, mut pace) = (Http2(sender).get("/flood").await.into_body(), interval(pause));
        let mut read = 0;
        for piece in 1..=pieces {
            pace.tick().await;
            while read < piece * PIECE {
                read += body.frame().await.unwrap().unwrap().into_data().unwrap().len();
            }
        }
        body
    };
    let _still_open = tokio::join!(http1, http2);
    let gate = proxy.gate("default").await;
    assert_eq!([&gate["in_flight"], &gate["abandoned"]], [2, 0]);
}

#[tokio::test]
async fn a_body_that_trickles_loses_its_slot_and_one_that_is_only_slow_does_not() {
    let upload = async |flags: &str, piece: usize| {
        let dependency = flooding().await;
        let flags = format!("--limit 1 --stall-timeout 4s {flags}");
        let (proxy, address) = Tidegate::proxy(&dependency.url(), &flags).await;
        let (mut caller, mut pace) =
            (Peer::post(address, "/", 70 * piece).await, interval(Duration::from_millis(100)));
        for _ in 0..70 {
            pace.tick().await;
            let _ = caller.stream.write_all(&vec![b'x'; piece]).await;
        }
        holds(&proxy, 0, 0).await;
        caller.status().await
    };
    let statuses = tokio::join!(
        upload("", 1),
        upload("", 50),
        upload("--min-upload-rate 0", 1),
        upload("--min-upload-rate 8KiB/s", 50)
    );
    assert_eq!(statuses, (400, 200, 200, 400));
}

#[tokio::test]
async fn at_max_connections_heads_that_never_end_make_room() {
    let dependency = Dependency::start().await;
    let flags = "--limit 1 --max-connections 3 --header-timeout 1h";
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let _unfinished = join_all((0..3).map(|_| Peer::call(address, "GET / HT"))).await;
    assert_eq!(get(address, "/").await.status, 200);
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

#[tokio::test]
async fn waiters_are_refused_before_they_use_up_the_descriptors_of_other_routes() {
    raise_file_limit();
    let dependency = Dependency::start().await;
    let file = ConfigFile::new(
        "gates.default = { limit = 1, max_wait = '1h' }
        gates.other = { limit = 1, max_wait = '1h' }
        routes = [
            { upstream = 'URL', gate = 'default' },
            { upstream = 'URL', gate = 'other', path = '/other' },
            { upstream = 'URL', gate = false, path = '/free' },
        ]"
        .replace("URL", &dependency.url()),
    );
    let args = ["proxy", "--config", "tidegate.toml", "--listen", "0", "--admin", "0"];
    let mut command = command_under("-n 1024", &args);
    command.current_dir(file.command(&[]).as_std().get_current_dir().unwrap());
    let proxy = Tidegate::spawn(&mut command);
    let address = proxy.address("proxy").await;

    let mut crowd = join_all((0..600).map(|_| Peer::get(address, "/hold"))).await;
    assert_eq!(get(address, "/free").await.status, 200);
    assert_eq!(get(address, "/other").await.status, 200);
    let mut others = join_all((0..21).map(|_| Peer::get(address, "/other/hold"))).await;
    proxy.until("other", |gate| gate["queued"] == 20).await;

    dependency.release_all();
    assert_eq!(join_all(others.iter_mut().map(Peer::status)).await, [200; 21]);
    let heads = join_all(crowd.iter_mut().map(Peer::head)).await;
    let count = |text| heads.iter().filter(|head| head.contains(text)).count();
    let (served, refused) = (count("200 OK"), count("tidegate-reason: queue_full"));
    assert!(served + refused == 600 && served > 300, "{served} served, {refused} refused");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn running_out_of_descriptors_neither_ends_nor_spins_the_process() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    raise_file_limit();
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --threads 2").await;
    let few = Rlimit { current: Some(48), maximum: Some(48) };
    prlimit(Pid::from_raw(proxy.pid() as i32), Resource::Nofile, few).unwrap();
    let ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", proxy.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let crowd = join_all((0..400).map(|_| Peer::call(address, ""))).await;
    proxy.logged("cannot accept a connection").await;
    let before = ticks();
    proxy.logged_times("cannot accept a connection", 2).await;
    assert!(ticks() - before < 10, "it spun for a tenth of that second");
    drop(crowd);
    soon("it to recover", async { while get(address, "/").await.status != 200 {} }).await;
}
