//! The callers' side: threads, the listener, and each connection's bounds.

mod accept;
mod activity;
mod call;
mod connection;
mod http2;
mod socket;
mod upload;

use std::{
    io,
    num::NonZeroUsize,
    sync::{
        Arc, Mutex, RwLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use tokio::{
    runtime::{self, Handle},
    sync::{Notify, Semaphore, oneshot},
    task::AbortHandle,
};

use super::{ProxyStats, Table, counters::Counters, router::Router, upstream::Pools};

/// The proxy's threads, and its bounds on callers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerOptions {
    /// The threads that serve connections.
    pub threads: NonZeroUsize,
    /// The most connections open at once. More wait in the listener's backlog.
    pub max_connections: usize,
    /// The largest head of a request.
    pub max_header_bytes: usize,
    /// How long a request's head may take, from its first byte or from a new connection.
    pub header_timeout: Duration,
    /// How long a connection may stay open with no call on it.
    pub idle_timeout: Duration,
    /// How long a caller may read none of its answer, or send none of a body that is awaited.
    pub stall_timeout: Duration,
    /// Whether callers' `X-Forwarded-*` and `Forwarded` headers are kept and added to.
    pub trust_forwarded: bool,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            threads: thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            // Several full queues.
            max_connections: 10_000,
            // Room for large cookies and Kerberos tickets.
            max_header_bytes: 64 * 1024,
            header_timeout: Duration::from_secs(10),
            // Above the 60 s of common load balancers, so that they are the ones to close.
            idle_timeout: Duration::from_secs(75),
            stall_timeout: Duration::from_secs(60),
            trust_forwarded: false,
        }
    }
}

/// What every connection shares.
struct Shared {
    options: ServerOptions,
    router: RwLock<Router>,
    counters: Arc<Counters>,
    /// A permit for each connection that may yet be opened.
    room: Arc<Semaphore>,
    is_draining: AtomicBool,
    /// Tells connections to close if they can: all of them when draining, and otherwise the idle.
    make_room: Notify,
}

/// How a drain ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drained {
    /// The connections that were still open when the grace ran out.
    pub cut: usize,
}

/// A running proxy. Dropping it closes every connection at once.
pub struct Proxy {
    shared: Arc<Shared>,
    pools: Mutex<Pools>,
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
        let (counters, mut pools) = (Arc::default(), Pools::default());
        let shared = Arc::new(Shared {
            router: RwLock::new(Router::new(table, options.trust_forwarded, &counters, &mut pools)),
            counters,
            room: Arc::new(Semaphore::new(options.max_connections)),
            is_draining: AtomicBool::new(false),
            make_room: Notify::new(),
            options,
        });
        let acceptor = accept::start(listener, runtimes, shared.clone())?;
        Ok(Self { shared, pools: pools.into(), acceptor, _workers })
    }

    /// Routes new calls by `table`. Running and waiting calls keep the route that they have,
    /// and upstreams that have not changed keep their connections.
    pub fn reload(&self, table: Table) {
        let Shared { options, router, counters, .. } = &*self.shared;
        let pools = &mut self.pools.lock().expect("nothing panics under this lock");
        pools.forget_unused();
        let old = router.read().expect("nothing panics under this lock");
        let new = old.reloaded(table, options.trust_forwarded, counters, pools);
        drop(old);
        *router.write().expect("nothing panics under this lock") = new;
    }

    /// The figures now.
    pub fn stats(&self) -> ProxyStats {
        self.shared.counters.stats(self.connections())
    }

    fn connections(&self) -> usize {
        self.shared.options.max_connections - self.shared.room.available_permits()
    }

    /// Stops accepting, closes each connection when its calls have ended, and waits at most `grace`
    /// for the last. Close the gates first, so that their waiters are answered.
    pub async fn drain(&self, grace: Duration) -> Drained {
        self.acceptor.abort();
        self.shared.is_draining.store(true, SeqCst);
        self.shared.make_room.notify_waiters();
        let all = self.shared.room.acquire_many(self.shared.options.max_connections as u32);
        drop(tokio::time::timeout(grace, all).await);
        Drained { cut: self.connections() }
    }
}

fn start_worker() -> io::Result<(Handle, oneshot::Sender<()>)> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let (handle, (running, stopped)) = (runtime.handle().clone(), oneshot::channel());
    thread::Builder::new().name("proxy".into()).spawn(move || drop(runtime.block_on(stopped)))?;
    Ok((handle, running))
}
