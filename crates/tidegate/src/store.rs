//! The handle through which a store supplies a gate with slots. Not part of the stable API.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    Gate, Key,
    engine::{Supply, nanos},
    shared::Core,
    sync::Arc,
};

impl Key {
    /// The hash, which is the same in every process.
    #[doc(hidden)]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The reverse of `to_bits`.
    #[doc(hidden)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        std::num::NonZeroU64::new(bits).map(Self)
    }
}

/// What a gate is using and asking for.
#[derive(Clone, Debug)]
pub struct Demand {
    /// The gate's own limit: the configured one, or the adaptive one if lower.
    pub limit: usize,
    /// The weight that is running.
    pub in_flight: usize,
    /// The calls that are waiting.
    pub queued: usize,
    /// Their weight.
    pub queued_weight: u64,
    /// Whether the gate has been closed, or has lost its last handle.
    pub closed: bool,
    /// Pauses made on this gate since the last look, with the time that each has left.
    pub pauses: Vec<(Option<Key>, Duration)>,
    /// What `settle` has added to or taken from the estimates since the last look.
    pub settled: i128,
}

/// Supplies one gate, which admits nothing beyond what has been granted here.
pub struct Supplier(Arc<Core>);

impl Supplier {
    /// Takes charge of `gate`, with nothing granted. The supplier is not a handle to the gate.
    pub fn attach(gate: &Gate) -> Self {
        let supplier = Self(gate.core().clone());
        supplier.change(|_| ());
        supplier
    }

    fn change(&self, change: impl FnOnce(&mut Supply)) {
        self.0.lock().supply(self.0.level, |supply, _| change(supply));
    }

    /// Lets `slots` run until `until`, and returns the weight in flight at that same instant. The
    /// supplier must go on holding the greater of the two, and may give away the rest.
    pub fn grant(&self, slots: usize, until: Instant) -> usize {
        let mut engine = self.0.lock_untimed();
        let now = engine.read_clock();
        engine.supply(self.0.level, |supply, usage| {
            if now.engine >= supply.until {
                supply.lost_at = supply.until;
            }
            (supply.slots, supply.until) =
                (slots, now.engine.saturating_add(now.left_until(until)));
            usage.in_flight
        })
    }

    /// Says whether the store is unreachable. While it is and no grant is live, calls are refused.
    pub fn set_unavailable(&self, unavailable: bool) {
        self.change(|supply| supply.unavailable = unavailable);
    }

    /// Refuses the calls under `shed` that have waited for an answer since `asked` or before.
    pub fn deny(&self, asked: Instant) {
        let mut engine = self.0.lock_untimed();
        let now = engine.read_clock();
        engine.deny(
            self.0.level,
            now.engine.saturating_sub(nanos(now.instant.saturating_duration_since(asked))),
        );
    }

    /// Applies a pause that another replica made.
    pub fn pause(&self, key: Option<Key>, length: Duration) {
        self.0.lock().pause_here(self.0.level, key, nanos(length));
    }

    /// Looks at the gate, and clears the news.
    pub fn demand(&self) -> Demand {
        let mut engine = self.0.lock();
        let now = engine.now();
        engine.supply(self.0.level, |supply, usage| {
            supply.news = false;
            let left =
                |(key, until): (_, u64)| (key, Duration::from_nanos(until.saturating_sub(now)));
            Demand {
                limit: usage.limit,
                in_flight: usage.in_flight,
                queued: usage.queued,
                queued_weight: usage.queued_weight,
                closed: usage.closed,
                pauses: supply.pauses.drain(..).map(left).collect(),
                settled: std::mem::take(&mut supply.settled),
            }
        })
    }

    /// Ready when a call lacks a grant, a slot beyond the grant has come free, or the gate has been
    /// paused or closed, since the last `demand`.
    pub fn poll_news(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut waker = Some(cx.waker().clone());
        let news = self.0.lock().supply(self.0.level, |supply, _| {
            std::mem::swap(&mut supply.supplier, &mut waker);
            supply.news
        });
        if news { Poll::Ready(()) } else { Poll::Pending }
    }
}
