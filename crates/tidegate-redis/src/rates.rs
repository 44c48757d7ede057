//! A replica's part in the shared rates: what to draw, and what the answer allows.

use std::time::Duration;

use tidegate::{
    Rate,
    store::{Demand, Lack, Rates, Stretch},
};
use tokio::time::Instant;

use crate::protocol::{Draw, Drawn, Meter, Meters, from_ms};

/// The longest that a start may be used after its time. Replicas' starts can bunch by this much.
const LATEST: f64 = 0.25;
/// How long the store's "not yet" is believed. A refund or a new rate can overturn it.
const REFUSAL_STANDS: Duration = Duration::from_millis(250);

/// A rate as the replicas keep it, in seconds.
#[derive(Clone, Copy)]
struct Pace {
    interval: f64,
    early: f64,
}

/// A gate's rates.
#[derive(Clone, Copy)]
struct Paces {
    starts: Option<Pace>,
    cost: Option<Pace>,
    /// How long after its time a start may be used.
    late: f64,
}

impl Paces {
    fn of(demand: &Demand) -> Self {
        let interval = |rate: Rate| rate.period().as_secs_f64() / rate.count() as f64;
        let window = |rate: Rate| rate.period().as_secs_f64().max(1.0);
        let both = [demand.rate, demand.cost_rate].into_iter().flatten();
        let late = both
            .map(|(rate, _)| (window(rate) / 50.0).max(interval(rate) / 2.0))
            .fold(LATEST, f64::min);
        // Late starts could crowd into the next period. The pace is slowed by as much, at most 2%,
        // so that no period holds more than the rate and the burst.
        let pace = |(rate, burst): (Rate, u64)| {
            let interval = interval(rate) * (1.0 + (late - interval(rate)).max(0.0) / window(rate));
            Pace { interval, early: (burst - 1) as f64 * interval }
        };
        Self { starts: demand.rate.map(pace), cost: demand.cost_rate.map(pace), late }
    }
}

/// A draw, and what is needed to read its answer.
pub(crate) struct PlannedDraw {
    pub draw: Draw,
    paces: Paces,
    first_cost: f64,
    each_cost: f64,
}

/// Decides what to draw from the shared rates, and keeps what the store has yet to be told of them.
pub(crate) struct RateBudget {
    /// The calls started since the last draw, and its time.
    started: (u64, Instant),
    /// Corrections of cost that the store has yet to hear of.
    settled_ms: f64,
    /// The store has nothing to give before this.
    draw_at: Instant,
    /// Whether the rates are a key's. A key draws its next start while it waits for a slot of the
    /// gate's, so its starts do not lapse, and it draws only as many as it has lately been using.
    is_for_key: bool,
}

impl RateBudget {
    pub fn new(now: Instant, is_for_key: bool) -> Self {
        Self { started: (0, now), settled_ms: 0.0, draw_at: now, is_for_key }
    }

    /// Takes in a look at the gate, and returns what its next call has to draw.
    pub fn plan(&mut self, demand: &Demand, now: Instant) -> Option<PlannedDraw> {
        let paces = Paces::of(demand);
        self.started.0 += demand.started;
        self.settled_ms +=
            paces.cost.map_or(0.0, |pace| demand.settled as f64 * pace.interval * 1e3);
        let head = demand.head.filter(|head| head.lack == Lack::Rate)?;

        // Starts lapse, so only as many are drawn as have a slot now or are likely to be used.
        let free = demand.limit_in_force.saturating_sub(demand.in_flight) / demand.weight;
        let free = if self.is_for_key { 0 } else { free };
        let (started, since) = (self.started.0 as f64, (now - self.started.1).as_secs_f64());
        let likely = (started * paces.late / since).min(2.0 * started);
        let calls = (demand.queued.min(free) as u64).max(likely as u64).max(1);

        let first_cost = head.cost as f64;
        let each_cost = (demand.queued_cost as f64 / demand.queued.max(1) as f64).ceil();
        let meter = |pace: Pace, first: f64, each: f64| {
            let unit_ms = pace.interval * 1e3;
            let early_ms = pace.early * 1e3;
            Meter { unit_ms, first_ms: first * unit_ms, each_ms: each * unit_ms, early_ms }
        };
        let meters = Meters {
            starts: paces.starts.map(|pace| meter(pace, 1.0, 1.0)),
            cost: paces
                .cost
                .filter(|_| head.cost > 0)
                .map(|pace| meter(pace, first_cost, each_cost)),
        };
        let draw = Draw { calls, waits: demand.waits, late_ms: paces.late * 1e3, meters };
        Some(PlannedDraw { draw, paces, first_cost, each_cost })
    }

    /// When a draw is next worth a report of its own.
    pub fn draw_at(&self) -> Instant {
        self.draw_at
    }

    /// The corrections to report.
    pub fn take_settled(&mut self) -> f64 {
        std::mem::take(&mut self.settled_ms)
    }

    /// The store may or may not have heard of them. An excess is sent again and a refund is not,
    /// so that either mistake slows the rate.
    pub fn unanswered(&mut self, settled_ms: f64) {
        self.settled_ms += settled_ms.max(0.0);
    }

    pub fn drawn(&mut self, ask: &PlannedDraw, drawn: &Drawn, now: Instant) -> Rates {
        self.draw_at = now + from_ms(drawn.again_ms).min(REFUSAL_STANDS);
        if drawn.calls > 0 {
            self.started = (0, now);
        }
        let late = if self.is_for_key { f64::INFINITY } else { ask.paces.late };
        let stretch = |pace: Option<Pace>, begins_ms: Option<f64>, units: f64| {
            let Pace { interval, early } = pace?;
            Some(Stretch { begins_in: from_ms(begins_ms?), units, interval, early, late })
        };
        let calls = drawn.calls as f64;
        let cost = ask.first_cost + (calls - 1.0) * ask.each_cost;
        Rates {
            starts: stretch(ask.paces.starts, drawn.starts_ms, calls),
            cost: stretch(ask.paces.cost, drawn.cost_ms, cost),
            none_for: from_ms(drawn.ready_ms),
            ask_in: from_ms(drawn.ready_ms).min(REFUSAL_STANDS),
        }
    }
}

/// An equal part of the rates among `replicas`, with no end.
pub(crate) fn equal_part(demand: &Demand, replicas: usize) -> Rates {
    let paces = Paces::of(demand);
    let part = |Pace { interval, early }| Stretch {
        begins_in: Duration::ZERO,
        units: f64::INFINITY,
        interval: interval * replicas as f64,
        early,
        late: paces.late,
    };
    Rates { starts: paces.starts.map(part), cost: paces.cost.map(part), ..Rates::default() }
}

/// Ends what `equal_part` began.
pub(crate) fn nothing() -> Rates {
    let none =
        Stretch { begins_in: Duration::ZERO, units: 0.0, interval: 1.0, early: 0.0, late: 0.0 };
    Rates { starts: Some(none), cost: Some(none), ..Rates::default() }
}
