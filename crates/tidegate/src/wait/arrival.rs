//! Bringing a call to its gate: by the fast path if that has room, and otherwise to the engine.

use std::{sync::Arc, task::Waker};

use tidegate_core::{Arrival, Hold, LevelId, NEVER, Nanos, Reason, Rejected, Ticket, nanos};
use tokio::time::Instant;

use crate::{job::Job, options::CallOptions, permit::Permit, shared::GateRef, warnings::Warning};

/// The part of a permit that its call's options do not say. It is small enough to stay in registers.
pub(super) struct Grant {
    gate: GateRef,
    /// When it started, or zero if the fast path admitted it.
    since: Nanos,
    member: Option<LevelId>,
}

impl Grant {
    #[inline(always)]
    fn untimed(gate: GateRef) -> Self {
        Self { gate, since: 0, member: None }
    }

    #[inline(always)]
    fn of(gate: &GateRef, hold: Hold) -> Self {
        Self { gate: gate.clone(), since: hold.since.map_or(0, Nanos::from), member: hold.member }
    }
}

/// What became of a call that was not refused on arrival.
pub(super) enum Entry {
    Admitted(Grant),
    Queued(Ticket),
}

/// What the caller brings besides its options, for the case that it has to wait.
pub(super) struct Caller<'a, P> {
    /// Shortens the wait that its options allow.
    pub max_wait: Nanos,
    pub waker: Option<&'a Waker>,
    /// Finds the running call that is waiting for this one.
    pub parent: P,
}

#[inline(always)]
pub(super) fn take_fast(gate: &GateRef, options: &CallOptions) -> Option<Grant> {
    options.may_skip_lock().then(|| gate.take(options.call.weight))?.map(Grant::untimed)
}

#[inline(always)]
pub(super) fn permit(Grant { gate, since, member }: Grant, options: &CallOptions) -> Permit {
    let hold = Hold { member, ..Hold::new(&options.call, since) };
    Permit::new(gate, hold, options.label.as_ref())
}

/// `arrive`, for a caller that is itself inlined into the user's code.
#[inline(never)]
pub(super) fn arrive_out_of_line(
    gate: &GateRef,
    options: &CallOptions,
    caller: Caller<'_, impl FnOnce() -> Option<Arc<Job>>>,
) -> Result<Entry, Rejected> {
    arrive(gate, options, caller)
}

#[inline(always)]
pub(super) fn arrive(
    gate: &GateRef,
    options: &CallOptions,
    caller: Caller<'_, impl FnOnce() -> Option<Arc<Job>>>,
) -> Result<Entry, Rejected> {
    let (call, now) = (&options.call, Instant::now());
    let plain_weight = options.may_skip_lock().then_some(call.weight);
    let mut engine = match gate.lock_or_take(now, plain_weight) {
        Ok(engine) => engine,
        Err(taken) => return Ok(Entry::Admitted(Grant::untimed(taken))),
    };
    if plain_weight.is_some() {
        engine.lend_on_leaving(gate);
    }
    let mut patience = options.patience_at(now);
    patience.max_wait = patience.max_wait.min(caller.max_wait);
    let ticket = match engine.arrive(gate.level, call, patience) {
        Arrival::Admitted(hold) => return Ok(Entry::Admitted(Grant::of(gate, hold))),
        Arrival::Queued(ticket) => ticket,
        Arrival::Refused(rejected) => {
            drop(engine);
            return Err(traced(gate, rejected));
        }
    };
    engine.follow_clock(now);
    engine.set_waker(ticket, caller.waker);
    // A job's lock is never taken under the engine's.
    drop(engine);
    match (caller.parent)() {
        Some(parent) => nest(gate, ticket, &parent),
        None => Ok(Entry::Queued(ticket)),
    }
}

/// Tells the engine which running calls wait for a waiter, and gives it their deadline.
fn nest(gate: &GateRef, ticket: Ticket, parent: &Arc<Job>) -> Result<Entry, Rejected> {
    let (holdings, deadline) = (parent.holdings(gate), parent.deadline_for_child());
    let now = Instant::now();
    let time_left = deadline.map_or(NEVER, |at| nanos(at.saturating_duration_since(now)));
    let mut engine = gate.lock_at(now);
    engine.nest(ticket, holdings, time_left);
    let Some(answer) = engine.collect(ticket) else { return Ok(Entry::Queued(ticket)) };
    engine.set_waker(ticket, None);
    drop(engine);
    answer.map(|hold| Entry::Admitted(Grant::of(gate, hold))).map_err(|why| traced(gate, why))
}

/// A waiter's answer, which uses up its ticket. Until there is one, `waker` is the one to wake.
#[inline(always)]
pub(super) fn collect(gate: &GateRef, ticket: Ticket, waker: &Waker) -> Result<Entry, Rejected> {
    let mut engine = gate.lock_untimed();
    if engine.needs_time(ticket) {
        engine.catch_up();
    }
    let answer = engine.collect(ticket);
    engine.set_waker(ticket, Some(waker).filter(|_| answer.is_none()));
    if answer.is_none() {
        // It may have moved to another runtime since it arrived.
        engine.follow_clock(Instant::now());
    }
    drop(engine);
    let Some(answer) = answer else { return Ok(Entry::Queued(ticket)) };
    answer.map(|hold| Entry::Admitted(Grant::of(gate, hold))).map_err(|why| traced(gate, why))
}

/// A waiter's caller has stopped waiting.
#[inline(never)]
pub(super) fn leave(gate: &GateRef, ticket: Ticket) {
    let mut engine = gate.lock();
    engine.set_waker(ticket, None);
    engine.leave(ticket);
}

fn traced(asked: &GateRef, rejected: Rejected) -> Rejected {
    if rejected.reason() == Reason::Nested && asked.warnings.is_first(Warning::Nested) {
        tracing::warn!("{rejected}");
    }
    let (gate, reason) = (rejected.gate(), rejected.reason().as_str());
    tracing::debug!(?gate, reason, retry_after = ?rejected.retry_after(), "call refused");
    rejected
}
