//! Standing in for the command: it gets this process's signals, and this process ends as it does.

use std::{
    io,
    process::ExitCode,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::{
        resource::{Resource, setrlimit},
        signal::{SigSet, SigmaskHow, Signal, Signal::*, kill, raise},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

use super::witness::Witness;

/// The signals that are passed on, unless the command has had them too.
const PASSED_ONCE: [Signal; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGABRT, SIGTSTP];
/// Those that do no harm when they come twice.
const ALWAYS_PASSED: [Signal; 2] = [SIGCONT, SIGWINCH];
/// A command that ends sooner is spared the cost of a witness.
const WITNESS_AFTER: Duration = Duration::from_millis(10);
/// A SIGTSTP that is handled this soon after a stop has ended is the one that caused that stop.
const STALE_STOP: Duration = Duration::from_millis(100);

/// This process's signals. Until a command starts they act as usual.
pub struct Signals {
    /// The signals that were blocked when the process started.
    mask: SigSet,
    relay: Arc<Mutex<Relay>>,
}

#[derive(Default)]
struct Relay {
    has_started: bool,
    /// The command, while it runs.
    child: Option<Pid>,
    witness: Option<Witness>,
    resumed_at: Option<Instant>,
}

/// How a command ended.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Ending(WaitStatus);

impl Signals {
    /// Takes the signals over. Call it before any thread is started.
    ///
    /// # Errors
    ///
    /// If no thread can be started.
    pub fn take_over() -> io::Result<Self> {
        let caught = SigSet::from_iter(PASSED_ONCE.into_iter().chain(ALWAYS_PASSED));
        let mask = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let relay = Arc::<Mutex<Relay>>::default();
        let shared = relay.clone();
        thread::Builder::new().spawn(move || {
            while let Ok(signal) = caught.wait() {
                lock(&shared).handle(signal);
            }
        })?;
        Ok(Self { mask, relay })
    }

    /// Has `spawn` start the command with the mask that it is given. No signal is handled meanwhile.
    pub(super) fn start(&self, spawn: impl FnOnce(&SigSet) -> io::Result<Pid>) -> io::Result<Pid> {
        let mut relay = lock(&self.relay);
        let child = spawn(&self.mask)?;
        (relay.has_started, relay.child) = (true, Some(child));
        Ok(child)
    }

    pub(super) fn wait_for(&self, child: Pid) -> io::Result<Ending> {
        // Only the command is to leave a core dump, if it comes to that.
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let relay = self.relay.clone();
        let _ = thread::Builder::new().spawn(move || {
            thread::sleep(WITNESS_AFTER);
            lock(&relay).replace_witness();
        });
        let status = loop {
            match waitpid(child, Some(WaitPidFlag::WUNTRACED)) {
                // The shell watches this process, and takes the terminal back once it has stopped.
                Ok(WaitStatus::Stopped(_, SIGTSTP)) => {
                    let mut relay = lock(&self.relay);
                    act_on(SIGTSTP);
                    relay.resumed_at = Some(Instant::now());
                }
                Ok(WaitStatus::Stopped(..)) | Err(Errno::EINTR) => {}
                ended => break ended,
            }
        };
        let mut relay = lock(&self.relay);
        (relay.child, relay.witness) = (None, None);
        Ok(Ending(status?))
    }
}

impl Relay {
    fn handle(&mut self, signal: Signal) {
        if !self.has_started {
            return act_on(signal);
        }
        let is_stale =
            signal == SIGTSTP && self.resumed_at.is_some_and(|at| at.elapsed() < STALE_STOP);
        let went_to_group = PASSED_ONCE.contains(&signal)
            && self.replace_witness().is_some_and(|witness| witness.has_had(signal));
        if let Some(child) = self.child.filter(|_| !went_to_group && !is_stale) {
            let _ = kill(child, signal);
        }
    }

    /// Returns the old one. Without a witness, every signal is passed on.
    fn replace_witness(&mut self) -> Option<Witness> {
        let new = self.child.and_then(|_| Witness::start(&SigSet::from_iter(PASSED_ONCE)).ok());
        std::mem::replace(&mut self.witness, new)
    }
}

impl Ending {
    /// Ends this process by the signal that ended the command, or returns the code to exit with.
    pub fn imitate(self) -> ExitCode {
        match self.0 {
            WaitStatus::Exited(_, code) => ExitCode::from(code as u8),
            WaitStatus::Signaled(_, signal, _) => {
                act_on(signal);
                // This process ignores or catches that signal, so it says so as a shell would.
                ExitCode::from(128 + signal as u8)
            }
            _ => ExitCode::FAILURE,
        }
    }
}

/// Does to this process what `signal` does when it is not blocked.
fn act_on(signal: Signal) {
    let set = SigSet::from(signal);
    let _ = (raise(signal), set.thread_unblock(), set.thread_block());
}

fn lock(relay: &Mutex<Relay>) -> MutexGuard<'_, Relay> {
    relay.lock().unwrap_or_else(PoisonError::into_inner)
}
