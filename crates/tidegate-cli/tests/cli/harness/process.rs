//! Running the built binary.

use std::{net::SocketAddr, process::Stdio, time::Duration};

pub use rustix::process::Signal;
use rustix::process::{
    Pid, Resource, Rlimit, WaitId, WaitIdOptions, getrlimit, kill_process, setrlimit, waitid,
};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::watch,
    time::Instant,
};

use super::{PATIENCE, get, soon};

/// Keeps the notices of draining proxies out of the user's own directory.
const HOST_DIR: (&str, &str) = ("TIDEGATE_HOST_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/host"));

/// The binary with these arguments and all three streams piped. It is killed when dropped.
pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    command.args(args).kill_on_drop(true).env("COLUMNS", "100").envs([HOST_DIR]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The same under a limit that the shell's `ulimit` sets, as in `-n 1024`.
pub fn command_under(limit: &str, args: &[&str]) -> Command {
    let mut command = Command::new("sh");
    let script = format!("ulimit {limit} && exec \"$@\"");
    command.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_tidegate")]).args(args);
    command.kill_on_drop(true).stderr(Stdio::piped()).envs([HOST_DIR]);
    command
}

/// Lets the tests open as many files as the system allows, and returns that number.
pub fn raise_file_limit() -> u64 {
    let most = getrlimit(Resource::Nofile).maximum.unwrap_or(10_240);
    let limit = Rlimit { current: Some(most), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    most
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// What it printed.
    pub stdout: String,
    /// What it logged.
    pub stderr: String,
}

/// Runs the binary to its end.
pub async fn run(args: &[&str]) -> Ran {
    finish(&mut command(args)).await
}

/// Runs any command to its end.
pub async fn finish(command: &mut Command) -> Ran {
    let output = soon("the command to end", command.kill_on_drop(true).output()).await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A running binary. It is killed when dropped, and its log is shown if the test fails.
pub struct Tidegate {
    /// The process, with its stdin and stdout still to be taken.
    pub child: Child,
    log: watch::Receiver<String>,
}

impl Tidegate {
    /// Starts the binary with these arguments.
    pub fn start(args: &[&str]) -> Self {
        Self::spawn(&mut command(args))
    }

    /// Starts a [`command`].
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let (sender, log) = watch::channel(String::new());
        tokio::spawn(async move {
            let mut line = Vec::new();
            while stderr.read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
                sender.send_modify(|log| log.push_str(&String::from_utf8_lossy(&line)));
                line.clear();
            }
        });
        Self { child, log }
    }

    /// Starts `proxy` before `upstream` with an admin listener, both on free ports, and `flags` split
    /// at spaces. Returns it with the proxy's address.
    pub async fn proxy(upstream: &str, flags: &str) -> (Self, SocketAddr) {
        let mut args = vec!["proxy", "--upstream", upstream, "--listen", "0", "--admin", "0"];
        args.extend(flags.split_whitespace());
        let this = Self::start(&args);
        let address = this.address("proxy").await;
        (this, address)
    }

    /// Where the `proxy`, `admin` or `lab` listener is, once the log says so.
    pub async fn address(&self, listener: &str) -> SocketAddr {
        let marker = format!("{listener} listening on http://");
        let line = self.logged(&marker).await;
        let rest = line.split_once(&marker).unwrap().1;
        rest.split([' ', '"', '/', ',']).next().unwrap().parse().unwrap()
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        self.log.borrow().clone()
    }

    /// The first line of the log that holds `text`, once there is one.
    pub async fn logged(&self, text: &str) -> String {
        self.logged_times(text, 1).await
    }

    /// The `times`th line of the log that holds `text`, once there is one.
    pub async fn logged_times(&self, text: &str, times: usize) -> String {
        let find = |log: &str| {
            log.lines().filter(|line| line.contains(text)).nth(times - 1).map(String::from)
        };
        let mut log = self.log.clone();
        let found = soon(text, log.wait_for(|log| find(log).is_some())).await;
        find(&found.unwrap_or_else(|_| panic!("it ended without logging {text:?}"))).unwrap()
    }

    /// All of `/status`.
    pub async fn status(&self) -> Value {
        get(self.address("admin").await, "/status").await.json()
    }

    /// One gate's part of `/status`, or null. The gate that flags make is named `default`.
    pub async fn gate(&self, name: &str) -> Value {
        let status = self.status().await;
        let mut gates = status["gates"].as_array().unwrap().iter();
        gates.find(|gate| gate["name"] == name).cloned().unwrap_or_default()
    }

    /// Waits until a gate's part of `/status` satisfies `wanted`, and returns it.
    pub async fn until(&self, name: &str, mut wanted: impl FnMut(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let gate = self.gate(name).await;
            if wanted(&gate) {
                return gate;
            }
            assert!(Instant::now() < deadline, "timed out at {gate:#}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    /// Sends it `Signal::TERM`, `HUP`, `KILL`, `STOP` or `CONT`. After `STOP` it has stopped.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.pid() as i32).unwrap();
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
        }
    }

    /// Waits for it to end, and returns its exit code.
    pub async fn exit(&mut self) -> Option<i32> {
        soon("the process to end", self.child.wait()).await.unwrap().code()
    }
}

impl Drop for Tidegate {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- tidegate's log ---\n{}", self.log());
        }
    }
}
