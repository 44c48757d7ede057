//! The commands about limits that a machine's processes share: `run` and `status`.

#[cfg(unix)]
mod job;
mod run;
mod status;

pub use run::{Args as RunArgs, Run};
pub use status::{Flags as StatusFlags, report as status};
