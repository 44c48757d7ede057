//! A proxy with no store, and the one that takes its address while it drains.

use std::{net::SocketAddr, time::Duration};

use tokio::net::TcpStream;

use super::{
    Machine,
    failures::{all_succeed, calls},
};
use crate::harness::{Dependency, Signal, Tidegate, get, open, soon};

async fn stop_listening(old: &Tidegate, address: SocketAddr) {
    old.signal(Signal::TERM);
    soon("the listener to close", async {
        while TcpStream::connect(address).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_new_proxy_serves_at_once_and_counts_the_old_ones_calls() {
    let (machine, dependency) = (Machine::new(), Dependency::start().await);
    let (mut old, address) = machine.proxy(&dependency, "--limit 4 --listen 0 --admin 0").await;
    let admin = old.address("admin").await;
    let mut sent = calls(address, "/hold", 3);
    dependency.until(|seen| seen.running == 3).await;
    stop_listening(&old, address).await;

    let flags = format!("--limit 4 --listen {address} --admin {admin}");
    let (new, _) = machine.proxy(&dependency, &flags).await;
    assert_eq!(get(address, "/").await.status, 200);
    all_succeed(calls(address, "/sleep?10", 8)).await;
    sent.extend(calls(address, "/hold", 6));
    dependency.until(|seen| seen.running == 4).await;

    // The old one's slots pass over as its calls end, and then its admin address.
    dependency.release(3);
    assert_eq!(old.exit().await, Some(0));
    new.until("default", |gate| gate["in_flight"] == 4 && gate["withheld"] == 0).await;
    dependency.release_all();
    all_succeed(sent).await;
    assert_eq!(dependency.seen().peak, 4);
}

#[tokio::test]
async fn calls_that_the_grace_cut_still_count_under_another_name() {
    let (machine, dependency) = (Machine::new(), Dependency::start().await);
    let (mut old, address) =
        machine.proxy(&dependency, "--limit 2 --listen 0 --shutdown-grace 10ms").await;
    let _caller = open(address, "/hold").await;
    dependency.until(|seen| seen.running == 1).await;
    old.signal(Signal::TERM);
    old.exit().await;

    let _new =
        machine.proxy(&dependency, &format!("--limit 2 --listen {address} --name new")).await;
    all_succeed(calls(address, "/sleep?10", 8)).await;
    assert_eq!(dependency.seen().peak, 2);
}
