//! What all connections share.

use std::{
    sync::{Arc, RwLock, atomic::AtomicBool},
    time::Duration,
};

use tokio::sync::{Notify, Semaphore};

use super::{ServerOptions, activity::WaitClock};
use crate::{counters::Counters, memory::MemoryBound, router::Router};

/// When connections are short, one that has done nothing useful for this long is closed.
pub(super) const SPARE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct ServerState {
    pub options: ServerOptions,
    pub router: Arc<RwLock<Router>>,
    pub counters: Arc<Counters>,
    pub memory: Arc<MemoryBound>,
    /// A permit for each connection that may yet be opened.
    pub room: Arc<Semaphore>,
    pub is_draining: AtomicBool,
    /// Tells connections to close if they can: all of them when draining, and otherwise the spare.
    pub make_room: Notify,
    /// Restarted whenever a new connection finds no room.
    pub since_crowded: WaitClock,
}

impl ServerState {
    pub fn connections(&self) -> usize {
        self.options.max_connections - self.room.available_permits()
    }

    /// Whether new connections have lately had to wait, so that none should be kept between calls.
    pub fn is_crowded(&self) -> bool {
        self.since_crowded.waited().is_some_and(|time| time < SPARE_AFTER)
    }
}
