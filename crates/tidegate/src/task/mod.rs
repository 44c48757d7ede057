//! Work that owns its permit: tasks, scopes and fan-outs.
//!
//! A [`Job`](crate::job::Job) is the record of one running call. `admission` gets it a slot,
//! `runner` polls its work and ends it, `retry` says when to try again, and the rest are the ways
//! to start one.

mod admission;
mod current;
mod fan_out;
mod handle;
mod hosted;
mod retry;
mod run;
mod runner;
mod scope;
mod shutdown;
mod spawn;

pub use self::{
    current::{Current, current},
    fan_out::{
        Collect, Deferred, FanOut, InPlace, Incomplete, Input, ItemFn, Items, Iterated, NeverFails,
        Outcome, Outcomes, Report, Spawned, Split, Streamed,
    },
    handle::{CallError, Panic, Task},
    hosted::HostedTask,
    run::Run,
    scope::TaskScope,
    shutdown::Shutdown,
};
