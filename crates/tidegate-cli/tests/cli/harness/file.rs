//! A config file in a folder of its own.

use std::net::SocketAddr;

use tempfile::TempDir;
use tokio::process::Command;

use super::{Ran, Signal, Tidegate, command, finish};

/// `tidegate.toml`, which is removed when this is dropped.
pub struct ConfigFile(TempDir);

impl ConfigFile {
    /// Writes it.
    pub fn new(content: impl AsRef<[u8]>) -> Self {
        let file = Self(TempDir::new().unwrap());
        file.write(content);
        file
    }

    /// Replaces its content.
    pub fn write(&self, content: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join("tidegate.toml"), content).unwrap();
    }

    /// The binary with these arguments, in the file's folder.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = command(args);
        command.current_dir(self.0.path());
        command
    }

    /// Runs `check` on it, with these variables set.
    pub async fn check(&self, variables: &[(&str, &str)]) -> Ran {
        finish(self.command(&["check", "tidegate.toml"]).envs(variables.iter().copied())).await
    }

    /// Starts `proxy` on it, on free ports and with these variables set.
    pub async fn proxy(&self, variables: &[(&str, &str)]) -> (Tidegate, SocketAddr) {
        let args = ["proxy", "--config", "tidegate.toml", "--listen", "0", "--admin", "0"];
        let proxy = Tidegate::spawn(self.command(&args).envs(variables.iter().copied()));
        let address = proxy.address("proxy").await;
        (proxy, address)
    }

    /// Replaces its content, has `proxy` read it, and returns the log's verdict.
    pub async fn reload(&self, proxy: &Tidegate, content: &str) -> String {
        let before = proxy.log().matches(" reload ").count();
        self.write(content);
        proxy.signal(Signal::HUP);
        proxy.logged_times(" reload ", before + 1).await
    }
}
