//! Work that owns its permit: tasks, scopes and fan-outs.
//!
//! A [`Job`](crate::job::Job) is the record of one running call. `admission` gets it a slot, `run` drives its work
//! and ends it, and the rest are the ways to start one.

mod admission;
mod current;
mod fan_out;
mod handle;
mod hosted;
mod run;
mod scope;
mod shutdown;
mod spawn;

pub use self::{
    current::{Current, current},
    fan_out::{Deferred, FanOut, Incomplete, Items, Outcome, Outcomes, Report, Split},
    handle::{CallError, Panic, Task},
    hosted::HostedTask,
    scope::TaskScope,
    shutdown::Shutdown,
};
