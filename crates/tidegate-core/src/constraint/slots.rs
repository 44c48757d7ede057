//! The limit on the weight that runs at once, fixed or adaptive.

use super::{Block, Constraint, Context, all_if};
use crate::{
    adaptive::{Adaptive, Sample},
    call::{Call, Hold, Signal},
    rejected::Reason,
    settings::Rules,
    stats::Stats,
    time::Nanos,
};

#[derive(Default)]
pub(crate) struct Slots {
    configured: usize,
    adaptive: Option<Box<Adaptive>>,
    /// The Unix time at which the engine's time was zero, for a limit that is or becomes adaptive.
    origin: Nanos,
    /// Whether the adaptive limit has samples of which the gate's supplier has not been told.
    has_news: bool,
    /// Slots that count as taken, though no call at this gate holds them.
    withheld: usize,
    closed: bool,
}

impl Slots {
    pub fn withhold(&mut self, slots: usize) {
        self.withheld = slots;
    }

    pub fn set_origin(&mut self, origin: Nanos) {
        self.origin = origin;
        self.adaptive.iter_mut().for_each(|adaptive| adaptive.set_origin(origin));
    }

    pub fn adaptive(&mut self) -> Option<&mut Adaptive> {
        self.adaptive.as_deref_mut()
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }
}

impl Constraint for Slots {
    fn configure(&mut self, _: Nanos, rules: &Rules) {
        let learnt = self.adaptive.take();
        self.configured = rules.limit;
        self.adaptive = rules.adaptive_min.map(|min| {
            let max = rules.limit.max(1);
            let mut adaptive = learnt.unwrap_or_else(|| Box::new(Adaptive::new(min, max)));
            adaptive.set_bounds(min, max);
            adaptive.set_origin(self.origin);
            adaptive
        });
    }

    #[inline]
    fn limit(&self) -> usize {
        self.adaptive.as_ref().map_or(usize::MAX, |adaptive| adaptive.limit()).min(self.configured)
    }

    #[inline]
    fn permanent_rejection(&self, _: Nanos, call: &Call) -> Option<Reason> {
        if self.closed {
            return Some(Reason::Closed);
        }
        // A limit of zero is an operator's brake, so its callers are told to come back.
        let reason = if self.configured == 0 { Reason::Full } else { Reason::TooLarge };
        (call.weight > self.configured).then_some(reason)
    }

    #[inline]
    fn blocks(&mut self, context: Context, call: &Call) -> Option<Block> {
        // A call that fits the configured limit but is heavier than the adaptive one runs alone.
        let room = context.limit.max(call.weight).saturating_sub(self.withheld);
        (call.weight > 0 && context.in_flight + call.weight > room)
            .then_some(Block::new(Reason::Full))
    }

    #[inline]
    fn observe(&mut self, context: Context, hold: &Hold, signal: Option<Signal>) {
        if let (Some(adaptive), Some(started)) = (&mut self.adaptive, hold.since) {
            let Context { now, in_flight, .. } = context;
            // A call on its parent's slot is part of that call, unless it has met a refusal.
            if hold.weight > 0 || signal == Some(Signal::Overloaded) {
                let (started, weight) = (started.get(), hold.weight.max(1));
                let in_flight = in_flight.max(weight);
                self.has_news |=
                    adaptive.observe(Sample { started, now, weight, in_flight, signal });
            }
        }
    }

    #[inline]
    fn spare_starts(&self, _: Nanos) -> u64 {
        all_if(!self.closed && self.withheld == 0 && self.adaptive.is_none())
    }

    fn describe(&self, _: Context, stats: &mut Stats) {
        stats.available = stats.available.saturating_sub(self.withheld);
        stats.closed = self.closed;
    }
}
