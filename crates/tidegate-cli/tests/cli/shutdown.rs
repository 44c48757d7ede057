//! SIGTERM.

use tokio::io::AsyncReadExt;

use crate::harness::{Dependency, Signal, Tidegate, get, open, soon};

#[tokio::test]
async fn a_short_call_finishes_waiters_are_answered_and_a_stream_is_cut_at_the_grace() {
    let dependency = Dependency::start().await;
    let (mut proxy, address) =
        Tidegate::proxy(&dependency.url(), "--limit 2 --shutdown-grace 3s").await;
    let (short, mut stream) = (tokio::spawn(get(address, "/hold")), open(address, "/stream").await);
    dependency.until(|seen| seen.running == 2).await;
    let waiters: Vec<_> = (0..5).map(|_| tokio::spawn(get(address, "/"))).collect();
    proxy.until("default", |gate| gate["queued"] == 5).await;

    let signalled = std::time::Instant::now();
    proxy.signal(Signal::TERM);
    for waiter in waiters {
        let reply = waiter.await.unwrap();
        assert_eq!((reply.status, reply.header("tidegate-reason")), (503, "closed"));
    }
    dependency.release_all();
    assert_eq!(short.await.unwrap().text(), "ok");

    let mut events = Vec::new();
    drop(soon("the stream to be cut", stream.read_to_end(&mut events)).await);
    assert!(signalled.elapsed().as_secs() >= 3);
    assert!(!events.ends_with(b"0\r\n\r\n"), "a cut stream must not look whole");
    assert_eq!(proxy.exit().await, Some(0));
    proxy.logged("the grace is over").await;
    assert_eq!(dependency.seen().paths.len(), 2);
}

#[tokio::test]
async fn it_is_alive_but_not_ready_until_an_abandoned_call_ends() {
    let dependency = Dependency::start().await;
    let (mut proxy, address) =
        Tidegate::proxy(&dependency.url(), "--limit 1 --shutdown-grace 1h").await;
    let caller = open(address, "/hold").await;
    dependency.until(|seen| seen.running == 1).await;
    drop(caller);
    proxy.until("default", |gate| gate["abandoned"] == 1).await;

    proxy.signal(Signal::TERM);
    proxy.logged("stopping").await;
    let admin = proxy.address("admin").await;
    assert_eq!(get(admin, "/readyz").await.status, 503);
    assert_eq!(get(admin, "/healthz").await.status, 200);
    dependency.release_all();
    assert_eq!(proxy.exit().await, Some(0));
}

#[tokio::test]
async fn a_second_signal_ends_the_grace() {
    let dependency = Dependency::start().await;
    let (mut proxy, address) =
        Tidegate::proxy(&dependency.url(), "--limit 1 --shutdown-grace 1h").await;
    let _caller = open(address, "/hold").await;
    dependency.until(|seen| seen.running == 1).await;
    proxy.signal(Signal::INT);
    proxy.logged("stopping").await;
    proxy.signal(Signal::INT);
    assert_eq!(proxy.exit().await, Some(0));
}
