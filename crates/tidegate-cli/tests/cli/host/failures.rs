//! Proxies on one host-wide limit that are killed, frozen, or lose their state.

use std::{fs, net::SocketAddr, os::unix::fs::FileExt};

use futures_util::future::join_all;
use tokio::task::JoinHandle;

use super::Machine;
use crate::harness::{Dependency, Reply, Signal, get, open};

pub fn calls(address: SocketAddr, path: &str, count: usize) -> Vec<JoinHandle<Reply>> {
    (0..count).map(|_| tokio::spawn(get(address, path))).collect()
}

pub async fn all_succeed(calls: Vec<JoinHandle<Reply>>) {
    join_all(calls).await.into_iter().for_each(|reply| assert_eq!(reply.unwrap().status, 200));
}

#[tokio::test]
async fn a_killed_proxys_calls_keep_their_slots_while_they_may_run() {
    let (machine, dependency) = (Machine::new(), Dependency::start().await);
    let (mut killed, address) = machine.member(&dependency, "--limit 5").await;
    let _callers = join_all((0..3).map(|_| open(address, "/hold"))).await;
    dependency.until(|seen| seen.running == 3).await;
    killed.signal(Signal::KILL);
    killed.exit().await;

    let (_other, address) = machine.member(&dependency, "--limit 5").await;
    all_succeed(calls(address, "/sleep?20", 20)).await;
    assert_eq!(dependency.seen().peak, 5);
    assert_eq!(machine.until(|gate| gate.in_flight == 3).await.holders[0].state, "unseen");

    // Those who have seen its record put it back if that is lost.
    let next_heartbeat = async || {
        let file = fs::File::options().write(true).open(machine.file()).unwrap();
        file.write_all_at(b"damage", 0).unwrap();
        machine.until(|gate| gate.name == "db").await;
    };
    next_heartbeat().await;
    fs::write(machine.file(), "").unwrap();
    all_succeed(calls(address, "/sleep?20", 20)).await;
    assert_eq!(dependency.seen().peak, 5);
}

#[tokio::test]
async fn a_killed_proxys_slots_come_back_once_its_calls_can_have_ended() {
    let (machine, dependency) = (Machine::new(), Dependency::start().await);
    let (killed, address) = machine.member(&dependency, "--limit 1 --call-timeout 2s").await;
    let _caller = open(address, "/hold").await;
    dependency.until(|seen| seen.running == 1).await;
    killed.signal(Signal::KILL);
    dependency.release_all();
    assert_eq!(machine.run("--limit 1 --max-wait 30s", "true").await.code, Some(0));
}

#[tokio::test]
async fn a_frozen_proxy_keeps_the_slots_of_its_running_calls_and_no_others() {
    let (machine, dependency) = (Machine::new(), Dependency::start().await);
    let (frozen, first) = machine.member(&dependency, "--limit 5").await;
    let (_other, second) = machine.member(&dependency, "--limit 5").await;
    let mut stuck = calls(first, "/hold", 2);
    dependency.until(|seen| seen.running == 2).await;
    let permits = {
        let gate = tidegate::Gate::builder("db").limit(5).build().unwrap();
        machine.host().share(&gate).unwrap();
        gate.request().weight(3).acquire().await.unwrap()
    };
    // It is frozen at the head of the line.
    stuck.extend(calls(first, "/hold", 4));
    machine.until(|gate| gate.queued == 4).await;
    frozen.signal(Signal::STOP);
    drop(permits);

    stuck.extend(calls(second, "/hold", 4));
    dependency.until(|seen| seen.running == 5).await;
    frozen.signal(Signal::CONT);
    machine.until(|gate| gate.waiters.len() == 2).await;
    dependency.release_all();
    all_succeed(stuck).await;
    assert_eq!(dependency.seen().peak, 5);
}

#[tokio::test]
async fn the_limit_holds_while_the_file_is_damaged_again_and_again() {
    let (machine, dependency) = (Machine::new(), Dependency::start().await);
    let proxies = join_all((0..3).map(|_| machine.member(&dependency, "--limit 5"))).await;
    let sent: Vec<_> = proxies.iter().flat_map(|(_, at)| calls(*at, "/hold", 12)).collect();
    for (round, damage) in [&[][..], &[0; 2000], &[0xff; 900]].iter().cycle().take(6).enumerate() {
        dependency.until(|seen| seen.paths.len() == 5 + round * 5).await;
        fs::write(machine.file(), damage).unwrap();
        dependency.release(5);
    }
    dependency.release_all();
    all_succeed(sent).await;
    assert_eq!(dependency.seen().peak, 5);
}

#[tokio::test]
async fn a_file_that_cannot_grow_is_a_clear_error() {
    let machine = Machine::new();
    let script = "trap '' XFSZ; ulimit -f 0; \"$TIDEGATE\" run --name other --limit 1 -- echo ran";
    let ran = machine.run("--limit 1", script).await;
    assert_eq!((ran.code, &*ran.stdout), (Some(1), ""));
    assert!(
        ran.stderr.contains("cannot keep host-wide state in") && ran.stderr.contains("too large")
    );
}
