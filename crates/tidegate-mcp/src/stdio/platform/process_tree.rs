//! An MCP server's process and its descendants.

pub use imp::ProcessTree;
use tokio::process::{ChildStdin, ChildStdout};

/// A tree that has just been started, and those of its root's streams that are piped.
type Spawned = (ProcessTree, Option<ChildStdin>, Option<ChildStdout>);

/// The server leads a process group. On Linux we also adopt orphans, which brings in those that left
/// the group, as a browser started by a server does. Dropping the tree kills them all.
///
/// process-wrap would not do: it adopts nobody, and our SIGKILL would end at most the server itself.
#[cfg(unix)]
mod imp {
    use std::{
        io::{self, Write},
        os::unix::process::CommandExt,
        process::{ExitStatus, Stdio},
    };

    use rustix::process::{
        Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group,
        test_kill_process_group, waitpid,
    };
    use tokio::{
        process::{Child, Command},
        signal::unix::{self, SignalKind, signal},
    };

    pub struct ProcessTree {
        root: Child,
        leader: Pid,
        /// Children of ours that are not the server's: the guard, and any from before an `exec`.
        other_children: Vec<Pid>,
        guard: Option<std::process::Child>,
        child_ended: unix::Signal,
    }

    impl ProcessTree {
        pub fn spawn(mut command: Command) -> io::Result<super::Spawned> {
            #[cfg(target_os = "linux")]
            let _ = rustix::process::set_child_subreaper(Some(getpid()));
            let (mut other_children, child_ended) = (children(), signal(SignalKind::child())?);
            let mut guard = guard().inspect_err(|error| tracing::debug!(%error, "no guard")).ok();
            let mut root = command.process_group(0).spawn()?;
            let leader = root.id().and_then(|id| Pid::from_raw(id as i32));
            let leader = leader.ok_or(io::ErrorKind::NotFound)?;
            if let Some(input) = guard.as_mut().and_then(|guard| guard.stdin.as_mut()) {
                let _ = input.write_all(format!("{}\n", leader.as_raw_nonzero()).as_bytes());
            }
            other_children.extend(guard.as_ref().map(Pid::from_child));
            let (input, output) = (root.stdin.take(), root.stdout.take());
            Ok((Self { root, leader, other_children, guard, child_ended }, input, output))
        }

        /// Meanwhile it collects adopted orphans as they end, so that no zombies pile up.
        pub async fn wait_for_root(&mut self) -> io::Result<ExitStatus> {
            loop {
                tokio::select! {
                    status = self.root.wait() => return status,
                    _ = self.child_ended.recv() => drop(self.living_orphans()),
                }
            }
        }

        pub fn kill_root(&mut self) {
            let _ = self.root.start_kill();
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
                    && !self.other_children.contains(child)
                    && matches!(waitpid(Some(*child), WaitOptions::NOHANG), Ok(None))
            });
            orphans
        }
    }

    impl Drop for ProcessTree {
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

/// The server is put in a job object, which Windows ends with us however we end.
#[cfg(windows)]
mod imp {
    use std::{io, process::ExitStatus};

    use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};
    use tokio::process::Command;

    pub struct ProcessTree(Box<dyn ChildWrapper>);

    impl ProcessTree {
        pub fn spawn(command: Command) -> io::Result<super::Spawned> {
            let mut job = CommandWrap::from(command).wrap(KillOnDrop).wrap(JobObject).spawn()?;
            let (input, output) = (job.stdin().take(), job.stdout().take());
            Ok((Self(job), input, output))
        }

        pub async fn wait_for_root(&mut self) -> io::Result<ExitStatus> {
            self.0.inner_mut().wait().await
        }

        pub fn kill_root(&mut self) {
            let _ = self.0.start_kill();
        }

        /// Windows has no gentler way than killing the whole job.
        pub fn terminate(&mut self) {
            self.kill_root();
        }

        pub fn lives(&self) -> bool {
            false
        }
    }
}
