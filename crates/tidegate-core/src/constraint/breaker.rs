//! A circuit breaker: it stops sending calls to a dependency that real calls have shown to be down.
//!
//! It trips at one call that could not reach the dependency, or at several failures in a row. After
//! a rest, one trial call goes. If that is answered, each further success makes room for one more
//! call, so the load doubles with each round until it is back at the limit.

use super::{Block, Constraint, Context, all_if};
use crate::{
    call::{Call, Hold, Load, Signal},
    rejected::Reason,
    settings::Rules,
    stats::Stats,
    time::{Nanos, SECOND},
};

/// A dependency that fails one call in ten trips this once in 100,000 calls.
const FAILURES_IN_A_ROW: u32 = 5;
/// About as long as a process takes to be started again.
const FIRST_REST: Nanos = SECOND;
/// A trial costs one call, so there is no reason to leave a dependency unused for long.
const LONGEST_REST: Nanos = 5 * SECOND;

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Closed,
    /// No call starts before `until`, and then one. It is the trial if it started at `trial`.
    Open { until: Nanos, rest: Nanos, trial: Option<Nanos> },
    /// Only this much weight may run.
    Recovering(usize),
}

#[derive(Default)]
pub(crate) struct Breaker {
    setting: Option<bool>,
    is_pooled: bool,
    /// In a pool, failures are the member's fault only while another member is doing well.
    is_excused: bool,
    failures: u32,
    state: State,
}

impl Breaker {
    #[inline]
    fn is_on(&self) -> bool {
        self.setting.unwrap_or(self.is_pooled)
    }

    /// Says whether the gate is one of several members of a pool, which turns it on by default.
    pub fn set_pooled(&mut self, is_pooled: bool) {
        self.is_pooled = is_pooled;
        self.reset_if_off();
    }

    fn reset_if_off(&mut self) {
        if !self.is_on() {
            (self.state, self.failures) = (State::Closed, 0);
        }
    }

    /// Says, before a call of a pool is observed, whether any other member is healthy.
    pub fn compare(&mut self, has_healthy_peer: bool) {
        self.is_excused = self.is_pooled && !has_healthy_peer;
    }

    pub fn is_healthy(&self) -> bool {
        self.failures == 0 && !matches!(self.state, State::Open { .. })
    }

    /// What a health check found. One that passes brings the next trial forward.
    pub fn note_health(&mut self, now: Nanos, is_healthy: bool) {
        let is_on = self.is_on();
        match &mut self.state {
            State::Open { until, .. } if is_healthy => *until = now.min(*until),
            State::Open { until, .. } => *until = now + LONGEST_REST,
            _ if !is_healthy && is_on => self.trip(now, LONGEST_REST),
            _ => {}
        }
    }

    fn trip(&mut self, now: Nanos, rest: Nanos) {
        self.state = State::Open { until: now.saturating_add(rest), rest, trial: None };
    }

    #[inline]
    fn rests_until(&self, now: Nanos) -> Option<Nanos> {
        let State::Open { until, .. } = self.state else { return None };
        (until > now).then_some(until)
    }

    fn is_trial(&self, hold: &Hold) -> bool {
        matches!(self.state, State::Open { trial: Some(at), .. } if hold.since.is_some_and(|it| it.get() == at))
    }

    /// A trial that ended unseen, or never ran, proves nothing and leaves the way open for another.
    #[inline]
    pub fn give_up_trial(&mut self, hold: &Hold) {
        if self.is_trial(hold)
            && let State::Open { trial, .. } = &mut self.state
        {
            *trial = None;
        }
    }

    fn learn(&mut self, Context { now, limit, .. }: Context, hold: &Hold, signal: Signal) {
        self.failures = match signal {
            Signal::Failed | Signal::Unreachable => self.failures.saturating_add(1),
            Signal::Success | Signal::Overloaded | Signal::Invalid => 0,
        };
        let has_failed = signal == Signal::Failed && !self.is_excused;
        let is_down = signal == Signal::Unreachable;
        match self.state {
            // Calls that were running when it tripped say nothing new.
            State::Open { .. } if !self.is_trial(hold) => {}
            State::Open { rest, .. } if is_down || has_failed => {
                self.trip(now, (2 * rest).min(LONGEST_REST));
            }
            State::Open { .. } => self.state = State::Recovering(2),
            _ if is_down || (has_failed && self.failures >= FAILURES_IN_A_ROW) => {
                self.trip(now, FIRST_REST);
            }
            State::Recovering(room) if room + 1 >= limit => self.state = State::Closed,
            State::Recovering(room) if !has_failed => self.state = State::Recovering(room + 1),
            State::Recovering(_) | State::Closed => {}
        }
    }
}

impl Constraint for Breaker {
    fn configure(&mut self, _: Nanos, rules: &Rules) {
        self.setting = rules.settings().breaker;
        self.reset_if_off();
    }

    /// Callers are told at once, which is what a breaker is for. Those already waiting stay.
    #[inline]
    fn permanent_rejection(&self, now: Nanos, _: &Call) -> Option<Reason> {
        self.rests_until(now).filter(|_| !self.is_pooled).map(|_| Reason::Unavailable)
    }

    #[inline]
    fn blocks(&mut self, context: Context, call: &Call) -> Option<Block> {
        match self.state {
            State::Closed => None,
            State::Open { trial: Some(_), .. } => Some(Block::new(Reason::Unavailable)),
            State::Open { until, .. } => {
                (until > context.now).then_some(Block::until(Reason::Unavailable, until))
            }
            State::Recovering(room) => {
                (call.weight > 0 && context.in_flight >= room).then_some(Block::new(Reason::Full))
            }
        }
    }

    #[inline]
    fn not_before(&self, now: Nanos, _: &Call, _: Load) -> Option<(Nanos, Reason)> {
        Some((self.rests_until(now)?, Reason::Unavailable))
    }

    #[inline]
    fn take(&mut self, context: Context, call: &Call, _: bool) {
        if let State::Open { trial, .. } = &mut self.state {
            *trial = (call.weight > 0).then_some(context.now);
        }
    }

    #[inline]
    fn observe(&mut self, context: Context, hold: &Hold, signal: Option<Signal>) {
        if self.is_on() {
            // A permit that is merely dropped is taken to have been used without trouble.
            self.learn(context, hold, signal.unwrap_or(Signal::Success));
        }
    }

    #[inline]
    fn give_back(&mut self, _: Context, hold: &Hold) {
        self.give_up_trial(hold);
    }

    #[inline]
    fn spare_starts(&self, _: Nanos) -> u64 {
        all_if(!self.is_on())
    }

    fn describe(&self, _: Context, stats: &mut Stats) {
        stats.unavailable = matches!(self.state, State::Open { .. });
    }
}
