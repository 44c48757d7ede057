//! Telling a signal that was sent to this process from one that was sent to its whole group.
//!
//! The command is in the group, so it has had the second kind already, and a second Ctrl-C means
//! "stop at once" to many programs. The kernel does not say which kind a signal was. So an idle
//! `cat` is kept in the group: if the signal has killed or stopped it too, it went to everyone.

use std::{
    ffi::CStr,
    io::{self, PipeWriter},
    os::fd::AsRawFd,
};

use nix::{
    spawn::{PosixSpawnFileActions, posix_spawnp},
    sys::{
        signal::{SigSet, Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

use super::spawn;

pub(super) struct Witness {
    /// `None` once it has been reaped.
    pid: Option<Pid>,
    /// It ends when this is closed, so it cannot outlive this process.
    input: Option<PipeWriter>,
}

impl Witness {
    pub fn start(signals: &SigSet) -> io::Result<Self> {
        let (output, input) = io::pipe()?;
        let mut actions = PosixSpawnFileActions::init()?;
        actions.add_dup2(output.as_raw_fd(), 0)?;
        let attributes = spawn::attributes(&SigSet::empty(), signals)?;
        let pid = posix_spawnp::<_, &CStr>(c"cat", &actions, &attributes, &[c"cat"], &[])?;
        Ok(Self { pid: Some(pid), input: Some(input) })
    }

    /// Whether it has been sent `signal`.
    pub fn has_had(mut self, signal: Signal) -> bool {
        self.input = None;
        let status = self.pid.and_then(|pid| waitpid(pid, Some(WaitPidFlag::WUNTRACED)).ok());
        self.pid.take_if(|_| !matches!(status, Some(WaitStatus::Stopped(..))));
        matches!(status, Some(WaitStatus::Signaled(_, had, _) | WaitStatus::Stopped(_, had)) if had == signal)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            let _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
        }
    }
}
