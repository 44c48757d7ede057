//! The process's gates.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tidegate::{Gate, Limit, Order, PolicyKind, Settings};

use crate::{
    logs,
    store::{self, Store},
};

/// Where a command's defaults differ from the library's.
pub struct Defaults {
    max_wait: Duration,
    order: Order,
}

impl Defaults {
    /// HTTP callers give up, so the newest is served first while they do.
    pub const PROXY: Self = Self { max_wait: Duration::from_secs(30), order: Order::Auto };
    /// Tools have state, so calls keep their order. Common clients give up after 60 s.
    pub const MCP: Self = Self { max_wait: Duration::from_secs(45), order: Order::Fifo };

    /// Fills in what was not given. Everything ends up bounded, under `block` too.
    pub fn fill(&self, mut settings: Settings) -> Settings {
        if *settings.policy.get_or_insert(PolicyKind::Timeout) == PolicyKind::Timeout {
            settings.max_wait.get_or_insert(self.max_wait);
        }
        settings.order.get_or_insert(self.order);
        settings.queue.get_or_insert(1024);
        settings.max_bytes.get_or_insert(256 << 20);
        settings.call_timeout.get_or_insert(Duration::from_secs(600));
        settings
    }
}

/// Builds the process's gates, and lists them for the admin listener. Clones share the list.
#[derive(Clone)]
pub struct Gates(Arc<Shared>);

struct Shared {
    store: Store,
    listed: Mutex<Vec<Listed>>,
}

/// A gate and its place.
#[derive(Clone)]
pub struct Listed {
    /// The gate.
    pub gate: Gate,
    /// The name of the gate that it is within.
    pub within: Option<String>,
}

impl Gates {
    /// An empty list, whose gates will be shared as `options` say.
    pub async fn new(options: &store::Options) -> anyhow::Result<Self> {
        let store = Store::open(options).await?;
        Ok(Self(Arc::new(Shared { store, listed: Mutex::default() })))
    }

    /// Builds a gate, shares it with the replicas, lists it and logs its limit and scope.
    pub fn open(
        &self,
        name: &str,
        settings: &Settings,
        within: Option<&Gate>,
    ) -> anyhow::Result<Gate> {
        let builder = Gate::builder(name).settings(self.0.store.local(settings)?);
        let gate = within.into_iter().fold(builder, tidegate::Builder::within).build()?;
        self.0.store.attach(&gate)?;
        let listed = Listed { gate: gate.clone(), within: within.map(|outer| outer.name().into()) };
        logs::announce(&listed);
        self.listed().push(listed);
        Ok(gate)
    }

    /// The gates, in the order in which they were opened.
    pub fn list(&self) -> Vec<Listed> {
        self.listed().clone()
    }

    /// Refuses waiters and newcomers at every gate, which also fails `/readyz`.
    pub fn close(&self) {
        self.list().iter().for_each(|listed| listed.gate.close());
    }

    /// Gives this replica's slots back to the store. The last thing to do before exiting.
    pub async fn leave(&self) {
        self.0.store.leave().await;
    }

    fn listed(&self) -> MutexGuard<'_, Vec<Listed>> {
        self.0.listed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Display for Listed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (settings, stats) = (self.gate.settings(), self.gate.stats());
        let limit = settings.limit.unwrap_or(Limit::Fixed(stats.limit));
        write!(f, "gate {:?}: limit {limit} per {}", stats.name, stats.scope)?;
        self.within.iter().try_for_each(|outer| write!(f, ", within {outer:?}"))
    }
}
