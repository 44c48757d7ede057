//! Real store processes on loopback. The binary's tests and the benchmarks use this file too.
//!
//! They run `redis-server`, or the program in `TIDEGATE_TEST_STORE`, such as `valkey-server`.
#![allow(dead_code, reason = "each user needs a part")]

use std::{
    fs::{self, File},
    net::TcpListener,
    process::{Child, Command},
    time::Duration,
};

use redis::{FromRedisValue, RedisResult};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;
use tidegate::Gate;
use tidegate_redis::Store;

/// Polls until `test` holds, and fails after a time that no healthy run comes near.
pub async fn until(what: &str, mut test: impl FnMut() -> bool) {
    let holds = async {
        while !test() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let outcome = tokio::time::timeout(Duration::from_secs(40), holds).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting until {what}"));
}

/// Below the range from which the system picks ports, so that it is still free for a restart.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..30_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Server {
    pub port: u16,
    pub dir: TempDir,
    sentinel: bool,
    child: Option<Child>,
}

impl Server {
    pub async fn start() -> Self {
        Self::with("").await
    }

    /// `config` may use `{port}` and `{dir}`.
    pub async fn with(config: &str) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let sentinel = config.contains("sentinel monitor");
        let storage = if sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
        let config = format!("bind 127.0.0.1\nport {{port}}\ndir {{dir}}\n{storage}{config}\n")
            .replace("{port}", &port.to_string())
            .replace("{dir}", dir.path().to_str().unwrap());
        fs::write(dir.path().join("config"), config).unwrap();
        let mut server = Self { port, dir, sentinel, child: None };
        server.restart().await;
        server
    }

    /// Kills the server if it is running, and starts it again, empty.
    pub async fn restart(&mut self) {
        self.kill();
        let program = std::env::var("TIDEGATE_TEST_STORE").unwrap_or("redis-server".into());
        let log = self.dir.path().join("log");
        let mut command = Command::new(&program);
        command.arg(self.dir.path().join("config")).args(self.sentinel.then_some("--sentinel"));
        let child = command.stdout(File::create(&log).unwrap()).spawn();
        let child = self.child.insert(child.unwrap_or_else(|error| panic!("{program}: {error}")));
        until("the server is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "{program} exited:\n{log}");
            log.contains("eady to accept") || log.contains("+monitor")
        })
        .await;
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn freeze(&self) {
        let pid = Pid::from_child(self.child.as_ref().unwrap());
        kill_process(pid, Signal::STOP).unwrap();
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
    }

    pub fn thaw(&self) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), Signal::CONT).unwrap();
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> RedisResult<redis::Connection> {
        redis::Client::open(self.url())?.get_connection()
    }

    pub fn try_run<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        let mut command = redis::Cmd::new();
        command.arg(line.split(' ').collect::<Vec<_>>()).query(&mut self.connect()?)
    }

    pub fn run<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_run(line).unwrap()
    }

    /// A server that changes its role cuts its clients off, and has then said nothing.
    pub fn says(&self, line: &str, text: &str) -> bool {
        self.try_run::<String>(line).is_ok_and(|answer| answer.contains(text))
    }

    /// Its own word for how long the holders of the gate `test` would keep their slots if they were
    /// lost now, which no slow machine can stretch.
    pub fn keeps_slots_for_ms(&self) -> f64 {
        let state: String = self.run("GET tidegate:v1:{test}");
        let state: serde_json::Value = serde_json::from_str(&state).unwrap();
        let holders = state["replicas"].as_array().unwrap().iter().filter(|it| it["held"] != 0);
        holders.map(|holder| holder["expires"].as_f64().unwrap()).fold(0.0, f64::max)
    }

    /// Waits until it has heard that the holders' calls are short.
    pub async fn knows_calls_are_short(&self) {
        until("no holder guesses", || self.keeps_slots_for_ms() < 30_000.0).await;
    }

    /// The commands that it has run, those within scripts included.
    pub fn commands(&self) -> u64 {
        self.run::<redis::InfoDict>("INFO stats").get("total_commands_processed").unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Gets a name's first use over with, in the shortest lease that there is.
pub async fn prime(url: &str, name: &str) {
    let gate = Gate::builder(name).limit(1).build().unwrap();
    let store = Store::new(url).unwrap().lease(Duration::from_millis(100)).unwrap();
    let replica = store.share(&gate).unwrap();
    let ready = tokio::time::timeout(Duration::from_secs(40), replica.ready()).await;
    ready.unwrap_or_else(|_| panic!("the store never granted: {replica:?}"));
    gate.close();
    replica.leave().await;
}

/// A master, its standby, and a sentinel that watches them as `main`.
pub struct Watched {
    pub master: Server,
    pub standby: Server,
    pub sentinel: Server,
}

impl Watched {
    pub async fn start() -> Self {
        let master = Server::start().await;
        let standby = Server::with(&format!("replicaof 127.0.0.1 {}", master.port)).await;
        until("the standby follows", || master.says("INFO replication", "state=online")).await;
        let watch = format!("sentinel monitor main 127.0.0.1 {} 1", master.port);
        let timing =
            "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 2000";
        let sentinel = Server::with(&format!("{watch}\n{timing}")).await;
        until("the sentinel knows the standby", || {
            let standbys: Vec<Vec<String>> = sentinel.run("SENTINEL REPLICAS main");
            standbys.concat().windows(2).any(|pair| pair == ["master-link-status", "ok"])
        })
        .await;
        Self { master, standby, sentinel }
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://127.0.0.1:{}/main", self.sentinel.port)
    }

    /// Whether a replica has reported to the standby since it became the master.
    pub fn has_moved(&self) -> bool {
        self.standby.says("INFO commandstats", "cmdstat_eval")
    }
}
