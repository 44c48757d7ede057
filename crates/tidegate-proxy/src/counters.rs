//! What the proxy counts beside its gates, and its few log lines.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use http::StatusCode;
use tidegate_http::Unseen;

use crate::{BoxError, ForwardError, Upstream, failure::Failure};

/// The proxy's figures since it started.
#[derive(Clone, Debug, Default)]
pub struct ProxyStats {
    /// Callers' connections that are open now.
    pub connections: usize,
    /// The upstreams' answers by class, from 1xx to 5xx.
    pub responses: [u64; 5],
    /// Calls that got no whole answer from their upstream, by the error's name in `Proxy-Status`.
    pub upstream_errors: Vec<(&'static str, u64)>,
    /// Failures to accept a connection, as when file descriptors have run out.
    pub accept_errors: u64,
    /// What counts against `max_buffered_bytes` now.
    pub buffered_bytes: usize,
    /// Calls that were refused or cut off because that had no room.
    pub memory_refusals: u64,
}

#[derive(Default)]
pub(crate) struct Counters {
    responses: [AtomicU64; 5],
    failures: [AtomicU64; Failure::ALL.len()],
    accept_errors: AtomicU64,
    memory_refusals: AtomicU64,
    failure_log: Throttle,
    memory_log: Throttle,
    accept_log: Throttle,
}

impl Counters {
    pub fn answered(&self, status: StatusCode) {
        self.responses[usize::from(status.as_u16() / 100).min(5) - 1].fetch_add(1, Relaxed);
    }

    pub fn failed(&self, upstream: &Upstream, error: &ForwardError) {
        self.failures[error.failure() as usize].fetch_add(1, Relaxed);
        if error.failure() == Failure::Upload {
            tracing::debug!(%upstream, "{error}");
        } else if let Some(calls) = self.failure_log.pass() {
            tracing::warn!(%upstream, calls, "{error}");
        }
    }

    /// An answer's body failed after its head had been passed on.
    pub fn broke_off(&self, error: &BoxError) {
        let failure = if error.is::<Unseen>() { Failure::Silent } else { Failure::Closed };
        self.failures[failure as usize].fetch_add(1, Relaxed);
        if let Some(calls) = self.failure_log.pass() {
            tracing::warn!(calls, "an upstream's answer was cut short: {error}");
        }
    }

    pub fn accept_failed(&self, error: &std::io::Error) {
        self.accept_errors.fetch_add(1, Relaxed);
        if self.accept_log.pass().is_some() {
            tracing::warn!("cannot accept a connection: {error}");
        }
    }

    pub fn crowded(&self, connections: usize) {
        if self.accept_log.pass().is_some() {
            tracing::warn!(connections, "at max_connections: new ones wait, and idle ones close");
        }
    }

    pub fn short_of_memory(&self) {
        self.memory_refusals.fetch_add(1, Relaxed);
        if let Some(calls) = self.memory_log.pass() {
            tracing::warn!(calls, "at max_buffered_bytes: calls that need more memory are refused");
        }
    }

    pub fn stats(&self, connections: usize, buffered_bytes: usize) -> ProxyStats {
        let count = |failure: Failure| self.failures[failure as usize].load(Relaxed);
        ProxyStats {
            connections,
            responses: self.responses.each_ref().map(|count| count.load(Relaxed)),
            upstream_errors: Failure::ALL.map(|failure| (failure.name(), count(failure))).into(),
            accept_errors: self.accept_errors.load(Relaxed),
            buffered_bytes,
            memory_refusals: self.memory_refusals.load(Relaxed),
        }
    }
}

/// Lets an event be logged every 5 s, which is within the log's flood limit: when the last was, and
/// the events since.
#[derive(Default)]
struct Throttle(Mutex<(Option<Instant>, u64)>);

impl Throttle {
    /// The events that this line stands for, if it is to be written.
    fn pass(&self) -> Option<u64> {
        let (last, events) = &mut *self.0.lock().expect("nothing panics under this lock");
        *events += 1;
        last.is_none_or(|last| last.elapsed() >= Duration::from_secs(5)).then(|| {
            *last = Some(Instant::now());
            std::mem::take(events)
        })
    }
}
