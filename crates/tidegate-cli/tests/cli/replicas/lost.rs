//! A replica is lost while its calls run on at the dependency.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{
    fleet::{Fleet, Replica},
    relay::Relay,
    server::{Server, prime},
};
use crate::harness::{Dependency, Seen, Signal, get, open};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    ShutdownThatCutsCalls,
    Freeze,
    LosesTheStore,
    /// Nobody reaches the store, and then a new replica is the first to.
    OutageAndNewcomer,
}

const FAULTS: [Fault; 5] = [
    Fault::Kill,
    Fault::ShutdownThatCutsCalls,
    Fault::Freeze,
    Fault::LosesTheStore,
    Fault::OutageAndNewcomer,
];

/// Replica A has every slot when the fault comes, and B a backlog.
struct Scene {
    lease: Duration,
    call: Duration,
    /// Whether A has seen such calls end.
    has_history: bool,
}

impl Scene {
    async fn keeps_to_four_through(&self, fault: Fault) {
        let (server, dependency) = (Server::start().await, Dependency::start().await);
        prime(&server.url(), "test").await;
        let (to_a, to_b) = (Relay::to(&server).await, Relay::to(&server).await);
        let flags = format!("--limit 4 --lease {:?} --shutdown-grace 100ms", self.lease);
        let a = Replica::start(&dependency, &to_a.url, &flags).await;
        let b = Replica::start(&dependency, &to_b.url, &flags).await;
        let path = format!("/a/sleep?{}", self.call.as_millis());
        if self.has_history {
            join_all([(); 8].map(|()| get(a.address, &path))).await;
        }
        let _of_a = join_all([(); 4].map(|()| open(a.address, &path))).await;
        dependency.until(|seen| seen.running == 4).await;
        if self.has_history {
            server.knows_calls_are_short().await;
        }
        let mut backlogs = vec![b.backlog("/b/hold")];
        b.process.until("test", |gate| gate["queued"] == 8).await;

        let cut_both = |cut| [&to_a, &to_b].iter().for_each(|it| it.faults.cut.store(cut, SeqCst));
        let mut newcomer = None;
        match fault {
            Fault::Kill => a.process.signal(Signal::KILL),
            Fault::ShutdownThatCutsCalls => a.process.signal(Signal::TERM),
            Fault::Freeze => {
                a.process.signal(Signal::STOP);
                sleep(self.lease * 6 / 5).await;
                a.process.signal(Signal::CONT);
            }
            Fault::LosesTheStore => {
                to_a.faults.cut.store(true, SeqCst);
                sleep(self.lease * 6 / 5).await;
            }
            Fault::OutageAndNewcomer => {
                cut_both(true);
                sleep(self.lease * 8 / 5).await;
                let c = newcomer.insert(Replica::start(&dependency, &server.url(), &flags).await);
                backlogs.push(c.backlog("/c/hold"));
                c.process.until("test", |gate| gate["store"]["state"] == "connected").await;
            }
        }
        cut_both(false);

        let held = |seen: &Seen| seen.paths.iter().filter(|path| path.ends_with("hold")).count();
        if self.has_history {
            dependency.until(|seen| held(seen) >= 4).await;
        }
        dependency.until(|seen| seen.running == held(seen)).await;
        assert_eq!(dependency.seen().peak, 4, "{fault:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn its_slots_return_only_when_its_calls_can_have_ended() {
    let seconds = Duration::from_secs;
    let scenes = [
        Scene { lease: seconds(5), call: seconds(30), has_history: false },
        Scene { lease: seconds(1), call: seconds(6), has_history: true },
    ];
    let runs =
        scenes.iter().flat_map(|scene| FAULTS.map(|fault| scene.keeps_to_four_through(fault)));
    join_all(runs).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn with_short_calls_its_slots_are_back_within_two_leases() {
    let (server, dependency) = (Server::start().await, Dependency::start().await);
    prime(&server.url(), "test").await;
    let mut fleet = Fleet::start(dependency, &server.url(), "--limit 4", 2, 100).await;
    fleet.flows(20).await;
    fleet.replicas.pop().unwrap().process.signal(Signal::KILL);
    let killed = std::time::Instant::now();
    assert!(server.keeps_slots_for_ms() <= 10_000.0);
    fleet.replicas[0].process.until("test", |gate| gate["in_flight"] == 4).await;
    println!("the slots were back after {:.2?}", killed.elapsed());
    fleet.flows(20).await;
    assert_eq!(fleet.dependency.seen().peak, 4);
}
