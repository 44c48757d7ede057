//! The built binary, a dependency that counts its calls, and a plain client.

mod client;
mod dependency;
mod file;
mod process;

use std::{path::Path, time::Duration};

pub use client::{Reply, get, open, send};
pub use dependency::{Body, Call, Dependency, Seen, full};
pub use file::ConfigFile;
pub use process::{Ran, Signal, Tidegate, command, command_under, finish, raise_file_limit, run};

/// Only a failing test waits this long, so it is generous enough for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Awaits `future`, and fails the test instead of hanging.
pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(PATIENCE, future).await;
    result.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// A file's text, by its path from the repository's root.
pub fn from_repository(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}
