//! Signals, and the limit on open files.

pub use imp::*;

/// What the operator asks of a running process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// SIGTERM or Ctrl-C.
    Stop,
    /// SIGHUP. A command with nothing to reload takes it as `Stop`: its terminal has gone.
    Reload,
}

#[cfg(unix)]
mod imp {
    use std::io;

    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    use tokio::signal::unix::{self, SignalKind, signal};

    use super::Signal;

    /// The process's signals. From its creation on, they no longer end the process.
    pub struct Signals {
        terminate: unix::Signal,
        interrupt: unix::Signal,
        hangup: unix::Signal,
    }

    impl Signals {
        /// Starts listening. Do so before saying that the process is ready.
        pub fn new() -> io::Result<Self> {
            Ok(Self {
                terminate: signal(SignalKind::terminate())?,
                interrupt: signal(SignalKind::interrupt())?,
                hangup: signal(SignalKind::hangup())?,
            })
        }

        /// The next signal. Cancel-safe.
        pub async fn next(&mut self) -> Signal {
            tokio::select! {
                _ = self.terminate.recv() => Signal::Stop,
                _ = self.interrupt.recv() => Signal::Stop,
                _ = self.hangup.recv() => Signal::Reload,
            }
        }
    }

    /// Raises the limit on open files as far as is allowed, and returns it if there is one.
    pub fn raise_open_file_limit() -> Option<u64> {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // macOS reports no maximum, yet refuses more than a figure of its own, 10,240 at the least.
        [maximum, Some(1 << 20), Some(10_240)]
            .into_iter()
            .filter(|wanted| current.is_some_and(|now| wanted.is_none_or(|wanted| wanted > now)))
            .find(|wanted| {
                setrlimit(Resource::Nofile, Rlimit { current: *wanted, maximum }).is_ok()
            })
            .unwrap_or(current)
    }
}

#[cfg(windows)]
mod imp {
    use std::io;

    use tokio::signal::windows::{self, CtrlBreak, CtrlC};

    use super::Signal;

    /// The console's signals. From its creation on, they no longer end the process.
    pub struct Signals(CtrlC, CtrlBreak);

    impl Signals {
        /// Starts listening. Do so before saying that the process is ready.
        pub fn new() -> io::Result<Self> {
            Ok(Self(windows::ctrl_c()?, windows::ctrl_break()?))
        }

        /// The next signal. Cancel-safe.
        pub async fn next(&mut self) -> Signal {
            tokio::select! {
                _ = self.0.recv() => Signal::Stop,
                _ = self.1.recv() => Signal::Stop,
            }
        }
    }

    /// Windows has no such limit.
    pub fn raise_open_file_limit() -> Option<u64> {
        None
    }
}
