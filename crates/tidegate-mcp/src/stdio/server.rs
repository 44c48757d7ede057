//! The server's process, from its start to the end of all that it started.

use std::{
    io,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    process::{ChildStdin, ChildStdout, Command},
    sync::oneshot,
};

use super::platform::{ProcessTree, killed_by};

/// From SIGTERM to SIGKILL. Clients allow us 2 s between theirs.
const TERM_GRACE: Duration = Duration::from_millis(1500);
/// Nothing tells us when another process's children end.
const LOOK_EVERY: Duration = Duration::from_millis(10);

pub(super) struct ServerProcess(ProcessTree);

/// How the server ended.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    /// Its own status.
    pub status: ExitStatus,
    /// Whether the gate stopped it.
    pub was_stopped: bool,
}

impl Ended {
    /// The status to exit with: the server's, as a shell would give it, unless it was told to stop.
    pub fn code(&self) -> u8 {
        let own = killed_by(self.status).map(|signal| 128 + signal).or(self.status.code());
        let own = own.and_then(|code| u8::try_from(code).ok()).unwrap_or(1);
        if self.was_stopped { 0 } else { own }
    }
}

impl ServerProcess {
    pub fn start(command: std::process::Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        let (program, has_args) = (command.get_program().to_owned(), command.get_args().len() > 0);
        let mut command = Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let (tree, input, output) = ProcessTree::spawn(command).map_err(|error| {
            let is_phrase = !has_args && program.to_string_lossy().contains(' ');
            let hint = if is_phrase { " (each word must be an argument of its own)" } else { "" };
            let message = format!("cannot start the server {program:?}{hint}: {error}");
            io::Error::new(error.kind(), message)
        })?;
        let (input, output) = input.zip(output).expect("both are piped");
        Ok((Self(tree), input, output))
    }

    /// Waits until it exits or `stop` fires, and then ends it and its descendants.
    pub async fn run_until(self, stop: oneshot::Receiver<()>) -> io::Result<Ended> {
        let mut tree = self.0;
        let was_stopped = tokio::select! {
            biased;
            _ = tree.wait_for_root() => false,
            _ = stop => true,
        };
        tree.terminate();
        let all_gone = async {
            let _ = tree.wait_for_root().await;
            while tree.lives() {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        let _ = tokio::time::timeout(TERM_GRACE, all_gone).await;
        tree.kill_root();
        Ok(Ended { status: tree.wait_for_root().await?, was_stopped })
    }
}
