//! The end of the server, of the client and of the gate.

use std::time::Duration;

use rustix::process::{Pid, test_kill_process};
use serde_json::json;

use super::rig::*;
use crate::harness::{Signal, Tidegate, command, soon};

#[tokio::test]
async fn when_the_server_dies_every_open_request_gets_an_error_and_its_status_is_ours() {
    for (death, code) in [("exit 3", 3), ("kill -9 $$", 137)] {
        let mut rig = Rig::with_script("--limit 2", &format!("BRIDGE; {death}")).await;
        rig.up(&[call(1, "t"), call(2, "t"), request(3, "resources/read", json!({}))]).await;
        rig.client.send(&[call(4, "t"), call(5, "t")]).await;
        rig.quiet().await;
        rig.server.write(format!("{}\n{{\"jsonrpc\":\"2.0\",\"id\":2,\"resu", done(1))).await;
        rig.server.output = None;

        rig.client.expect(&[done(1)]).await;
        let mut errors = Vec::new();
        for _ in 2..=5 {
            let error = rig.client.next().await;
            let message = error["error"]["message"].as_str().unwrap();
            assert!(message.starts_with("The MCP server ended"), "{message}");
            errors.push((error["id"].as_u64().unwrap(), message.contains("did not run")));
        }
        errors.sort_unstable();
        assert_eq!(errors, [(2, false), (3, false), (4, false), (5, true)]);
        assert_eq!(rig.client.line().await, "");
        assert_eq!(rig.gate.exit().await, Some(code));
    }
}

#[tokio::test]
async fn calls_sent_before_the_end_of_input_all_run() {
    let mut rig = Rig::start("--limit 1").await;
    rig.client.write(format!("{}\n{}", call(1, "t"), call(2, "t"))).await;
    rig.client.output = None;
    rig.server.expect(&[call(1, "t")]).await;
    rig.down(&[done(1)]).await;
    rig.server.expect(&[call(2, "t")]).await;
    assert_eq!(rig.server.line().await, "");
    rig.down(&[done(2)]).await;
    rig.server.output = None;
    assert_eq!(rig.gate.exit().await, Some(0));
}

#[tokio::test]
async fn the_waiting_calls_of_a_client_that_has_died_never_run() {
    let mut rig = Rig::start("--limit 1").await;
    rig.up(&[call(1, "t")]).await;
    rig.client.send(&[call(2, "t")]).await;
    rig.quiet().await;
    drop(rig.client);
    assert_eq!(rig.server.line().await, "");
    rig.server.output = None;
    assert_eq!(rig.gate.exit().await, Some(0));
}

#[tokio::test]
async fn on_sigterm_waiters_are_refused_and_running_calls_get_an_error() {
    let mut rig = Rig::start("--limit 1").await;
    rig.up(&[call(1, "t")]).await;
    rig.client.send(&[call(2, "t")]).await;
    rig.quiet().await;
    rig.gate.signal(Signal::TERM);
    assert_eq!(facts(&rig.client.next().await)["reason"], "closed");
    assert_eq!(rig.client.next().await["id"], 1);
    assert_eq!(rig.gate.exit().await, Some(0));
}

#[tokio::test]
async fn files_serve_as_input_and_output() {
    let directory = tempfile::tempdir().unwrap();
    let [input, output] = ["in", "out"].map(|name| directory.path().join(name));
    std::fs::write(&input, format!("{}\n{}\n", call(1, "t"), call(2, "t"))).unwrap();
    let server = r#"while read -r line; do echo "$line" | sed s/method/result/; done"#;
    let mut gate = command(&["mcp", "--limit", "1", "sh", "-c", server]);
    gate.stdin(std::fs::File::open(input).unwrap()).stdout(std::fs::File::create(&output).unwrap());
    assert_eq!(Tidegate::spawn(&mut gate).exit().await, Some(0));
    assert_eq!(std::fs::read_to_string(output).unwrap().matches("result").count(), 2);
}

/// Starts a wrapper whose child ignores the end of input and SIGTERM, ends the gate with `signal` or
/// by closing its input, and waits for the child to be gone.
async fn no_descendant_outlives(launcher: &str, signal: Option<Signal>) {
    let child = r#"trap "" TERM HUP INT; echo "child $$" >&2; exec sleep 100"#;
    let wrapper = format!("{launcher} sh -c '{child}' & wait");
    let mut gate = Tidegate::start(&["mcp", "--limit=1", "--admin=0", "sh", "-c", &wrapper]);
    let pid = gate.logged("child ").await.replace("child ", "");
    let lives = || {
        let state = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        test_kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap()).is_ok()
            && !state.contains(") Z")
    };
    gate.status().await;
    let _input = gate.child.stdin.take().filter(|_| signal.is_some());
    signal.inspect(|signal| gate.signal(*signal));
    gate.exit().await;
    if signal == Some(Signal::KILL) {
        let gone = async {
            while lives() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        soon("the child to be killed", gone).await;
    }
    assert!(!lives(), "{launcher} {signal:?}");
}

#[tokio::test]
async fn no_descendant_outlives_the_gate_however_it_is_ended() {
    let ways = [None, Some(Signal::TERM), Some(Signal::INT), Some(Signal::HUP), Some(Signal::KILL)];
    let mut cases: Vec<_> = ways.into_iter().map(|way| no_descendant_outlives("", way)).collect();
    if cfg!(target_os = "linux") {
        cases.push(no_descendant_outlives("setsid", Some(Signal::TERM)));
    }
    futures_util::future::join_all(cases).await;
}
