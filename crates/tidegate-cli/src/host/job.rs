//! `tidegate run`: waiting for a permit, and holding it while the command runs.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    process::ExitCode,
    time::Duration,
};

use tidegate::{Gate, MAX_LIMIT, Permit, Policy, Rejected, Turn};
use tidegate_host::{Host, run::Job};
use tokio::signal::unix::{SignalKind, signal};

use super::run::Run;
use crate::store::{PASSWORD_VARIABLE, Store};

/// `EX_TEMPFAIL`: try again later.
const REFUSED: u8 = 75;
/// What a shell exits with for a command that it cannot find, and for one that it cannot run.
const NOT_FOUND: u8 = 127;
const NOT_RUNNABLE: u8 = 126;
/// A longer silence looks like a hang.
const SILENT_WAIT: Duration = Duration::from_secs(1);

pub async fn run(Run { args, settings, signals }: Run) -> anyhow::Result<ExitCode> {
    let (flags, program) = (&args.gate, args.command[0].clone());
    let (store, host) = (Store::new(&flags.store)?, flags.store.host()?);
    // If the caller ignores SIGCHLD, the system would throw the command's status away.
    let _child_signals = signal(SignalKind::child())?;
    let gate = Gate::builder(flags.name()).settings(settings).build()?;
    // With Redis, a gate on this machine only lends the slot to the runs inside this one.
    let mut lender = None;
    if !flags.store.is_host_wide() {
        store.attach(&gate)?;
        let name = format!("{:.60} (Redis)", flags.name());
        lender = Some(Gate::builder(name).limit(MAX_LIMIT).policy(Policy::Block).build()?);
    }
    let job = Job::new(&host, lender.as_ref().unwrap_or(&gate), args.command)?;

    let admission = async {
        match &lender {
            Some(lender) => Ok(admit_through_redis(&gate, lender, &job).await?),
            None => admit(&gate, &job, flags.queue).await,
        }
    };
    let admitted = tokio::select! {
        biased;
        admitted = admission => admitted,
        never = explain_wait(&host, &gate) => never,
    };
    let ran = admitted.as_ref().map(|_permits| job.run(&signals, &[PASSWORD_VARIABLE]));
    let ending = match ran {
        Ok(Ok(ending)) => Ok(ending),
        Ok(Err(error)) => {
            say(format_args!("cannot run {program:?}: {error}"));
            Err(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE })
        }
        Err(refusal) => {
            let cause = store.status(gate.name()).and_then(|status| status.error);
            say(format_args!("{refusal}{}", cause.map(|it| format!(": {it}")).unwrap_or_default()));
            Err(REFUSED)
        }
    };
    lender.iter().chain([&gate]).for_each(Gate::close);
    drop(admitted);
    store.leave().await;
    Ok(ending.map_or_else(ExitCode::from, |ending| ending.imitate()))
}

async fn admit(gate: &Gate, job: &Job, queue: Option<usize>) -> anyhow::Result<Vec<Permit>> {
    let turn = gate.join()?;
    if let (Turn::Later(_), Some(most)) = (&turn, queue) {
        anyhow::ensure!(
            job.waiters_ahead() < most,
            "gate {:?} refused the call: the queue is full ({most} per host)",
            gate.name()
        );
    }
    Ok(vec![turn.permit().await?])
}

/// Takes the slot of a run around this one or a free one, whichever comes first.
async fn admit_through_redis(
    gate: &Gate,
    lender: &Gate,
    job: &Job,
) -> Result<Vec<Permit>, Rejected> {
    job.only_borrow(true);
    let own = tokio::select! {
        biased;
        borrowed = lender.acquire() => return Ok(vec![borrowed?]),
        own = gate.acquire() => own?,
    };
    job.only_borrow(false);
    Ok(vec![own, lender.acquire().await?])
}

/// Tells a person what the wait is for. It never returns.
async fn explain_wait<T>(host: &Host, gate: &Gate) -> T {
    if io::stderr().is_terminal() {
        tokio::time::sleep(SILENT_WAIT).await;
        let mut gates = host.gates().unwrap_or_default().into_iter();
        match gates.find(|shared| shared.name == gate.name()) {
            Some(mut shared) => {
                shared.waiters.clear();
                shared.holders.truncate(10);
                say(format_args!("waiting for {shared}"));
            }
            None => say(format_args!("waiting for gate {:?}", gate.name())),
        }
    }
    std::future::pending().await
}

fn say(message: impl Display) {
    // One write, so that the lines of many runs do not mix.
    let _ = io::stderr().write_all(format!("tidegate: {message}\n").as_bytes());
}
