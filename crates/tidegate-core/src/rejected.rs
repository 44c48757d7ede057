//! What a refused caller is told.

use std::{fmt, sync::Arc, time::Duration};

use crate::settings::{MAX_LIMIT, Policy};

/// Why a gate refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// No slot was free, and the call was not to wait.
    Full,
    /// The queue had no room.
    QueueFull,
    /// The call waited for `max_wait`.
    Timeout,
    /// The call's own deadline passed, or it clearly could not finish by then.
    Deadline,
    /// The `rate` or `cost_rate` allowed no start within the call's wait.
    RateLimited,
    /// The gate or the call's key is paused.
    Paused,
    /// The call's key already runs its `key_limit`.
    KeyLimit,
    /// Waiting and running calls already hold `max_bytes`.
    Bytes,
    /// A call with a higher priority, or of a key with fewer waiters, took its place in a full queue.
    Displaced,
    /// The call's weight, bytes or cost can never fit the configured maximum.
    TooLarge,
    /// Every slot is held by a call that is itself waiting at this gate.
    Nested,
    /// The gate is closed.
    Closed,
    /// The store that shares the limit among replicas cannot be reached.
    StoreUnavailable,
    /// The dependency is down, as its breaker has found, or every member of its pool is.
    Unavailable,
}

impl Reason {
    /// Every reason.
    pub const ALL: &[Reason] = &[
        Self::Full,
        Self::QueueFull,
        Self::Timeout,
        Self::Deadline,
        Self::RateLimited,
        Self::Paused,
        Self::KeyLimit,
        Self::Bytes,
        Self::Displaced,
        Self::TooLarge,
        Self::Nested,
        Self::Closed,
        Self::StoreUnavailable,
        Self::Unavailable,
    ];

    /// The name on the wire and in metrics, such as `queue_full`.
    pub const fn as_str(self) -> &'static str {
        self.words().0
    }

    const fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Full => ("full", "every slot is in use"),
            Self::QueueFull => ("queue_full", "the queue is full"),
            Self::Timeout => ("timeout", "its turn did not come within the longest wait"),
            Self::Deadline => ("deadline", "it cannot finish before its deadline"),
            Self::RateLimited => ("rate_limited", "the rate is used up"),
            Self::Paused => ("paused", "calls are paused"),
            Self::KeyLimit => ("key_limit", "its key is at its own limit"),
            Self::Bytes => ("bytes", "other calls hold all the bytes allowed"),
            Self::Displaced => ("displaced", "another call took its place in the full queue"),
            Self::TooLarge => ("too_large", "it is too large ever to fit"),
            Self::Nested => (
                "nested",
                "every slot is held by a call that is waiting at this gate; share_slot lets a \
                 child run on its parent's slot",
            ),
            Self::Closed => ("closed", "the gate is closed"),
            Self::StoreUnavailable => ("store_unavailable", "the shared store is unreachable"),
            Self::Unavailable => ("unavailable", "the dependency is down"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How far a limit reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Scope {
    /// This process alone.
    #[default]
    Process,
    /// All the replicas that share a store.
    Deployment,
    /// All the processes of one machine that share the gate.
    Host,
}

impl Scope {
    /// The name on the wire: `process`, `host` or `deployment`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Deployment => "deployment",
            Self::Host => "host",
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A call that a gate refused. It did not run, so it is safe to send again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected {
    pub(crate) gate: Arc<str>,
    pub(crate) policy: Policy,
    pub(crate) limit: u32,
    pub(crate) retry_after_ms: Option<std::num::NonZeroU64>,
    pub(crate) reason: Reason,
    pub(crate) scope: Scope,
}

impl Rejected {
    /// Why the call was refused.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// When to come back, jitter included, or `None` if coming back cannot help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after_ms.map(|ms| Duration::from_millis(ms.get()))
    }

    /// The name of the gate that stood in the way. It may be one that the caller's gate is within.
    pub fn gate(&self) -> &str {
        &self.gate
    }

    /// That gate's limit at the time.
    pub fn limit(&self) -> usize {
        self.limit as usize
    }

    /// The policy that the call was under.
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// Whether what stood in the way is this process's own or shared among replicas.
    pub fn scope(&self) -> Scope {
        self.scope
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { gate, scope, .. } = self;
        let (why, policy) = (self.reason.words().1, self.policy.kind());
        write!(f, "gate {gate:?} refused the call: {why} (")?;
        match self.limit() {
            MAX_LIMIT => write!(f, "no limit, policy {policy})")?,
            limit => write!(f, "limit {limit} per {scope}, policy {policy})")?,
        }
        match self.retry_after() {
            Some(wait) => write!(f, "; retry in {wait:?}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Rejected {}
