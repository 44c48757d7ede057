//! A replica's slots: what to keep, what to ask for, and when that is worth a report.

use std::time::Duration;

use tidegate::store::{Demand, Grant, Lack, Look, Term};
use tokio::time::Instant;

use crate::protocol::{Reply, Slots, from_ms, to_ms};

/// How long slots that nobody else wants are kept after their last use.
const SPARE_FOR: Duration = Duration::from_secs(1);
/// How long a refused call still counts as demand, so that a replica that sheds gets its share.
const REFUSAL_COUNTS_FOR: Duration = Duration::from_millis(100);
/// It counts only in a run of this many. A slot fetched for a call that has gone lies idle until
/// the next, so it is worth fetching only for a replica that is being shut out.
const REFUSALS_THAT_COUNT: u32 = 6;

/// What the last reply said of the replicas' wants.
#[derive(Clone, Copy, Default)]
struct Standing {
    /// The store has no more slots for this replica, and will say when it has.
    exhausted: bool,
    /// Another replica is short.
    contended: bool,
    /// The store grants nothing new for now.
    recovering: bool,
}

pub(crate) struct Lease {
    length: Duration,
    /// What the gate has been granted.
    slots: usize,
    /// When the store may give them away, or `None` while they do not depend on it.
    valid_until: Option<Instant>,
    standing: Standing,
    /// When another replica last had a call waiting for this one's answer to a roll call.
    called_at: Option<Instant>,
    /// The last report that was answered, with `held` as the store now counts it.
    told: Slots,
    report_at: Instant,
    recent_peak: (usize, Instant),
}

impl Lease {
    pub fn new(length: Duration, now: Instant) -> Self {
        Self {
            length,
            slots: 0,
            valid_until: None,
            standing: Standing::default(),
            called_at: None,
            told: Slots::default(),
            report_at: now,
            recent_peak: (0, now),
        }
    }

    /// The slots that the store cannot yet have given to anyone else.
    pub fn valid_slots(&self, now: Instant) -> usize {
        if self.valid_until.is_none_or(|until| now < until) { self.slots } else { 0 }
    }

    /// Whether the store must still have this replica's record.
    pub fn is_running(&self, now: Instant) -> bool {
        self.valid_until.is_some_and(|until| now < until)
    }

    pub fn is_exhausted(&self) -> bool {
        self.standing.exhausted
    }

    pub fn is_recovering(&self) -> bool {
        self.standing.recovering
    }

    /// Whether the store may have given away slots that it last counted as this replica's.
    pub fn has_lapsed(&self, now: Instant) -> bool {
        self.told.held > 0 && self.valid_until.is_some_and(|until| now >= until)
    }

    /// When to look at the gate again if it has no news.
    pub fn look_at(&self, now: Instant) -> Instant {
        // Waiters that give up make no news, and another replica could use their slots.
        let watchful = self.standing.contended && self.slots > 0;
        if watchful { self.report_at.min(now + REFUSAL_COUNTS_FOR) } else { self.report_at }
    }

    /// What to report. `held` is the grant to keep, which the calls in flight may yet exceed.
    pub fn plan(&mut self, demand: &Demand, now: Instant, give_back: bool) -> Slots {
        let queued = usize::try_from(demand.queued_weight).unwrap_or(usize::MAX);
        let paced = demand.rate.is_some() || demand.cost_rate.is_some();
        let waiting = match demand.head.map(|head| head.lack) {
            // A rate may let few of them start, so the request only doubles each time.
            Some(Lack::Slots) if paced => queued.min(demand.in_flight.max(demand.weight)),
            Some(Lack::Slots) => queued,
            Some(Lack::Rate | Lack::Nothing) => demand.weight,
            None => 0,
        };
        // A call that is waiting elsewhere comes before those that have been refused here.
        let since_called = self.called_at.map_or(Duration::MAX, |at| now - at);
        let unmet = demand.shortfall.filter(|it| {
            it.calls >= REFUSALS_THAT_COUNT && it.ago < REFUSAL_COUNTS_FOR.min(since_called)
        });
        let most = demand.limit_in_force.max(demand.weight);
        let want = demand.in_flight.saturating_add(waiting).max(unmet.map_or(0, |it| it.slots));
        let want = if demand.closed { 0 } else { want.min(most) };

        let (peak, since) = self.recent_peak;
        if demand.peak.max(want) >= peak || now >= since + SPARE_FOR {
            self.recent_peak = (demand.peak.max(want), now);
        }
        // `try_acquire` cannot wait for a slot to be fetched, so one is kept ready for it.
        let ready = if demand.tried { demand.weight } else { 0 };
        let keeps_no_spares = self.standing.contended || demand.closed || give_back;
        let spare = if keeps_no_spares { want } else { self.recent_peak.0.max(ready).min(most) };

        // What is given back during a recovery cannot be had again until it is over.
        let keeps_all = self.standing.recovering && !demand.closed && !give_back;
        let held = self.valid_slots(now).min(if keeps_all { usize::MAX } else { spare });
        let (limit, running, need) = (demand.limit, demand.in_flight, demand.weight);
        Slots { limit, held, running, want, spare, need, call_ms: to_ms(demand.call_length) }
    }

    /// Whether the store would act on the difference between `plan` and what it was last told.
    pub fn is_worth_reporting(&self, plan: &Slots, now: Instant) -> bool {
        let wants_more = plan.want > self.told.want.max(self.slots) && !self.standing.exhausted;
        // The store's "no more" was said of a demand that has since gone.
        let is_satisfied = self.standing.exhausted && plan.want <= self.slots;
        let never_fits = plan.need > self.told.need.max(self.slots) && plan.want > self.slots;
        let frees_slots = plan.held < self.told.held;
        let calls_grew = plan.held > 0 && plan.call_ms > self.told.call_ms + to_ms(self.length / 4);
        let changed = plan.limit != self.told.limit || calls_grew;
        now >= self.report_at || wants_more || is_satisfied || never_fits || frees_slots || changed
    }

    /// The gate's grant has been lowered to `slots`.
    pub fn trimmed(&mut self, slots: usize) {
        self.slots = slots;
    }

    /// The gate runs `slots` without the store's word.
    pub fn assume(&mut self, slots: usize) {
        (self.slots, self.valid_until) = (slots, None);
    }

    /// Takes in the reply to a report that was made at `look` and sent at `sent`. Returns the grant
    /// of slots.
    pub fn renew(
        &mut self,
        told: Slots,
        reply: &Reply,
        (look, sent): (Look, Instant),
        now: Instant,
    ) -> Grant {
        let recovering = reply.recovering.is_some();
        // A store that has lost its state takes our word. That is good only for slots whose lease
        // is still running: any others may have gone to a replica that has yet to report.
        self.slots = reply.allowed.min(if recovering { self.valid_slots(now) } else { usize::MAX });
        self.told = Slots { held: reply.held, ..told };
        let exhausted = reply.exhausted || (recovering && told.want > self.slots);
        self.standing = Standing { exhausted, contended: reply.contended, recovering };
        self.called_at = if reply.called { Some(now) } else { self.called_at };

        // A holder renews often, so that a few lost renewals stop no admissions. An idle replica
        // needs only the one in every half lease that the script counts on, and picks its time at
        // random so that thousands of gates do not report together.
        let is_idle = reply.held == 0 && told.want == 0 && !recovering;
        let renewal =
            sent + self.length.mul_f64(if is_idle { 0.3 + fastrand::f64() / 10.0 } else { 0.1 });
        self.report_at = reply.again_ms.map_or(renewal, |ms| renewal.min(now + from_ms(ms)));

        // The store's lease began after `sent`. Admissions stop halfway, which leaves a cut-off
        // replica's calls time to end. The 1% is for clocks that run at different speeds.
        let term =
            Term { from: look, admits_for: self.length / 2, valid_for: self.length * 99 / 100 };
        self.valid_until = Some(sent + term.valid_for);
        let mut grant = Grant::new(self.slots, reply.limit);
        grant.term = Some(term);
        (grant.outlook.report_idle_slots, grant.outlook.suspended) = (reply.contended, recovering);
        grant
    }
}
