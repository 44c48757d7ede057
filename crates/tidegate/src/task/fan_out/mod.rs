//! One call for each item of an input.
//!
//! The *parent* is whoever polls the fan-out. It reads the input (`reader`) and collects outcomes
//! (`outcomes`), so the input need not be `Send` or `'static`. Items wait in *lines*, one for each
//! gate, key and priority, and only the first of a line has a place in its gate's queue (`lines`).
//! An admitted item goes to a *worker*, which runs it and then asks the gate for the next of the
//! same line (`worker`). The *driver* does the rest of the asking, and times retries (`driver`).
//! They all meet in `state`.
//!
//! Spawned, the workers and the driver are tasks, so a parent that is slow to collect holds no slot
//! and delays no call. In place, the parent polls the very same workers and driver (`calls`).

mod builder;
mod calls;
mod collect;
mod driver;
mod input;
mod item_fn;
mod lines;
mod outcome;
mod outcomes;
mod reader;
mod report;
mod state;
mod worker;
mod worker_set;

pub use self::{
    builder::{FanOut, InPlace, Spawned},
    collect::Collect,
    input::{Input, Items, Iterated, Streamed},
    item_fn::{ItemFn, NeverFails},
    outcome::{Incomplete, Outcome},
    outcomes::Outcomes,
    report::{Deferred, Report, Split},
};
