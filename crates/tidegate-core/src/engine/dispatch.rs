//! Moving waiters: into their queues, and out again with a grant or a refusal.
//!
//! A change marks its level. `dispatch` then *reviews* the marked levels, innermost first. A review
//! finds the waiter whose turn it is and, if the level has room for it, offers it to the level
//! outside, which is marked in turn. The outermost level starts it. So a grant costs as much as the
//! tree is deep, however many gates it has.

use std::{collections::VecDeque, sync::Arc};

use crate::{
    agenda::Agenda,
    call::{Call, Hold, LevelId},
    constraint::Block,
    hint::Refusal,
    key::Key,
    level::Level,
    nesting::{Holding, NestedWaits},
    queue::{LaneId, Offer, Position, Turn, key_index::KeyIndex},
    rejected::{Reason, Rejected},
    review::{Changed, Review},
    settings::Policy,
    time::{NEVER, Nanos, SECOND},
    tree::Tree,
    waiter::{State, Ticket, Waiter, Waiters},
};

/// The most lanes that miss their turn for one admission, which keeps its cost constant.
const MOST_SKIPS: usize = 16;
/// How often a batch's waiter is checked for waiting at a gate that stands still.
const STUCK_CHECK: Nanos = 60 * SECOND;

/// Something that the engine's driver is to pass on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// This waiter has an answer to [`collect`](crate::Engine::collect).
    Answered(Ticket),
    /// A gate that was [watched](crate::Engine::watch_idle) has nothing in flight.
    Idle(LevelId),
    /// A gate has [news](crate::Engine::watch_news) for its supplier.
    News(LevelId),
}

/// What falls due. At one instant, whatever could start a waiter comes before the end of its wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    /// The unseen work with this index is taken to have ended.
    Unseen(usize),
    Key(LevelId, Key),
    Level(LevelId),
    Waiter(Ticket),
}

pub(super) struct Dispatcher {
    /// Never zero, and never goes backwards.
    now: Nanos,
    waiters: Waiters,
    queued: usize,
    last_turn: Turn,
    keys: KeyIndex,
    nested: NestedWaits,
    /// By level.
    reviews: Vec<Review>,
    changed: Changed,
    /// Levels at which every running call may be waiting for a child.
    suspects: Vec<LevelId>,
    agenda: Agenda<Due>,
    events: VecDeque<Event>,
    jitter: fastrand::Rng,
}

impl Dispatcher {
    pub fn new(seed: u64) -> Self {
        Self {
            now: 1,
            waiters: Waiters::default(),
            queued: 0,
            last_turn: 0,
            keys: KeyIndex::default(),
            nested: NestedWaits::default(),
            reviews: Vec::new(),
            changed: Changed::default(),
            suspects: Vec::new(),
            agenda: Agenda::new(),
            events: VecDeque::new(),
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn add_level(&mut self, id: LevelId) {
        self.reviews.resize_with(self.reviews.len().max(id.0 + 1), Review::default);
        self.reviews[id.0] = Review::default();
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.now
    }

    #[inline]
    pub fn set_time(&mut self, now: Nanos) {
        self.now = self.now.max(now.min(NEVER - 1));
    }

    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.queued > 0
    }

    #[inline]
    pub fn waiter(&self, ticket: Ticket) -> &Waiter {
        &self.waiters[ticket]
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// A newcomer that is answered on arrival needs no event.
    pub fn forget_event(&mut self, ticket: Ticket) {
        self.events.retain(|event| *event != Event::Answered(ticket));
    }

    pub fn watch_idle(&mut self, id: LevelId, watched: bool) {
        self.reviews[id.0].is_watched_for_idle = watched;
    }

    #[inline]
    pub fn is_watched_for_idle(&self, id: LevelId) -> bool {
        self.reviews[id.0].is_watched_for_idle
    }

    #[inline]
    pub fn alert_supplier(&mut self, id: LevelId, level: &mut Level) {
        if level.constraints.supply.as_mut().is_some_and(|supply| supply.take_alert()) {
            self.events.push_back(Event::News(id));
        }
    }

    #[inline]
    pub fn schedule(&mut self, at: Nanos, due: Due) {
        self.agenda.add(at, due);
        self.agenda.sweep(|at, due| due.still_matters(at, &self.waiters, &self.reviews));
    }

    #[inline]
    pub fn next_due(&self) -> Nanos {
        self.agenda.soonest()
    }

    /// Does the first thing on the agenda, but for the end of unseen work, whose index it returns.
    pub fn do_next_due(&mut self, tree: &mut Tree) -> Option<usize> {
        match self.agenda.pop()? {
            (at, due) if !due.still_matters(at, &self.waiters, &self.reviews) => {}
            (_, Due::Unseen(index)) => return Some(index),
            (_, Due::Key(id, _) | Due::Level(id)) if !tree.contains(id) => {}
            (_, Due::Key(id, key)) => self.unpark(tree, id, key),
            (_, Due::Level(id)) => self.mark(tree, id),
            (_, Due::Waiter(ticket)) if self.waiters[ticket].expires <= self.now => {
                self.expire(tree, ticket);
            }
            (_, Due::Waiter(ticket)) => self.refuse_if_stuck(tree, ticket),
        }
        self.dispatch(tree);
        None
    }

    /// Puts a call in its queue. `waiter` has everything but its position.
    #[inline(always)]
    pub fn enqueue(&mut self, tree: &mut Tree, waiter: Waiter) -> (Ticket, Position) {
        let Waiter { level: id, call, expires, .. } = waiter;
        let (turn, level, mut position) = (self.next_turn(), &mut tree[id], 0);
        // Newest first must hold among keys too, or callers that each have their own would be
        // served in arrival order. A key that is already running waits for its turn.
        let goes_first = level.is_newest_first(self.now)
            && call.key.is_some_and(|key| !level.constraints.keys.is_active(key));
        let turn = if goes_first { -turn } else { turn };
        let ticket = self.waiters.insert(|ticket| {
            position = level.queue.push(ticket, &call, expires, turn);
            Waiter { state: State::Queued(position), ..waiter }
        });
        if let Some(key) = call.key.filter(|_| level.queue.lane_load(position).calls == 1) {
            self.keys.add(key, id.0, call.priority);
        }
        tree.along_path(id, |_, level| level.waiting.add(&call));
        self.queued += 1;
        self.dispatch_from(tree, id);
        (ticket, position)
    }

    /// A newcomer stays in the queue, so the end of its wait goes on the agenda.
    #[inline]
    pub fn keep(&mut self, tree: &Tree, ticket: Ticket) {
        let Waiter { level, call, expires, .. } = self.waiters[ticket];
        self.schedule(expires, Due::Waiter(ticket));
        if call.patient && tree[level].rules().policy != Policy::Block {
            self.schedule(self.now.saturating_add(STUCK_CHECK), Due::Waiter(ticket));
        }
    }

    /// Changes when a queued waiter's wait ends, before it is kept.
    pub fn set_expiry(&mut self, tree: &mut Tree, ticket: Ticket, expires: Nanos) {
        let waiter = &mut self.waiters[ticket];
        waiter.expires = expires.min(waiter.start_by);
        if let State::Queued(position) = waiter.state {
            tree[waiter.level].queue.shorten(position, waiter.expires);
        }
    }

    pub fn nest(
        &mut self,
        tree: &mut Tree,
        ticket: Ticket,
        by: Vec<Arc<Holding>>,
        deadline: Nanos,
    ) {
        let waiter = &mut self.waiters[ticket];
        let Waiter { level, expires, state: State::Queued(_), .. } = *waiter else { return };
        waiter.deadline = waiter.deadline.min(deadline);
        waiter.start_by = waiter.start_by.min(deadline);
        if deadline < expires {
            self.set_expiry(tree, ticket, deadline);
            self.schedule(deadline, Due::Waiter(ticket));
        }
        if !by.is_empty() {
            self.nested.add(ticket, level, by);
            self.dispatch_from(tree, level);
        }
    }

    /// Takes a waiter out of its queue if it is in one. With `next_turn` it is being served.
    #[inline(always)]
    fn dequeue(&mut self, tree: &mut Tree, ticket: Ticket, next_turn: Option<Turn>) {
        let Waiter { level: id, call, state: State::Queued(position), .. } = self.waiters[ticket]
        else {
            return;
        };
        let left_in_lane = tree[id].queue.remove(position, &call, next_turn);
        if let Some(key) = call.key.filter(|_| left_in_lane == 0) {
            self.keys.remove(key, id.0, call.priority);
        }
        tree.along_path(id, |at, level| {
            level.waiting.subtract(&call);
            if let Some(turn) = next_turn.filter(|_| at != id) {
                level.queue.send_back(LaneId::of(&call), turn);
            }
        });
        self.queued -= 1;
        self.nested.forget(ticket);
        self.mark(tree, id);
    }

    #[inline(always)]
    fn answer(&mut self, ticket: Ticket, answer: State) {
        self.waiters[ticket].state = answer;
        self.events.push_back(Event::Answered(ticket));
    }

    #[inline(always)]
    pub fn take_answered(&mut self, ticket: Ticket) -> Option<Waiter> {
        (!self.waiters.is_queued(ticket)).then(|| self.waiters.remove(ticket))
    }

    /// Forgets a waiter, and passes on what it was granted.
    pub fn withdraw(&mut self, tree: &mut Tree, ticket: Ticket) {
        self.dequeue(tree, ticket, None);
        match self.waiters.remove(ticket) {
            Waiter { level, call, state: State::Granted(_), .. } => {
                self.give_back(tree, level, &Hold::new(&call, 0), |_| ());
            }
            _ => self.dispatch(tree),
        }
    }

    /// Returns a call's share of every level on its path, each of which may `learn` from it first.
    #[inline(always)]
    pub fn give_back(
        &mut self,
        tree: &mut Tree,
        id: LevelId,
        hold: &Hold,
        learn: impl Fn(&mut Level),
    ) {
        let mut next = Some(id);
        while let Some(at) = next {
            let (level, review) = (&mut tree[at], &mut self.reviews[at.0]);
            learn(level);
            level.finish(self.now, hold);
            review.was_found_stuck = false;
            if review.is_watched_for_idle && level.in_flight() == 0 {
                review.is_watched_for_idle = false;
                self.events.push_back(Event::Idle(at));
            }
            self.alert_supplier(at, level);
            hold.key.into_iter().for_each(|key| self.unpark(tree, at, key));
            next = tree.outer(at);
        }
        if self.has_waiters() {
            self.dispatch_from(tree, id);
        }
    }

    /// Puts a key's lanes back in their rotations, if this level has held them back.
    #[inline]
    pub fn unpark(&mut self, tree: &mut Tree, at: LevelId, key: Key) {
        if self.reviews[at.0].parked.unpark(key) {
            for (id, lane) in self.lanes_within(tree, at, key) {
                tree[id].queue.unpark(lane);
                self.mark(tree, id);
            }
        }
    }

    pub fn unpark_all(&mut self, tree: &mut Tree, at: LevelId) {
        self.reviews[at.0].parked.keys().into_iter().for_each(|key| self.unpark(tree, at, key));
    }

    /// The lanes that a key has at this level and within it.
    pub fn lanes_within(&self, tree: &Tree, at: LevelId, key: Key) -> Vec<(LevelId, LaneId)> {
        let lanes = self.keys.lanes(key).map(|(level, lane)| (LevelId(level), lane));
        lanes.filter(|(level, _)| tree.is_within(*level, at)).collect()
    }

    /// Counts and words the rejection of a call to level `asked`, because of level `at`.
    pub fn reject(
        &mut self,
        tree: &mut Tree,
        asked: LevelId,
        at: LevelId,
        call: &Call,
        reason: Reason,
    ) -> Rejected {
        tree.along_path(asked, |_, level| level.tally.rejected(reason));
        Refusal { asked, at, call, reason }.word(self.now, tree, &mut self.jitter)
    }

    /// Refuses a queued waiter because of level `at`. A dispatch must follow.
    pub fn refuse(&mut self, tree: &mut Tree, ticket: Ticket, at: LevelId, reason: Reason) {
        self.dequeue(tree, ticket, None);
        let Waiter { level, call, arrived, start_by, .. } = self.waiters[ticket];
        if reason == Reason::Deadline {
            tree[level].overload.gave_up(self.now, start_by - arrived);
        }
        let rejected = self.reject(tree, level, at, &call, reason);
        self.answer(ticket, State::Refused(Box::new(rejected)));
    }

    /// Refuses a queued waiter whose wait is over.
    fn expire(&mut self, tree: &mut Tree, ticket: Ticket) {
        let (at, block) = self.obstacle(tree, ticket);
        let waiter = &self.waiters[ticket];
        let reason = match tree[waiter.level].rules().policy {
            _ if waiter.start_by <= waiter.expires => Reason::Deadline,
            Policy::Shed => block.reason,
            Policy::Timeout(_) | Policy::Block => Reason::Timeout,
        };
        self.refuse(tree, ticket, at, reason);
    }

    /// A batch waits beyond `max_wait`, but not for running calls that have all come to count as
    /// hung: they may be waiting for this very batch, in a way that the engine cannot see.
    fn refuse_if_stuck(&mut self, tree: &mut Tree, ticket: Ticket) {
        let (at, block) = self.obstacle(tree, ticket);
        let needs_a_release = block.needs_a_release() && tree[at].in_flight() > 0;
        let stuck_at = if needs_a_release { tree[at].stuck_at() } else { NEVER };
        if stuck_at <= self.now {
            self.reviews[at.0].was_found_stuck = true;
            self.refuse(tree, ticket, at, Reason::Timeout);
        } else {
            self.schedule(stuck_at.min(self.now.saturating_add(STUCK_CHECK)), Due::Waiter(ticket));
        }
    }

    /// Whether a batch's waiter has been refused for this level's standing still, since it last moved.
    pub fn was_found_stuck(&self, id: LevelId) -> bool {
        self.reviews[id.0].was_found_stuck
    }

    /// What a queued waiter is waiting for. If it would fit, that is a heavier call ahead of it.
    pub fn obstacle(&mut self, tree: &mut Tree, ticket: Ticket) -> (LevelId, Block) {
        let Waiter { level, call, .. } = self.waiters[ticket];
        let (at, block) = tree.blocked_by(self.now, level, &call).unwrap_or_else(|| {
            let shared = tree.path(level).find(|(_, level)| level.waiting.calls > 1);
            (shared.map_or(level, |(at, _)| at), Block::new(Reason::Full))
        });
        self.alert_supplier(at, &mut tree[at]);
        (at, block)
    }

    #[inline]
    fn next_turn(&mut self) -> Turn {
        self.last_turn += 1;
        self.last_turn
    }

    #[inline]
    pub fn mark(&mut self, tree: &Tree, id: LevelId) {
        self.changed.add(tree.depth(id), id);
    }

    #[inline]
    pub fn dispatch_from(&mut self, tree: &mut Tree, id: LevelId) {
        self.mark(tree, id);
        self.dispatch(tree);
    }

    /// Starts every waiter that can start. Each change to the engine ends with this.
    pub fn dispatch(&mut self, tree: &mut Tree) {
        loop {
            while let Some(id) = self.changed.pop() {
                let offer = self.review(tree, id);
                if let Some(outer) = tree.outer(id) {
                    let old = std::mem::replace(&mut self.reviews[id.0].offer, offer);
                    tree[outer].queue.replace_offer(old, offer);
                    self.mark(tree, outer);
                } else if let Some(offer) = offer {
                    self.grant(tree, offer.ticket, id);
                }
                if self.nested.could_hold(tree[id].in_flight()) && self.suspects.last() != Some(&id)
                {
                    self.suspects.push(id);
                }
            }
            let Some(suspect) = self.suspects.pop() else { return };
            self.break_deadlock(tree, suspect);
        }
    }

    /// The waiter whose turn it is at this level, if the level has room for it.
    #[inline(always)]
    fn review(&mut self, tree: &mut Tree, id: LevelId) -> Option<Offer> {
        let level = &tree[id];
        if level.queue.is_empty() || level.in_flight() >= level.limit() {
            return None;
        }
        let head = self.head(tree, id)?;
        let level = &mut tree[id];
        let Some(block) = level.blocked_by(self.now, &self.waiters[head.ticket].call) else {
            return Some(head);
        };
        self.alert_supplier(id, level);
        // A review that comes too early does no harm: it names the next.
        let due = &mut self.reviews[id.0].due;
        if let Some(until) = block.until.filter(|until| *due <= self.now || until < due) {
            *due = until;
            self.schedule(until, Due::Level(id));
        }
        None
    }

    /// The first waiter at this level that is still wanted and whose key may run.
    #[inline(always)]
    fn head(&mut self, tree: &mut Tree, id: LevelId) -> Option<Offer> {
        let (now, mut skips) = (self.now, 0);
        loop {
            let level = &tree[id];
            let newest_first = level.is_newest_first(now) && !level.head_keeps_up();
            let head = level.queue.head(newest_first)?;
            let Waiter { level: asked, call, arrived, expires, .. } = self.waiters[head.ticket];
            let key_block = call.key.and_then(|key| {
                Some((key, tree.find_on_path(asked, |it| it.key_blocked_by(now, &call))?))
            });

            if asked != id && (expires < now || key_block.is_some()) {
                // The offer is out of date. Its level is reviewed, and after that this one again.
                self.mark(tree, asked);
                return None;
            } else if expires < now {
                self.expire(tree, head.ticket);
            } else if let Some((key, (at, block))) = key_block {
                tree[id].queue.park_head();
                self.alert_supplier(at, &mut tree[at]);
                let until = block.until.unwrap_or(NEVER);
                if self.reviews[at.0].parked.park(key, until) {
                    self.schedule(until, Due::Key(at, key));
                }
            } else if newest_first
                && skips < MOST_SKIPS.min(tree[id].queue.lanes_in_rotation() - 1)
                && tree[id].should_miss_turn(&call, now - arrived)
            {
                skips += 1;
                let turn = self.next_turn();
                tree[id].queue.send_back(head.lane, turn);
            } else {
                return Some(head);
            }
        }
    }

    /// Starts the waiter that the level `outermost` has room for.
    #[inline(always)]
    fn grant(&mut self, tree: &mut Tree, ticket: Ticket, outermost: LevelId) {
        let Waiter { level: id, call, arrived, deadline, .. } = self.waiters[ticket];
        let (now, waited) = (self.now, arrived < self.now);
        // An inner level may have lost its room since it made its offer, as when a lease ends.
        if id != outermost && tree.blocked_by(now, id, &call).is_some() {
            return self.mark(tree, id);
        }
        // It would be started only to be thrown away. A call that did not wait is never guessed at.
        if waited && deadline != NEVER && deadline.saturating_sub(now) <= tree[id].lengths.quick() {
            return self.refuse(tree, ticket, id, Reason::Deadline);
        }
        let turn = self.next_turn();
        self.dequeue(tree, ticket, Some(turn));
        tree.along_path(id, |_, level| level.start(now, &call, waited));
        self.answer(ticket, State::Granted(now));
    }

    /// Refuses the newest nested wait at this level, if only the end of a call that is itself
    /// waiting could let it start: not time, a supplier or the calls of an outer level.
    #[cold]
    fn break_deadlock(&mut self, tree: &mut Tree, at: LevelId) {
        let Some(ticket) = self.nested.newest_if_all_wait(tree, at) else { return };
        let Waiter { level, call, .. } = self.waiters[ticket];
        let is_stuck = tree[at].in_flight() + call.weight > tree[at].limit() || {
            let (blocked_at, block) = self.obstacle(tree, ticket);
            block.needs_a_release()
                && tree.is_within(blocked_at, at)
                && tree.path(level).all(|(id, _)| self.reviews[id.0].due <= self.now)
        };
        if is_stuck {
            self.refuse(tree, ticket, at, Reason::Nested);
        }
    }
}

impl Due {
    fn still_matters(self, at: Nanos, waiters: &Waiters, reviews: &[Review]) -> bool {
        match self {
            Self::Unseen(_) => true,
            Self::Key(id, key) => reviews[id.0].parked.is_due_at(key, at),
            Self::Level(id) => reviews[id.0].due == at,
            Self::Waiter(ticket) => waiters.is_queued(ticket),
        }
    }
}
