//! The one thread on which all of a store's gates are kept supplied.
//!
//! It has a runtime of its own, so that a program whose runtime stalls loses no lease. It ends when
//! the store's last handle has been dropped and its last gate has left.

use std::{io, panic::catch_unwind, sync::Arc, thread, time::Duration};

use tokio::{
    runtime::{Builder, Runtime},
    select,
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::JoinSet,
};

use crate::{connection::Connections, shared_gate::SharedGate};

/// How often to try again for the descriptors that a runtime needs.
const RETRY: Duration = Duration::from_millis(100);

pub(crate) struct Worker(UnboundedSender<SharedGate>);

impl Worker {
    pub fn start(connections: Connections) -> io::Result<Self> {
        let (sender, gates) = unbounded_channel();
        let work = move || runtime().block_on(run(Arc::new(connections), gates));
        thread::Builder::new().name("tidegate-redis".into()).spawn(work)?;
        Ok(Self(sender))
    }

    pub fn add(&self, gate: SharedGate) {
        // The thread receives for as long as this sender lives.
        let _ = self.0.send(gate);
    }
}

fn runtime() -> Runtime {
    let mut has_warned = false;
    loop {
        // Where tokio has its `signal` feature, a lack of descriptors can be a panic.
        let built = catch_unwind(|| Builder::new_current_thread().enable_all().build());
        match built.unwrap_or_else(|_| Err(io::Error::other("tokio could not start"))) {
            Ok(runtime) => return runtime,
            Err(error) if !has_warned => tracing::warn!(%error, "cannot reach the store yet"),
            Err(_) => {}
        }
        has_warned = true;
        thread::sleep(RETRY);
    }
}

async fn run(connections: Arc<Connections>, mut gates: UnboundedReceiver<SharedGate>) {
    let mut running = JoinSet::new();
    loop {
        select! {
            Some(gate) = gates.recv() => drop(running.spawn(gate.run(connections.clone()))),
            Some(_) = running.join_next() => {}
            else => return,
        }
    }
}
