//! Limits that a machine's processes share.

mod failures;
mod mixed;
mod restart;
mod run;
mod signals;
mod status;

use std::{net::SocketAddr, time::Duration};

use tempfile::TempDir;
use tidegate_host::{GateStatus, Host};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{ChildStdout, Command},
};

use crate::harness::{Dependency, Ran, Tidegate, command, finish, soon};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host-peers");

/// A directory of state that belongs to one test.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn host(&self) -> Host {
        Host::at(self.0.path()).unwrap()
    }

    /// The file of its only gate.
    fn file(&self) -> std::path::PathBuf {
        let mut paths = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.find(|path| path.extension().unwrap() == "gate").unwrap()
    }

    /// The binary with `line` split at spaces. A script finds the binary in `$TIDEGATE`.
    fn command(&self, line: &str) -> Command {
        let mut command = command(&line.split_whitespace().collect::<Vec<_>>());
        command.env(Host::DIRECTORY_VARIABLE, self.0.path());
        command.env("TIDEGATE", env!("CARGO_BIN_EXE_tidegate"));
        command
    }

    fn script(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command(&format!("run --name db {flags} -- sh -c"));
        command.arg(script);
        command
    }

    async fn run(&self, flags: &str, script: &str) -> Ran {
        finish(&mut self.script(flags, script)).await
    }

    /// Whether a gate of `limit` has a slot free.
    async fn has_room(&self, limit: usize) -> bool {
        let ran = self.run(&format!("--limit {limit} --policy shed"), "true").await;
        assert!(matches!(ran.code, Some(0 | 75)), "{ran:?}");
        ran.code == Some(0)
    }

    async fn proxy(&self, dependency: &Dependency, flags: &str) -> (Tidegate, SocketAddr) {
        let line = format!("proxy --threads 1 --upstream {} {flags}", dependency.url());
        let proxy = Tidegate::spawn(&mut self.command(&line));
        let address = proxy.address("proxy").await;
        (proxy, address)
    }

    /// A proxy on the host-wide gate `db`.
    async fn member(&self, dependency: &Dependency, flags: &str) -> (Tidegate, SocketAddr) {
        self.proxy(dependency, &format!("--listen 0 --host-wide --name db {flags}")).await
    }

    async fn until(&self, wanted: impl Fn(&GateStatus) -> bool) -> GateStatus {
        soon("the gate's status", async {
            loop {
                match self.host().gates().unwrap().into_iter().find(&wanted) {
                    Some(gate) => return gate,
                    None => tokio::time::sleep(Duration::from_millis(5)).await,
                }
            }
        })
        .await
    }
}

/// A run whose output is read line by line.
struct Running {
    process: Tidegate,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(mut command: Command) -> Self {
        let mut process = Tidegate::spawn(&mut command);
        Self { lines: BufReader::new(process.child.stdout.take().unwrap()).lines(), process }
    }

    async fn line(&mut self) -> Option<String> {
        soon("a line", self.lines.next_line()).await.unwrap()
    }

    /// Closes its input, which ends a `cat`.
    fn end_input(&mut self) {
        self.process.child.stdin = None;
    }
}
