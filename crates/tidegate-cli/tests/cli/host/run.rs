//! `tidegate run`: its statuses, and how long its permit lasts.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{Machine, Running};
use crate::{
    harness::{Signal, finish},
    replicas::server::{Server, prime},
};

#[tokio::test]
async fn it_exits_as_its_command_does_and_adds_nothing_to_the_output() {
    let machine = Machine::new();
    let ran = machine.run("--limit 1", "echo out; echo err >&2; exit 7").await;
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(7), "out\n", "err\n"));

    let script = machine.0.path().join("script");
    fs::write(&script, "echo \"$1\"").unwrap();
    let run = async || {
        finish(machine.command("run --name db --limit 1 --").arg(&script).arg("a  $b")).await
    };
    assert_eq!(run().await.code, Some(126));
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700)).unwrap();
    assert_eq!(run().await.stdout, "a  $b\n");
    fs::remove_file(&script).unwrap();
    let ran = run().await;
    assert!(ran.code == Some(127) && ran.stderr.contains("script\": No such file"), "{ran:?}");
    assert!(machine.has_room(1).await);
}

#[tokio::test]
async fn it_waits_unless_told_otherwise_and_is_refused_with_75_and_the_reason() {
    let machine = Machine::new();
    let mut first = Running::start(machine.script("--limit 1", "echo first; cat"));
    first.line().await.unwrap();
    let mut second = Running::start(machine.script("--limit 1 --queue 1", "echo second"));
    machine.until(|gate| gate.waiters.len() == 1).await;

    for (flags, reason) in [
        ("--policy shed", "every slot is in use (limit 1 per host"),
        ("--max-wait 50ms", "within the longest wait"),
        ("--queue 1", "the queue is full"),
    ] {
        let ran = machine.run(&format!("--limit 3 {flags}"), "echo ran").await;
        assert_eq!((ran.code, &*ran.stdout), (Some(75), ""));
        assert!(ran.stderr.contains(reason), "{ran:?}");
    }
    first.end_input();
    assert_eq!(second.line().await.unwrap(), "second");
    assert_eq!((second.process.exit().await, second.process.log()), (Some(0), String::new()));
}

#[tokio::test]
async fn a_rate_holds_over_runs_that_never_overlap() {
    let machine = Machine::new();
    for code in [0, 0, 75] {
        assert_eq!(
            machine.run("--rate 1/h --burst 2 --policy shed", "true").await.code,
            Some(code)
        );
    }
}

#[tokio::test]
async fn the_permit_lasts_as_long_as_the_command_when_tidegate_is_killed() {
    let machine = Machine::new();
    let mut first = Running::start(machine.script("--limit 1", "echo $$; exec cat"));
    let pid: u64 = first.line().await.unwrap().parse().unwrap();
    machine.until(|gate| gate.holders.first().is_some_and(|holder| holder.pid == pid)).await;
    let input = first.process.child.stdin.take();
    first.process.signal(Signal::KILL);
    first.process.exit().await;
    assert!(!machine.has_room(1).await);

    drop(input);
    assert_eq!(machine.run("--limit 1 --max-wait 30s", "true").await.code, Some(0));
}

#[tokio::test]
async fn a_daemon_that_is_left_behind_holds_nothing() {
    let machine = Machine::new();
    let script = "exec 3<&0; (cat <&3; echo daemon) &";
    let mut run = Running::start(machine.script("--limit 1", script));
    let input = run.process.child.stdin.take();
    assert_eq!(run.process.exit().await, Some(0));
    assert!(machine.has_room(1).await);
    drop(input);
    assert_eq!(run.line().await.unwrap(), "daemon");
}

#[tokio::test]
async fn a_pipe_ends_when_the_command_closes_it() {
    let machine = Machine::new();
    let mut run = Running::start(machine.script("--limit 1", "exec >&-; read line"));
    assert_eq!(run.line().await, None);
    assert!(run.process.child.try_wait().unwrap().is_none());
    run.end_input();
    run.process.exit().await;
}

/// Starts three runs inside one, each of which lasts until it has read a line of the outer's input.
fn three_inside(flags: &str) -> String {
    format!(
        "exec 3<&0; for i in 1 2 3; do \
         \"$TIDEGATE\" run --name db {flags} -- sh -c 'echo began; read line' <&3 & done; wait"
    )
}

#[tokio::test]
async fn runs_inside_another_take_turns_on_its_slot_and_on_free_ones() {
    for limit in [1, 2] {
        let (machine, flags) = (Machine::new(), format!("--limit {limit}"));
        let mut outer = Running::start(machine.script(&flags, &three_inside(&flags)));
        let gate = machine
            .until(|it| (it.holders.len(), it.waiters.len()) == (1 + limit, 3 - limit))
            .await;
        assert_eq!(gate.in_flight, limit as u64);
        assert!(!machine.has_room(limit).await);
        outer.end_input();
        for _ in 0..3 {
            assert_eq!(outer.line().await.unwrap(), "began");
        }
        assert_eq!(outer.process.exit().await, Some(0));
    }
}

#[tokio::test]
async fn runs_nest_to_any_depth_and_through_other_names() {
    let inside = |name| format!("\"$TIDEGATE\" run --name {name} --limit 1 --");
    let script = format!("{} {} {} echo deep", inside("db"), inside("other"), inside("db"));
    assert_eq!(Machine::new().run("--limit 1", &script).await.stdout, "deep\n");
}

#[tokio::test]
async fn a_run_that_outlives_the_one_around_it_keeps_the_slot() {
    let machine = Machine::new();
    let script =
        "exec 3<&0; { \"$TIDEGATE\" run --name db --limit 1 -- sh -c 'echo; cat' <&3 & } | read x";
    let mut outer = Running::start(machine.script("--limit 1", script));
    let input = outer.process.child.stdin.take();
    assert_eq!(outer.process.exit().await, Some(0));
    assert!(!machine.has_room(1).await);
    drop(input);
    assert_eq!(machine.run("--limit 1", "true").await.code, Some(0));
}

#[tokio::test]
#[ignore = "needs Redis; run scripts/test"]
async fn runs_on_two_machines_share_a_limit_in_redis_and_nest() {
    let (here, there, mut store) = (Machine::new(), Machine::new(), Server::start().await);
    prime(&store.url(), "db").await;
    let flags = format!("--limit 1 --redis {}", store.url());
    let mut outer = Running::start(here.script(&flags, &three_inside(&flags)));
    here.until(|gate| (gate.holders.len(), gate.waiters.len()) == (2, 2)).await;
    assert_eq!(there.run(&format!("{flags} --max-wait 300ms"), "true").await.code, Some(75));
    outer.end_input();
    assert_eq!(outer.process.exit().await, Some(0));
    assert_eq!(there.run(&flags, "true").await.code, Some(0));

    store.kill();
    let ran = there.run(&flags, "true").await;
    assert!(ran.code == Some(75) && ran.stderr.contains("store is unreachable"), "{ran:?}");
}

#[tokio::test]
async fn mistakes_are_named() {
    let machine = Machine::new();
    for (line, cause) in [
        ("run --limit 1 -- true", "--name"),
        ("run --name db -- true", "--limit"),
        ("run --name db --limit 1", "<COMMAND>"),
        ("run --name db --limit auto -- true", "--limit must be a number"),
        ("run --name db --limit 1 --key-limit 1 -- true", "--key-limit would do nothing"),
        ("run --name db --limit 1 --host-dir ~/state -- true", "write the path in full"),
        (
            "run --name db --limit 1 --host-dir /dev/null/a -- true",
            "\"/dev/null/a\": Not a directory",
        ),
        ("mcp --limit 1 --host-wide -- true", "--name"),
        ("mcp --limit 2 --name db --host-wide --replicas 2 -- true", "cannot also have"),
        ("mcp --limit 1 --name db --host-dir state -- true", "needs `host_wide`"),
    ] {
        let ran = finish(&mut machine.command(line)).await;
        assert!(matches!(ran.code, Some(1 | 2)) && ran.stderr.contains(cause), "{line}: {ran:?}");
    }
}
