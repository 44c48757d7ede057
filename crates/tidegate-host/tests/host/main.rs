//! Gates that share a directory. Each has its own seat and locks, as if it had a process to itself.
//! The binary's tests have the processes that are killed and frozen.
#![cfg(unix)]

mod damage;
mod rates;
mod restart;
mod slots;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use tidegate::{Builder, Gate, Policy};
use tidegate_host::{GateStatus, Host};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

struct Machine {
    host: Host,
    _directory: TempDir,
}

impl Machine {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self { host: Host::at(directory.path().join("state")).unwrap(), _directory: directory }
    }

    fn gate(&self, limit: usize) -> Gate {
        self.share(Gate::builder("db").limit(limit))
    }

    fn share(&self, builder: Builder) -> Gate {
        let gate = builder.policy(Policy::Timeout(PATIENCE)).build().unwrap();
        self.host.share(&gate).unwrap();
        gate
    }

    fn file(&self) -> PathBuf {
        let mut paths =
            self.host.directory().read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.find(|path| path.extension().unwrap() == "gate").unwrap()
    }

    fn until(&self, wanted: impl Fn(&GateStatus) -> bool) {
        until(|| self.host.gates().unwrap().first().is_some_and(&wanted));
    }
}

#[track_caller]
fn until(mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "timed out");
        std::thread::sleep(Duration::from_millis(2));
    }
}
