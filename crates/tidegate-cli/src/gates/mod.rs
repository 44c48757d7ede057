//! The process's gates.

mod defaults;
mod entry;
mod plan;
mod reload;
mod report;
mod restart;
mod succession;
mod withholding;

use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, Ordering::Relaxed},
};

pub use defaults::Defaults;
use entry::Entry;
pub use entry::{Listed, describe};
pub use plan::{Plan, Role, RouteRef, highest_limit, member_address, stated_limit};
use tidegate::{Gate, Settings};
use tokio::task::JoinHandle;

use crate::{
    logs,
    store::{self, Store},
};

/// Builds the process's gates, and lists them for the admin listener. Clones share the list.
#[derive(Clone)]
pub struct Gates(Arc<Shared>);

struct Shared {
    store: Store,
    /// Each gate comes after the one that it is within.
    entries: Mutex<Vec<Entry>>,
    closed: AtomicBool,
    /// A gate that nobody asks. Pools' gates and their members are built beside it, to share a lock.
    pool_anchor: Gate,
    /// The task that passes on slots after the latest reload.
    settling: Mutex<Option<JoinHandle<()>>>,
}

impl Gates {
    /// An empty list, whose gates will be shared as `options` say.
    pub fn new(options: &store::Options) -> anyhow::Result<Self> {
        let store = Store::new(options)?;
        let shared = Arc::new(Shared {
            store,
            entries: Mutex::default(),
            settling: Mutex::default(),
            closed: false.into(),
            pool_anchor: Gate::new(1),
        });
        tokio::spawn(report::log_rejections(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    /// Builds a gate, shares it with the replicas, lists it and logs its limit and scope.
    pub fn open(
        &self,
        name: &str,
        settings: &Settings,
        within: Option<&Gate>,
    ) -> anyhow::Result<Gate> {
        let listed = self.build(name, self.0.store.local(settings)?, within, true, false)?;
        logs::announce(&listed);
        self.entries().push(Entry::new(listed.clone()));
        Ok(listed.gate)
    }

    fn build(
        &self,
        name: &str,
        settings: Settings,
        within: Option<&Gate>,
        shared: bool,
        is_pooled: bool,
    ) -> anyhow::Result<Listed> {
        let builder = Gate::builder(name).settings(settings);
        let builder = if is_pooled { builder.beside(&self.0.pool_anchor) } else { builder };
        let gate = within.into_iter().fold(builder, tidegate::Builder::within).build()?;
        if shared {
            self.0.store.attach(&gate)?;
        }
        Ok(Listed {
            gate,
            within: within.map(|outer| outer.name().into()),
            withheld: 0,
            member: None,
        })
    }

    /// What a gate last heard from the store, if it is shared through one.
    pub fn store_status(&self, gate: &str) -> Option<tidegate_redis::Status> {
        self.0.store.status(gate)
    }

    /// The gates in use, each after the one that it is within.
    pub fn list(&self) -> Vec<Listed> {
        self.select(|entry| !entry.retired)
    }

    /// The gates that a reload has removed or replaced, and whose calls have not all ended.
    pub fn retiring(&self) -> Vec<Listed> {
        self.select(|entry| entry.retired)
    }

    /// Refuses waiters and newcomers at every gate, which also fails `/readyz`.
    pub fn close(&self) {
        self.0.closed.store(true, Relaxed);
        self.select(|_| true).iter().for_each(|listed| listed.gate.close());
    }

    /// Whether the process is draining.
    pub fn is_closed(&self) -> bool {
        self.0.closed.load(Relaxed)
    }

    /// Waits until no gate that has been closed has a call running.
    pub async fn idle(&self) {
        for listed in self.select(|_| true) {
            listed.gate.idle().await;
        }
    }

    /// Gives this replica's slots back to the store. The last thing to do before exiting.
    pub async fn leave(&self) {
        self.0.store.leave().await;
    }

    fn select(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Listed> {
        let entries = self.entries();
        entries.iter().filter(|entry| wanted(entry)).map(|entry| entry.listed.clone()).collect()
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
