//! Telling whether a process runs, by its id. Locks say that of members; this is for the commands
//! of `tidegate run`, which hold no lock, and for a member whose lock a forked child has inherited.

use std::{fs, os::unix::fs::MetadataExt, sync::LazyLock};

use nix::{errno::Errno, sys::signal::kill, unistd::Pid};

/// Names the set of process ids that this process sees. Another container's ids mean nothing here.
pub(crate) fn namespace() -> u64 {
    static NAMESPACE: LazyLock<u64> =
        LazyLock::new(|| fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino()));
    *NAMESPACE
}

/// When the process started, which tells it from a later one with the same id. Zero if unknown.
pub(crate) fn start_time(pid: u64) -> u64 {
    stat(pid).map_or(0, |(_, started)| started)
}

/// Whether the process has yet to end. `started` is its [`start_time`].
pub(crate) fn is_running(pid: u64, started: u64) -> bool {
    match stat(pid) {
        Some((has_ended, since)) => !has_ended && (started == 0 || started == since),
        None => {
            i32::try_from(pid).is_ok_and(|pid| kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH))
        }
    }
}

/// Whether it is only waiting to be reaped, and its start time, from Linux's proc_pid_stat(5).
fn stat(pid: u64) -> Option<(bool, u64)> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The second field is the program's name in brackets, and may hold anything.
    let text = String::from_utf8_lossy(&bytes);
    let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
    let (state, threads, started) = (fields.first()?, fields.get(17)?, fields.get(19)?);
    Some((matches!(*state, "Z" | "X") && matches!(*threads, "0" | "1"), started.parse().ok()?))
}
