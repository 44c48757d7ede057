//! All that differs between operating systems.

mod process_tree;
pub mod streams;

use std::process::ExitStatus;

pub use process_tree::ProcessTree;

/// The number of the signal that ended a process, if one did. On Windows none does.
pub fn killed_by(_status: ExitStatus) -> Option<i32> {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::signal(&_status);
    #[cfg(not(unix))]
    None
}
