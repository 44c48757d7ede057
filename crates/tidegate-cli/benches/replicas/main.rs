//! How full and how fair one limit stays across real proxies, measured at the dependency.

#[path = "../../tests/cli/replicas/fleet.rs"]
mod fleet;
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/cli/harness/mod.rs"]
mod harness;
#[path = "../../../tidegate-redis/tests/store/server.rs"]
mod server;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use fleet::{Fleet, Replica};
use harness::{Dependency, Signal, full, get, open};
use server::{Server, prime};
use tokio::time::sleep;

const CALL_MS: u64 = 20;
const WINDOW: Duration = Duration::from_secs(5);

async fn primed() -> Server {
    let server = Server::start().await;
    prime(&server.url(), "test").await;
    server
}

/// A backlog of 20 ms calls on every replica.
async fn backlog(replicas: usize, slots: usize) {
    let (server, spans) = (primed().await, Arc::new(Mutex::new(Vec::new())));
    let recorded = spans.clone();
    let dependency = Dependency::with(move |_, call| {
        let (spans, began) = (recorded.clone(), Instant::now());
        async move {
            sleep(Duration::from_millis(CALL_MS)).await;
            spans.lock().unwrap().push((began, Instant::now()));
            drop(call);
            http::Response::new(full("ok"))
        }
    });
    let flags = format!("--limit {slots}");
    let fleet = Fleet::start(dependency.await, &server.url(), &flags, replicas, CALL_MS).await;
    fleet.flows(10).await;

    let (from, before) = (Instant::now(), fleet.dependency.seen().paths.len());
    let commands = server.commands();
    sleep(WINDOW).await;
    let (to, seen, commands) =
        (Instant::now(), fleet.dependency.seen(), server.commands() - commands);
    fleet.flows(1).await;

    let within = |(began, ended): &(Instant, Instant)| to.min(*ended) - from.max(*began);
    let busy: Duration = spans.lock().unwrap().iter().map(within).sum();
    let served = fleet.served(&seen.paths[before..]);
    let calls = served.iter().sum::<usize>() as f64;
    println!(
        "| {replicas} | {slots} | {} | {:.1}% | {:.0}% | {:.2} |",
        seen.peak,
        100.0 * busy.div_duration_f64(to - from) / slots as f64,
        100.0 * (served.iter().min().unwrap() * replicas) as f64 / calls,
        commands as f64 / calls,
    );
}

/// The whole time of an instant call to an idle replica, while the others have every slot. It
/// includes the wait for one of their calls to end.
async fn first_slot(busy: usize, slots: usize) {
    let (server, flags) = (primed().await, format!("--limit {slots}"));
    let fleet = Fleet::start(Dependency::start().await, &server.url(), &flags, busy, CALL_MS).await;
    let idle = Replica::start(&fleet.dependency, &server.url(), &flags).await;
    fleet.flows(10).await;
    let mut times = Vec::new();
    for _ in 0..30 {
        sleep(Duration::from_millis(fastrand::u64(50..150))).await;
        let began = Instant::now();
        assert_eq!(get(idle.address, "/").await.status, 200);
        times.push(began.elapsed());
    }
    times.sort();
    println!(
        "| {busy} | {slots} | {:.1?} | {:.1?} |",
        times[times.len() / 2],
        times[times.len() - 1]
    );
}

/// From `kill -9` of the replica that has the only slot until another's call has been served.
async fn crash() {
    let (server, dependency) = (primed().await, Dependency::start().await);
    let dying = Replica::start(&dependency, &server.url(), "--limit 1").await;
    let heir = Replica::start(&dependency, &server.url(), "--limit 1").await;
    dying.learn().await;
    let _held = open(dying.address, "/hold").await;
    dependency.until(|seen| seen.running == 1).await;
    sleep(Duration::from_millis(fastrand::u64(500..1000))).await;
    dying.process.signal(Signal::KILL);
    let killed = Instant::now();
    assert_eq!(get(heir.address, "/").await.status, 200);
    println!(
        "\nA killed replica's slot returned after {:.2?}, with a lease of 5s.",
        killed.elapsed()
    );
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("| replicas | limit | peak | slots busy | least share | store commands per call |");
    println!("|---|---|---|---|---|---|");
    for (replicas, slots) in [(1, 5), (3, 5), (3, 6), (5, 2), (8, 3)] {
        backlog(replicas, slots).await;
    }
    println!("\n| busy replicas | limit | first call, median | slowest of 30 |\n|---|---|---|---|");
    for (busy, slots) in [(2, 5), (4, 2)] {
        first_slot(busy, slots).await;
    }
    crash().await;
}
