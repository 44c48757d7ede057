//! The server's settings.

use std::{num::NonZeroUsize, thread, time::Duration};

use crate::Table;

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
    /// The bytes a second below which an awaited body uses up `stall_timeout`. Zero allows any pace.
    pub min_upload_rate: u64,
    /// The most that callers can make the proxy hold, beyond 32 KiB for each connection. By default
    /// it is half as much again as the largest `max_bytes` of a route's gate, and at least 384 MiB.
    pub max_buffered_bytes: Option<u64>,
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
            // 2 kbit/s, which the worst mobile link can do.
            min_upload_rate: 256,
            max_buffered_bytes: None,
            trust_forwarded: false,
        }
    }
}

impl ServerOptions {
    /// `max_buffered_bytes`, or its default: enough that a gate's own `max_bytes` is met first.
    pub(super) fn memory_limit(&self, table: &Table) -> u64 {
        self.max_buffered_bytes.unwrap_or_else(|| {
            let gates = table.routes.iter().filter_map(|route| route.gate.as_ref());
            let largest =
                gates.filter_map(|gate| gate.settings().max_bytes).fold(256 << 20, u64::max);
            largest.saturating_add(largest / 2)
        })
    }
}
