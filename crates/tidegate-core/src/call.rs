//! A call as the engine sees it: what it asks for, what it holds, and how it went.

use std::num::{NonZeroU64, NonZeroUsize};

use crate::{
    key::Key,
    time::{NEVER, Nanos},
};

/// One gate of an [`Engine`](crate::Engine). It may name another once its gate has been removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LevelId(NonZeroUsize);

impl LevelId {
    pub(crate) fn new(index: usize) -> Self {
        Self(NonZeroUsize::MIN.saturating_add(index))
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.get() - 1
    }
}

/// What a call asks for.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The slots that it takes.
    pub weight: usize,
    /// The memory that its input holds.
    pub bytes: u64,
    /// Its estimated cost against the cost rate.
    pub cost: u64,
    /// The part of that cost which is output, for a dependency that has a quota for each.
    pub output: u32,
    /// Whose call it is.
    pub key: Option<Key>,
    /// The kind of call whose length it is compared with, if the gate has several kinds.
    pub kind: Option<Key>,
    /// Higher goes first.
    pub priority: i32,
    /// Its key's weight among the keys that wait. It must be more than zero.
    pub share: f32,
    /// The member of its pool that did not run its last attempt. It then goes before the others that wait.
    pub refused_by: Option<LevelId>,
    /// Whether it is part of a batch, which `max_wait` and the bounds of the queue do not apply to.
    pub patient: bool,
}

impl Call {
    /// A call that takes one slot and nothing else.
    pub const PLAIN: Self = Self {
        weight: 1,
        bytes: 0,
        cost: 0,
        output: 0,
        key: None,
        kind: None,
        priority: 0,
        share: 1.0,
        refused_by: None,
        patient: false,
    };

    /// Whether slots are all that it takes.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.key.is_none() && self.bytes == 0 && self.cost == 0
    }
}

/// How long a caller will wait, counted from its arrival. Each only shortens the policy's wait.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// The time in which the whole call must end.
    pub finish_within: Nanos,
    /// The time in which it must start. Running out of it is a missed deadline.
    pub start_within: Nanos,
    /// The longest that it is to wait. Running out of it is a timeout.
    pub max_wait: Nanos,
}

impl Patience {
    /// The caller waits for as long as the policy allows.
    pub const ENDLESS: Self = Self { finish_within: NEVER, start_within: NEVER, max_wait: NEVER };
}

/// What a running call holds.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    /// When it started. `None` if it was admitted from a [`Loan`](crate::Loan), and then it holds
    /// nothing but weight.
    pub since: Option<NonZeroU64>,
    /// Its slots.
    pub weight: usize,
    /// Its bytes.
    pub bytes: u64,
    /// The cost that it has been charged.
    pub cost: u64,
    /// Its key.
    pub key: Option<Key>,
    /// The kind of call whose length it is compared with, if the gate has several kinds.
    pub kind: Option<Key>,
    /// The member that it was given to, if it asked a pool.
    pub member: Option<LevelId>,
    /// Its priority.
    pub priority: i64,
}

impl Hold {
    /// What `call` holds if it started at `since`, which is zero for an untimed hold.
    #[inline]
    pub fn new(call: &Call, since: Nanos) -> Self {
        let Call { weight, bytes, cost, key, kind, priority, .. } = *call;
        let (since, priority) = (NonZeroU64::new(since), priority.into());
        Self { since, weight, bytes, cost, key, kind, member: None, priority }
    }

    /// How long it has run. An untimed hold is taken to have just begun.
    #[inline]
    pub fn age(&self, now: Nanos) -> Nanos {
        self.since.map_or(0, |since| now.saturating_sub(since.get()))
    }
}

/// How a call went, as far as the dependency's capacity is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// A whole word, because a byte that is stored and then copied as part of one stalls the processor.
#[repr(usize)]
pub enum Signal {
    /// The dependency did the work. How long it took is worth learning from.
    Success,
    /// The dependency said that it has too much to do: a 429 or 503, say.
    Overloaded,
    /// The call failed, and did not say why. Failures that come and go with the load count as
    /// overload, and others say nothing about capacity.
    Failed,
    /// The dependency refused the connection, lost it, or stopped answering. It trips a breaker.
    Unreachable,
    /// The dependency answered that the call itself was wrong: a 400 or 404, say.
    Invalid,
}

impl Signal {
    /// `Success` for an `Ok`, and `Failed` for an `Err`.
    pub fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Success } else { Self::Failed }
    }
}

/// What some waiting calls add up to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub calls: usize,
    pub weight: u64,
    pub cost: u128,
    pub bytes: u128,
}

impl Load {
    pub fn add(&mut self, call: &Call) {
        self.calls += 1;
        self.weight += call.weight as u64;
        self.cost += u128::from(call.cost);
        self.bytes += u128::from(call.bytes);
    }

    pub fn plus(self, other: Self) -> Self {
        let (calls, weight) = (self.calls + other.calls, self.weight + other.weight);
        Self { calls, weight, cost: self.cost + other.cost, bytes: self.bytes + other.bytes }
    }

    pub fn subtract(&mut self, call: &Call) {
        self.calls -= 1;
        self.weight -= call.weight as u64;
        self.cost -= u128::from(call.cost);
        self.bytes -= u128::from(call.bytes);
    }
}
