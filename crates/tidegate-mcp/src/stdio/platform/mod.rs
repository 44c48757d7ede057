//! All that differs between operating systems.

mod family;
pub mod memory;
pub mod streams;

use std::process::ExitStatus;

pub use family::Family;

/// The number of the signal that ended a process, if one did. On Windows none does.
pub fn killed_by(_status: ExitStatus) -> Option<i32> {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::signal(&_status);
    #[cfg(not(unix))]
    None
}
