//! Signals and the terminal behave as if the command had been run directly.

use std::{os::unix::process::ExitStatusExt, time::Duration};

use rustix::process::{Pid, kill_process_group};
use tokio::process::Command;

use super::{Machine, PEERS, Running};
use crate::harness::{Signal, finish, soon};

async fn ending_signal(run: &mut Running) -> Option<i32> {
    let _input = run.process.child.stdin.take();
    soon("the run to end", run.process.child.wait()).await.unwrap().signal()
}

#[tokio::test]
async fn a_signal_ends_the_command_and_then_the_run_by_the_same_signal() {
    let machine = Machine::new();
    // Under `nohup` the run would inherit an ignored SIGHUP. One that is handled is not inherited.
    let _handled = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    for signal in [Signal::TERM, Signal::HUP, Signal::USR1] {
        let mut run = Running::start(machine.script("--limit 1", "echo; exec cat"));
        run.line().await.unwrap();
        run.process.signal(signal);
        assert_eq!(ending_signal(&mut run).await, Some(signal.as_raw()));
        assert!(machine.has_room(1).await);
    }
    let mut run = Running::start(machine.script("--limit 1", "kill -9 $$"));
    assert_eq!(ending_signal(&mut run).await, Some(9));
}

#[tokio::test]
async fn a_signal_ends_a_wait_and_holds_up_nobody() {
    let machine = Machine::new();
    let mut first = Running::start(machine.script("--limit 1", "echo; cat"));
    first.line().await.unwrap();
    let mut waiter = Running::start(machine.script("--limit 1", "echo ran"));
    machine.until(|gate| gate.waiters.len() == 1).await;
    waiter.process.signal(Signal::TERM);
    assert_eq!((ending_signal(&mut waiter).await, waiter.line().await), (Some(15), None));
    first.process.exit().await;
    assert!(machine.has_room(1).await);
}

#[tokio::test]
async fn the_command_ignores_the_signals_that_its_caller_does_and_no_others() {
    let machine = Machine::new();
    let inner = "\"$TIDEGATE\" run --name db --limit 1 -- sh -c";
    let script = format!(
        "trap '' HUP; {inner} 'kill -HUP $$ $PPID; echo alive; kill -PIPE $$; echo no'; echo $?"
    );
    assert_eq!(machine.run("--limit 1", &script).await.stdout, "alive\n141\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs Python; run scripts/test"]
async fn a_signal_to_the_whole_group_reaches_the_command_once() {
    let script = "import signal as s, sys; both = [s.SIGUSR1, s.SIGWINCH]\n\
                  s.pthread_sigmask(s.SIG_BLOCK, both); print()\n\
                  while s.sigwait(both) == s.SIGUSR1: print('heard')";
    let machine = Machine::new();
    let mut command = machine.command("run --name db --limit 1 -- python3 -uc");
    command.arg(script).process_group(0);
    let mut run = Running::start(command);
    run.line().await.unwrap();
    let pid = run.process.pid();
    let children = || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let lists =
            threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok());
        lists.map(|list| list.split_whitespace().count()).sum::<usize>()
    };
    soon("the witness", async {
        while children() < 2 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;

    kill_process_group(Pid::from_raw(pid as i32).unwrap(), Signal::USR1).unwrap();
    assert_eq!(run.line().await.unwrap(), "heard");
    // Signals are passed on in order, so a second SIGUSR1 would come before this.
    run.process.signal(Signal::WINCH);
    assert_eq!(run.line().await, None);
}

#[tokio::test]
#[ignore = "needs Python and bash; run scripts/test"]
async fn an_interactive_shell_sees_the_command_itself() {
    let (machine, mut python) = (Machine::new(), Command::new("python3"));
    python.arg(format!("{PEERS}/terminal.py")).arg(env!("CARGO_BIN_EXE_tidegate"));
    let ran = finish(python.env("TIDEGATE_HOST_DIR", machine.0.path())).await;
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
}
