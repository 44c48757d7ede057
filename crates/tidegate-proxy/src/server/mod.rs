//! The callers' side: threads, the listener, and each connection's bounds.

mod accept;
mod activity;
mod call;
mod connection;
mod http2;
mod options;
mod read_buffer;
mod socket;
mod state;
mod upload;

use std::{
    io,
    sync::{
        Arc, Mutex, RwLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

pub use options::ServerOptions;
use state::ServerState;
use tokio::{
    runtime::{self, Handle},
    sync::{Notify, Semaphore, oneshot},
    task::{AbortHandle, JoinSet},
};

use crate::{
    ProxyStats, Table, memory::MemoryBound, pools::health, router::Router,
    upstream::ConnectionPools,
};

/// How a drain ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drained {
    /// The connections that were still open when the grace ran out.
    pub cut: usize,
}

/// A running proxy. Dropping it closes every connection at once.
pub struct Proxy {
    server: Arc<ServerState>,
    pools: Mutex<ConnectionPools>,
    /// The tasks that ask members for their health paths, and where they run.
    health_checks: Mutex<(JoinSet<()>, Handle)>,
    acceptor: AbortHandle,
    /// Each worker runs until its sender is dropped.
    _workers: Vec<oneshot::Sender<()>>,
}

impl Proxy {
    /// Serves `listener` on threads of its own.
    pub fn start(
        listener: std::net::TcpListener,
        mut options: ServerOptions,
        table: Table,
    ) -> io::Result<Self> {
        // The most that a semaphore can be asked for at once on any platform.
        options.max_connections = options.max_connections.min(1 << 28);
        let workers = (0..options.threads.get()).map(|_| start_worker());
        let (runtimes, _workers): (Vec<_>, _) = workers.collect::<io::Result<_>>()?;
        let (counters, mut pools) = (Arc::default(), ConnectionPools::default());
        let memory = Arc::new(MemoryBound::default());
        memory.set_limit(options.memory_limit(&table));
        let server = Arc::new(ServerState {
            router: Arc::new(RwLock::new(Router::new(
                table,
                options.trust_forwarded,
                &counters,
                &mut pools,
            ))),
            counters,
            memory,
            since_crowded: Default::default(),
            room: Arc::new(Semaphore::new(options.max_connections)),
            is_draining: AtomicBool::new(false),
            make_room: Notify::new(),
            options,
        });
        let first: Handle = Handle::clone(&runtimes[0]);
        let checks =
            health::start_checks(&server.router.read().expect("nobody else has it yet"), &first);
        let acceptor = accept::start(listener, runtimes, server.clone())?;
        Ok(Self {
            server,
            pools: pools.into(),
            health_checks: (checks, first).into(),
            acceptor,
            _workers,
        })
    }

    /// Routes new calls by `table`. Running and waiting calls keep the route that they have,
    /// and upstreams that have not changed keep their connections.
    pub fn reload(&self, table: Table) {
        let ServerState { options, router, counters, memory, .. } = &*self.server;
        memory.set_limit(options.memory_limit(&table));
        let pools = &mut self.pools.lock().expect("nothing panics under this lock");
        pools.forget_unused();
        let old = router.read().expect("nothing panics under this lock");
        let new = old.reloaded(table, options.trust_forwarded, counters, pools);
        drop(old);
        let (checks, runtime) =
            &mut *self.health_checks.lock().expect("nothing panics under this lock");
        *checks = health::start_checks(&new, runtime);
        *router.write().expect("nothing panics under this lock") = new;
    }

    /// The figures now.
    pub fn stats(&self) -> ProxyStats {
        self.server.counters.stats(self.server.connections(), self.server.memory.used())
    }

    /// The figures of the model calls at each gate that has had any, by the gate's name.
    pub fn model_stats(&self) -> Vec<(String, tidegate_llm::ModelsStats)> {
        let gates =
            self.server.router.read().expect("nothing panics under this lock").model_gates.clone();
        gates.stats()
    }

    /// The tokens of each tenant's model calls, by its name.
    pub fn tenant_tokens(&self) -> Vec<(String, tidegate_llm::Tokens)> {
        let tenants = self.server.router.read().expect("nothing panics under this lock").tenants();
        tenants.iter().map(|tenant| (tenant.name.clone(), tenant.tally.tokens())).collect()
    }

    /// Stops accepting, closes each connection when its calls have ended, and waits at most `grace`
    /// for the last. Close the gates first, so that their waiters are answered.
    pub async fn drain(&self, grace: Duration) -> Drained {
        self.acceptor.abort();
        self.server.is_draining.store(true, SeqCst);
        self.server.make_room.notify_waiters();
        let all = self.server.room.acquire_many(self.server.options.max_connections as u32);
        drop(tokio::time::timeout(grace, all).await);
        Drained { cut: self.server.connections() }
    }
}

fn start_worker() -> io::Result<(Handle, oneshot::Sender<()>)> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, (running, stopped)) = (runtime.handle().clone(), oneshot::channel());
    thread::Builder::new().name("proxy".into()).spawn(move || drop(runtime.block_on(stopped)))?;
    Ok((handle, running))
}
