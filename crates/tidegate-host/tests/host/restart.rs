//! Which of a draining server's calls each gate of its successor counts.

use std::{net::SocketAddr, time::Duration};

use tidegate_host::restart::{Draining, Notice, Predecessors};

use crate::Machine;

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn draining(gate: &str, within: &[&str], running: usize, seconds: u64) -> Draining {
    Draining {
        gate: gate.into(),
        within: within.iter().map(|outer| outer.to_string()).collect(),
        upstreams: vec!["db:5432".into()],
        running,
        call_length: Duration::from_secs(seconds),
    }
}

#[test]
fn calls_count_at_the_gate_of_their_name_or_else_at_those_before_their_upstream() {
    let machine = Machine::new();
    let gates = vec![draining("all", &[], 3, 60), draining("writes", &["all"], 1, 60)];
    let _notice = Notice::post(&machine.host, address("0.0.0.0:80"), gates).unwrap();
    assert!(Predecessors::find(&machine.host, address("0.0.0.0:81")).unwrap().is_empty());

    let old = Predecessors::find(&machine.host, address("127.0.0.1:80")).unwrap();
    let owed = ["all", "writes", "new"].map(|gate| old.owed(gate, &["db:5432"], |_| true));
    assert_eq!(owed, [3, 1, 0]);
    assert_eq!(old.owed("renamed", &["db:5432"], |_| false), 3);
    assert_eq!(old.owed("all", &["alias:5432"], |_| true), 3);
    assert_eq!(old.owed("all", &["cache:6379"], |_| false), 0);
}

#[test]
fn calls_that_were_cut_count_for_as_long_as_calls_last() {
    let (machine, address) = (Machine::new(), address("127.0.0.1:80"));
    let gates =
        |long, short| vec![draining("long", &[], long, 3600), draining("short", &[], short, 0)];
    let mut notice = Notice::post(&machine.host, address, gates(10, 10)).unwrap();
    let mut old = Predecessors::find(&machine.host, address).unwrap();
    let mut owed = || {
        old.refresh();
        ["long", "short"].map(|gate| old.owed(gate, &["db:5432"], |_| true))
    };
    notice.update(gates(2, 3)).unwrap();
    assert_eq!(owed(), [2, 3]);
    drop(notice);
    assert_eq!(owed(), [2, 0]);
}
