//! A command that holds a permit for as long as it runs: what `tidegate run` is made of.
//!
//! The command is a child, in the caller's process group, with the caller's terminal and streams.
//! Its id goes in the gate's record, so its slot stays taken if this process is killed. It inherits
//! no lock, so a daemon that it leaves behind holds nothing.
//!
//! This takes over the process's signals and standard streams, so it suits only a program that
//! exists to run one command.

mod signals;
mod spawn;
mod witness;

use std::{env, ffi::OsString, io};

use tidegate::Gate;

pub use self::signals::{Ending, Signals};
use crate::{
    error::Error,
    host::{Host, program_name},
    member::{self, Member, RunState, SharedMember},
    process,
};

/// Holds the ids of the runs that a process is inside, outermost first.
const ENCLOSING_VARIABLE: &str = "TIDEGATE_RUNS";

/// A command, with a gate of its own that is shared host-wide.
pub struct Job {
    command: Vec<OsString>,
    member: SharedMember,
}

impl Job {
    /// Shares `gate`, which is to admit one call: `command`, a program and its arguments. Inside
    /// another job of the same name, the gate also grants that job's slot, to one job at a time.
    ///
    /// # Errors
    ///
    /// As for [`Host::share`], or if `command` is empty.
    pub fn new(host: &Host, gate: &Gate, command: Vec<OsString>) -> Result<Self, Error> {
        let program = command.first().ok_or_else(|| Error::new("the command is missing"))?;
        let ids = env::var(ENCLOSING_VARIABLE).unwrap_or_default();
        let enclosing = ids.split(',').filter_map(|id| id.parse().ok()).collect();
        let run = Some(RunState { enclosing, ..RunState::default() });
        let member = SharedMember::join(&host.directory, gate.name(), &program_name(program), run)?;
        member::start(gate, &member)?;
        Ok(Self { command, member })
    }

    /// Says whether the gate is to grant no slot but that of a job around this one, as when the free
    /// slots are counted somewhere else.
    pub fn only_borrow(&self, only_borrows: bool) {
        self.member.lock().run.iter_mut().for_each(|run| run.only_borrows = only_borrows);
    }

    /// How many processes wait ahead of this one.
    pub fn waiters_ahead(&self) -> usize {
        let mut member = self.member.lock();
        member.attempt(Member::read);
        member.census().ahead(u64::MAX).count()
    }

    /// Runs the command to its end, without the variables named in `hidden`. Hold the gate's permit
    /// until this returns.
    ///
    /// # Errors
    ///
    /// If the command cannot be started.
    pub fn run(&self, signals: &Signals, hidden: &[&str]) -> io::Result<Ending> {
        let child = signals.start(|mask| {
            let mut member = self.member.lock();
            let id = member.own.id;
            let run = member.run.get_or_insert_default();
            run.has_work = true;
            let ids: Vec<_> = run.enclosing.iter().chain([&id]).map(u64::to_string).collect();
            member.attempt(Member::write);

            let is_kept =
                |name: &OsString| hidden.iter().chain([&ENCLOSING_VARIABLE]).all(|it| name != it);
            let variables = env::vars_os().filter(|(name, _)| is_kept(name));
            let ours = (ENCLOSING_VARIABLE.into(), ids.join(",").into());
            let child = spawn::command(&self.command, variables.chain([ours]), mask)?;

            member.own.command = child.as_raw() as u64;
            member.own.command_started = process::start_time(member.own.command);
            member.attempt(Member::write);
            Ok(child)
        })?;
        spawn::let_go_of_streams();
        signals.wait_for(child)
    }
}
