//! The flags of `tidegate run`.

use std::{ffi::OsString, process::ExitCode};

use anyhow::{bail, ensure};
use tidegate::{Limit, PolicyKind, Settings};

use crate::{flags::GateFlags, gates::Defaults};

const USAGE: &str = "tidegate run --name <NAME> --limit <N> [OPTIONS] -- <COMMAND>...";

const EXAMPLES: &str = "\
Examples:
  Two test runs at a time, over all of this user's shells and agents:
    tidegate run --name tests --limit 2 -- cargo test
  Give up after a minute:
    tidegate run --name deploy --limit 1 --max-wait 1min -- ./deploy.sh

It waits as long as it takes unless it is given --max-wait or --policy, and is host-wide unless it \
is given --redis. It exits as the command does, or with 75 if the gate refuses.";

/// The arguments of `tidegate run`.
#[derive(clap::Args, Debug)]
#[command(override_usage = USAGE, after_help = EXAMPLES)]
#[command(mut_arg("name", |name| name.required(true).help("The gate's name")))]
#[command(mut_args(without_what_a_command_lacks))]
pub struct Args {
    /// The command and its arguments, after `--`
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    pub(super) gate: GateFlags,
}

fn without_what_a_command_lacks(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "max_bytes" | "order" | "on_abandon" | "call_timeout" | "host_wide" => flag.hide(true),
        key if key.starts_with("key_") => flag.hide(true),
        "limit" => flag.help("Commands that may run at once"),
        "policy" => flag.help("When full: `shed`, `timeout` or `block` [default: block]"),
        "max_wait" => flag.help("Longest wait [default: none]"),
        "queue" => flag.help("Refuse if this many processes already wait [default: no bound]"),
        _ => flag,
    }
}

/// A run that has been checked, and has taken over the process's signals.
pub struct Run {
    pub(super) args: Args,
    pub(super) settings: Settings,
    #[cfg(unix)]
    pub(super) signals: tidegate_host::run::Signals,
}

impl Run {
    /// Call it before any thread is started.
    pub fn prepare(mut args: Args) -> anyhow::Result<Self> {
        let flags = &mut args.gate;
        let is_host_wide = flags.store.default_to_host_wide();
        if flags.max_wait.is_none() {
            flags.policy.get_or_insert(PolicyKind::Block);
        }
        let idle = [
            ("max-bytes", flags.max_bytes.is_some()),
            ("order", flags.order.is_some()),
            ("key-limit", flags.key_limit.is_some()),
            ("key-rate", flags.key_rate.is_some()),
            ("key-cost-rate", flags.key_cost_rate.is_some()),
            ("queue", flags.queue.is_some() && !is_host_wide),
        ];
        if let Some((flag, _)) = idle.into_iter().find(|(_, is_given)| *is_given) {
            bail!("--{flag} would do nothing here, since this process makes only one call");
        }
        ensure!(
            !matches!(flags.limit, Some(Limit::Adaptive { .. })),
            "--limit must be a number: one command is too little for a limit to learn from"
        );
        // The bound on waiters is over processes, so it is not the gate's own.
        let settings = GateFlags { queue: None, ..flags.clone() }.settings(&Defaults::PROXY)?;
        Ok(Self {
            args,
            settings,
            #[cfg(unix)]
            signals: tidegate_host::run::Signals::take_over()?,
        })
    }

    /// Waits for a permit and runs the command.
    pub async fn finish(self) -> anyhow::Result<ExitCode> {
        #[cfg(unix)]
        return super::job::run(self).await;
        #[cfg(not(unix))]
        bail!("`run` needs Linux or macOS")
    }
}
