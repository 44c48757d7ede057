//! Who goes next. Plain data: it is handed the time, and has no clock, lock, timer or I/O.
//!
//! One engine serves a tree of gates, its *levels*. A call belongs to the level that it asked, and
//! takes that level and all those that it is within in one step, or takes nothing.
//!
//! # The algorithm
//!
//! A call that meets any waiter joins the queue, even if it will not wait (`arrival`). After every
//! change the engine starts waiters for as long as the one whose turn it is fits (`dispatch`). A
//! newcomer that was not started by that either stays or is refused. There is no other way in,
//! so nobody bypasses the order.
//!
//! The waiter whose turn it is holds up those behind it even when they would fit. That is why a
//! heavy call is not starved by light ones. It does not hold up calls that it is not competing
//! with: other keys when its key is capped or paused, other levels when its own level is full.
//!
//! Slots go to a waiter at once, before it runs again, so nobody can slip in between. A waiter
//! that leaves before it has collected them passes them on.
//!
//! This file is what callers say to the engine. `dispatch` is the only part that moves a waiter.

mod adapting;
mod arrival;
mod control;
mod direct;
mod parts;
mod supplied;

use std::sync::Arc;

use slab::Slab;

pub use self::arrival::Arrival;
use crate::{
    call::{Hold, LevelId, Signal},
    constraint::Constraint,
    dispatch::{Dispatcher, Due, Event},
    lengths::Unseen,
    level::{Incident, Level},
    loan::Loan,
    members::Members,
    nesting::Holding,
    rejected::{Reason, Rejected},
    settings::Rules,
    stats::Stats,
    time::{NEVER, Nanos},
    tree::Tree,
    waiter::{State, Ticket, Waiter},
};

/// Decides which calls run, which wait and which are refused, for one gate and those within it.
///
/// After anything is said to it, take its [`next_event`](Self::next_event)s, and arrange to call
/// [`handle_timeout`](Self::handle_timeout) at its [`next_deadline`](Self::next_deadline).
///
/// Its methods panic if they are given a level that has been removed, or a ticket that is used up.
pub struct Engine {
    tree: Tree,
    dispatcher: Dispatcher,
    /// The slots that are held for work that cannot be seen.
    unseen: Slab<(LevelId, Hold)>,
    /// The level whose slots are lent, and when they must be called in.
    lent: Option<(LevelId, Nanos)>,
    /// The levels that have a direct store.
    direct: Vec<LevelId>,
}

impl Engine {
    /// An engine with no gates, at time 1. `seed` decides the jitter in retry hints.
    pub fn new(seed: u64) -> Self {
        let dispatcher = Dispatcher::new(seed);
        Self {
            tree: Tree::default(),
            dispatcher,
            unseen: Slab::new(),
            lent: None,
            direct: Vec::new(),
        }
    }

    /// Adds a gate, within `outer` if that is given.
    pub fn add_level(&mut self, name: Arc<str>, outer: Option<LevelId>, rules: Rules) -> LevelId {
        let id = self.tree.add(Level::new(self.now(), name, rules), outer);
        self.dispatcher.add_level(id);
        id
    }

    /// Removes a gate that has no waiters. Its unseen work still counts in the gates around it.
    pub fn remove_level(&mut self, id: LevelId) {
        self.tree.retire(id);
    }

    /// The latest time that it has been told.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.dispatcher.now()
    }

    /// Tells it the time, which never goes backwards, and does what fell due before then.
    #[inline]
    pub fn advance(&mut self, now: Nanos) {
        self.dispatcher.set_time(now);
        self.catch_up(self.now() - 1);
    }

    /// As [`advance`](Self::advance), and also does what falls due at that very time.
    pub fn handle_timeout(&mut self, now: Nanos) {
        self.dispatcher.set_time(now);
        self.catch_up(self.now());
    }

    #[inline]
    fn catch_up(&mut self, until: Nanos) {
        while self.dispatcher.next_due() <= until {
            self.do_next_due();
        }
    }

    #[inline(never)]
    fn do_next_due(&mut self) {
        if let Some(index) = self.dispatcher.do_next_due(&mut self.tree) {
            let (id, hold) = self.unseen.remove(index);
            self.release_unseen(id, &hold);
            self.tree.prune(id);
        }
    }

    /// When time alone may next change something, or [`NEVER`]. It may prove to be too early.
    #[inline]
    pub fn next_deadline(&self) -> Nanos {
        let is_needed = self.dispatcher.has_waiters() || !self.unseen.is_empty();
        let due = if is_needed { self.dispatcher.next_due() } else { NEVER };
        self.lent.map_or(due, |(_, loan_due)| due.min(loan_due))
    }

    /// Takes the oldest thing that somebody is to be told.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.dispatcher.next_event()
    }

    /// Hands over a waiter's answer if it has one, which uses up its ticket.
    ///
    /// The time need not be fresh, unless [`needs_time`](Self::needs_time) says so.
    #[inline(always)]
    pub fn collect(&mut self, ticket: Ticket) -> Option<Result<Hold, Rejected>> {
        let Waiter { level, call, arrived, deadline, state, .. } =
            self.dispatcher.take_answered(ticket)?;
        let (since, member) = match state {
            State::Granted(since, member) => (since, member),
            State::Refused(rejected) => return Some(Err(*rejected)),
            State::Queued(_) => unreachable!("the waiter has been answered"),
        };
        // A waiter that was slow to run must not start late, or on a lease that has lapsed.
        let hold = Hold { member, ..Hold::new(&call, since) };
        let late = (deadline <= self.now()).then_some(Reason::Deadline);
        if let Some(reason) =
            late.or_else(|| self.is_lease_lost(level, &hold).then_some(Reason::StoreUnavailable))
        {
            self.dispatcher.give_back(&mut self.tree, level, &hold, |_| ());
            return Some(Err(self.dispatcher.reject(&mut self.tree, level, level, &call, reason)));
        }
        self.tree.along_path(level, |_, level| level.tally.admitted(since - arrived));
        member.into_iter().for_each(|member| self.tree[member].tally.admitted(since - arrived));
        Some(Ok(hold))
    }

    /// Whether what [`collect`](Self::collect) says to this waiter depends on the time.
    #[inline]
    pub fn needs_time(&self, ticket: Ticket) -> bool {
        let waiter = self.dispatcher.waiter(ticket);
        matches!(waiter.state, State::Queued(_))
            || waiter.deadline != NEVER
            || self.tree.pool(waiter.level).is_some()
            || self.tree.path(waiter.level).any(|(_, level)| level.constraints.supply.is_some())
    }

    /// The caller has stopped waiting, which uses up its ticket.
    pub fn leave(&mut self, ticket: Ticket) {
        let (now, waiter) = (self.now(), self.dispatcher.waiter(ticket));
        if matches!(waiter.state, State::Queued(_)) {
            self.tree[waiter.level].overload.gave_up(now, now - waiter.arrived);
        }
        if !matches!(waiter.state, State::Refused(_)) {
            self.tree.along_path(waiter.level, |_, level| level.tally.left());
        }
        self.withdraw(ticket);
    }

    /// As [`leave`](Self::leave), but uncounted: the call goes on by another way.
    pub fn withdraw(&mut self, ticket: Ticket) {
        self.dispatcher.withdraw(&mut self.tree, ticket);
    }

    /// Says that the running calls with these holdings wait for this waiter, for `time_left` more.
    pub fn nest(&mut self, ticket: Ticket, holdings: Vec<Arc<Holding>>, time_left: Nanos) {
        let deadline = self.now().saturating_add(time_left);
        self.dispatcher.nest(&mut self.tree, ticket, holdings, deadline);
    }

    /// A call has been seen to end. `signal` is how it went, if that is known.
    #[inline]
    pub fn release(&mut self, id: LevelId, hold: &Hold, signal: Option<Signal>) {
        let now = self.now();
        if let Some(member) = hold.member {
            let has_healthy_peer = self.tree.in_any_pool(member, Members::has_healthy_besides);
            self.tree[member].constraints.breaker.compare(has_healthy_peer);
        }
        self.dispatcher.give_back(&mut self.tree, id, hold, |it| it.observe(now, hold, signal));
    }

    /// Replaces a running call's estimated cost with what it really cost.
    pub fn settle(&mut self, id: LevelId, hold: &mut Hold, actual: u64) {
        let now = self.now();
        for id in [Some(id), hold.member].into_iter().flatten() {
            self.tree.along_path(id, |_, level| {
                level.constraints.settle(now, hold, actual);
                level.queue.charge_cost(hold, actual);
            });
            self.dispatcher.mark(&self.tree, id);
        }
        hold.cost = actual;
        // A refund may let the key's next call start.
        for mut next in [Some(id), hold.member] {
            while let Some((at, key)) = next.zip(hold.key) {
                self.dispatcher.unpark(&mut self.tree, at, key);
                next = self.tree.outer(at);
            }
        }
        self.dispatcher.dispatch(&mut self.tree);
    }

    /// The rule for unseen work, for a call that is seen running now.
    pub fn unseen(&self, id: LevelId, hold: &Hold) -> Unseen {
        let level = &self.tree[self.tree.whole(id)];
        level.lengths.unseen(self.now(), hold).capped(level.rules().call_timeout())
    }

    /// A running call has been seen at this age, so calls of its kind can last at least as long.
    pub fn note_running(&mut self, id: LevelId, hold: &Hold) {
        let now = self.now();
        self.tree.along_path(id, |_, level| level.lengths.still_running(now, hold));
    }

    /// A call that is seen running now will not be seen again. The engine keeps its slots for as
    /// long as the rule for unseen work says, and then releases them.
    pub fn hold_unseen(&mut self, id: LevelId, hold: Hold) {
        let until = self.now().saturating_add(self.unseen(id, &hold).runs_for);
        self.note_running(id, &hold);
        self.dispatcher.schedule(until, Due::Unseen(self.unseen.insert((id, hold))));
    }

    /// A call's slots come back because its work is assumed to have ended.
    pub fn release_unseen(&mut self, id: LevelId, hold: &Hold) {
        let now = self.now();
        self.dispatcher.give_back(&mut self.tree, id, hold, |level| {
            level.tally.count(Incident::ReleasedUnseen);
            level.lengths.guessed(now, hold);
            level.time_hold(now, hold);
            level.constraints.breaker.give_up_trial(hold);
            level.show_constraints(now, hold, None);
        });
    }

    /// Counts an incident in the gate's figures.
    pub fn count(&mut self, id: LevelId, incident: Incident) {
        self.tree.along_path(id, |_, level| level.tally.count(incident));
    }

    /// The gate's name.
    pub fn name(&self, id: LevelId) -> &Arc<str> {
        self.tree[id].name()
    }

    /// The gate's figures.
    pub fn stats(&self, id: LevelId) -> Stats {
        self.tree[id].stats(self.now())
    }

    /// The weight that is running at this gate and within it.
    pub fn in_flight(&self, id: LevelId) -> usize {
        self.tree[id].in_flight()
    }

    /// The calls that are waiting at this gate and within it.
    pub fn queued(&self, id: LevelId) -> usize {
        self.tree[id].waiting.calls
    }

    /// Whether nothing is in flight. If something is, an [`Event::Idle`] says when that changes.
    pub fn watch_idle(&mut self, id: LevelId) -> bool {
        let is_idle = self.in_flight(id) == 0;
        self.dispatcher.watch_idle(id, !is_idle);
        is_idle
    }

    /// Lends the free slots of the engine's only gate to a fast path, if there is nothing to
    /// decide. Until [`repay`](Self::repay), say nothing else to the engine.
    #[inline]
    pub fn lend(&mut self, id: LevelId) -> Option<Loan> {
        if self.tree.len() > 1 || self.dispatcher.is_watched_for_idle(id) {
            return None;
        }
        let loan = self.tree[id].lend(self.dispatcher.now())?;
        self.lent = Some((id, self.tree[id].loan_due()));
        Some(loan)
    }

    /// Whether a loan is out.
    #[inline]
    pub fn is_lent(&self) -> bool {
        self.lent.is_some()
    }

    /// Ends the loan, of which `left` is unused. `now` must be later than its last use.
    pub fn repay(&mut self, now: Nanos, left: Loan) {
        if let Some((id, _)) = self.lent.take() {
            self.tree[id].repay(now.max(self.dispatcher.now()), left);
        }
    }
}
