//! A shortage of file descriptors. The limit is the whole process's, so this test has its own.
#![cfg(unix)]

#[path = "store/server.rs"]
mod server;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use server::{Server, prime, until};
use tidegate::Gate;
use tidegate_redis::{State, Store};

/// Runs `meanwhile` while no descriptor can be opened.
async fn without_descriptors<T>(meanwhile: impl AsyncFnOnce() -> T) -> T {
    let usual = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();
    let outcome = meanwhile().await;
    setrlimit(Resource::Nofile, usual).unwrap();
    outcome
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_gate_recovers_from_a_shortage_at_its_start_and_from_one_when_it_reconnects() {
    let server = Server::start().await;
    prime(&server.url(), "test").await;
    let (store, gate) = (Store::new(&server.url()).unwrap(), Gate::builder("test").limit(2));
    let gate = gate.build().unwrap();
    let replica = without_descriptors(async || {
        let replica = store.share(&gate).unwrap();
        let brief = std::time::Duration::from_millis(300);
        assert!(gate.request().max_wait(brief).acquire().await.is_err());
        replica
    })
    .await;
    drop(gate.acquire().await.unwrap());

    let mut admin = server.connect().unwrap();
    without_descriptors(async || {
        redis::cmd("CLIENT").arg(&["KILL", "TYPE", "pubsub"]).exec(&mut admin).unwrap();
        until("it cannot connect", || replica.status().state == State::Unreachable).await;
    })
    .await;
    until("it has connected", || replica.status().state == State::Connected).await;
    drop(gate.request().weight(2).acquire().await.unwrap());
}
