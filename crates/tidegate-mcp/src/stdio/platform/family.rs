//! An MCP server's descendants.

pub use imp::Family;

/// The server leads a process group. On Linux we also adopt orphans, which brings in those that left
/// the group, as a browser started by a server does. Dropping the family kills them all.
#[cfg(unix)]
mod imp {
    use std::{
        convert::Infallible,
        io::{self, Write},
        os::unix::process::CommandExt,
        process::Stdio,
    };

    use rustix::process::{
        Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group,
        test_kill_process_group, waitpid,
    };
    use tokio::{
        process::{Child, Command},
        signal::unix::{self, SignalKind, signal},
    };

    pub struct Family {
        leader: Pid,
        /// Children of ours that are not the server's: the guard, and any from before an `exec`.
        strangers: Vec<Pid>,
        guard: Option<std::process::Child>,
        child_ended: unix::Signal,
    }

    impl Family {
        pub fn found(command: &mut Command) -> io::Result<(Child, Self)> {
            #[cfg(target_os = "linux")]
            let _ = rustix::process::set_child_subreaper(Some(getpid()));
            let (mut strangers, child_ended) = (children(), signal(SignalKind::child())?);
            let mut guard = guard().inspect_err(|error| tracing::debug!(%error, "no guard")).ok();
            let child = command.process_group(0).spawn()?;
            let leader = child.id().and_then(|id| Pid::from_raw(id as i32));
            let leader = leader.ok_or(io::ErrorKind::NotFound)?;
            if let Some(input) = guard.as_mut().and_then(|guard| guard.stdin.as_mut()) {
                let _ = input.write_all(format!("{}\n", leader.as_raw_nonzero()).as_bytes());
            }
            strangers.extend(guard.as_ref().map(Pid::from_child));
            Ok((child, Self { leader, strangers, guard, child_ended }))
        }

        /// Collects adopted orphans as they end, so that no zombies pile up.
        pub async fn bury_orphans(&mut self) -> Infallible {
            loop {
                self.child_ended.recv().await;
                self.living_orphans();
            }
        }

        pub fn terminate(&self) {
            self.signal(Signal::TERM);
        }

        pub fn lives(&self) -> bool {
            !self.living_orphans().is_empty() || test_kill_process_group(self.leader).is_ok()
        }

        /// Returns the orphans that the signal reached.
        fn signal(&self, signal: Signal) -> Vec<Pid> {
            let mut orphans = self.living_orphans();
            let _ = kill_process_group(self.leader, signal);
            orphans.retain(|orphan| kill_process(*orphan, signal).is_ok());
            orphans
        }

        fn living_orphans(&self) -> Vec<Pid> {
            let mut orphans = children();
            orphans.retain(|child| {
                *child != self.leader
                    && !self.strangers.contains(child)
                    && matches!(waitpid(Some(*child), WaitOptions::NOHANG), Ok(None))
            });
            orphans
        }
    }

    impl Drop for Family {
        fn drop(&mut self) {
            // Each generation that dies leaves its children to us.
            while let killed @ [_, ..] = &self.signal(Signal::KILL)[..] {
                for orphan in killed {
                    let _ = waitpid(Some(*orphan), WaitOptions::empty());
                }
            }
            if let Some(guard) = &mut self.guard {
                let _ = guard.kill().and_then(|()| guard.wait());
            }
        }
    }

    /// SIGKILL gives us no time to act. This shell, in a group of its own, is told the server's
    /// group, and kills it when we are gone and its input closes.
    fn guard() -> io::Result<std::process::Child> {
        let script = r#"read group || exit; read _; kill -s KILL -- "-$group""#;
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", script]).env_clear().process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    }

    /// The main thread's children, among which orphans are put. Empty except on Linux.
    fn children() -> Vec<Pid> {
        let path = format!("/proc/self/task/{}/children", getpid().as_raw_nonzero());
        let list = std::fs::read_to_string(path).unwrap_or_default();
        list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
    }
}

/// `taskkill` follows the tree from the server down, for as long as the server itself lives.
#[cfg(windows)]
mod imp {
    use std::{convert::Infallible, io};

    use tokio::process::{Child, Command};

    pub struct Family(u32);

    impl Family {
        pub fn found(command: &mut Command) -> io::Result<(Child, Self)> {
            let child = command.kill_on_drop(true).spawn()?;
            let id = child.id().ok_or(io::ErrorKind::NotFound)?;
            Ok((child, Self(id)))
        }

        pub async fn bury_orphans(&mut self) -> Infallible {
            std::future::pending().await
        }

        pub fn terminate(&self) {
            let mut taskkill = std::process::Command::new("taskkill");
            let _ = taskkill.args(["/T", "/F", "/PID", &self.0.to_string()]).output();
        }

        pub fn lives(&self) -> bool {
            false
        }
    }
}
