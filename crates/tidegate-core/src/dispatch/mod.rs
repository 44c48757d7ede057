//! Moving waiters: into their queues, and out again with a grant or a refusal.
//!
//! Whatever changes a level *marks* it, and ends with a `dispatch`, which starts the waiters that
//! now can (`grants`). A wait that no grant ends is ended by time or by a deadlock (`waits`).

mod grants;
mod waits;

use std::collections::VecDeque;

pub(crate) use self::waits::Due;
use crate::{
    agenda::Agenda,
    call::{Call, Hold, LevelId},
    constraint::Block,
    hint::Refusal,
    key::Key,
    level::Level,
    nesting::NestedWaits,
    queue::{LaneId, Position, Scarce, key_index::KeyIndex},
    rejected::{Reason, Rejected},
    review::{Changed, Review},
    supply::Topic,
    time::{NEVER, Nanos},
    tree::Tree,
    waiter::{State, Ticket, Waiter, Waiters},
};

/// Something that the engine's driver is to pass on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// This waiter has an answer to [`collect`](crate::Engine::collect).
    Answered(Ticket),
    /// A gate that was [watched](crate::Engine::watch_idle) has nothing in flight.
    Idle(LevelId),
    /// A gate has [news](crate::Engine::watch_news) for its supplier.
    News(LevelId, Topic),
}

pub(crate) struct Dispatcher {
    /// Never zero, and never goes backwards.
    now: Nanos,
    waiters: Waiters,
    queued: usize,
    keys: KeyIndex,
    nested: NestedWaits,
    /// By level.
    reviews: Vec<Review>,
    changed: Changed,
    /// The outermost levels that have room for a waiter.
    ready: Vec<LevelId>,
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
            keys: KeyIndex::default(),
            nested: NestedWaits::default(),
            reviews: Vec::new(),
            changed: Changed::default(),
            ready: Vec::new(),
            suspects: Vec::new(),
            agenda: Agenda::new(),
            events: VecDeque::new(),
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn add_level(&mut self, id: LevelId) {
        self.reviews.resize_with(self.reviews.len().max(id.index() + 1), Review::default);
        self.reviews[id.index()] = Review::default();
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
        self.reviews[id.index()].is_watched_for_idle = watched;
    }

    #[inline]
    pub fn is_watched_for_idle(&self, id: LevelId) -> bool {
        self.reviews[id.index()].is_watched_for_idle
    }

    #[inline]
    pub fn alert_supplier(&mut self, id: LevelId, level: &mut Level) {
        while let Some(topic) = level.constraints.supply.as_mut().and_then(|it| it.next_alert()) {
            self.events.push_back(Event::News(id, topic));
        }
    }

    /// Puts a call in its queue. `waiter` has everything but its position.
    #[inline(always)]
    pub fn enqueue(&mut self, tree: &mut Tree, waiter: Waiter) -> (Ticket, Position) {
        let Waiter { level: id, call, expires, .. } = waiter;
        let (level, mut position) = (&mut tree[id], 0);
        // Newest first must hold among keys too, or callers that each have their own would be
        // served in arrival order. A key that is already running waits for its turn.
        let goes_first = level.is_newest_first(self.now)
            && call.key.is_some_and(|key| !level.constraints.keys.is_active(key));
        let ticket = self.waiters.insert(|ticket| {
            position = level.queue.push(ticket, &call, expires, goes_first);
            Waiter { state: State::Queued(position), ..waiter }
        });
        if let Some(key) = call.key.filter(|_| level.queue.lane_load(position).calls == 1) {
            self.keys.add(key, id, call.priority);
        }
        tree.along_path(id, |_, level| level.waiting.add(&call));
        self.queued += 1;
        // A newcomer changes nothing for a level that is full.
        if tree[id].in_flight() < tree[id].limit() {
            self.dispatch_from(tree, id);
        } else {
            tree[id].scarce = (self.now, Scarce::SlotTime);
        }
        (ticket, position)
    }

    /// Takes a waiter out of its queue if it is in one.
    #[inline(always)]
    fn dequeue(&mut self, tree: &mut Tree, ticket: Ticket) {
        let Waiter { level: id, call, state: State::Queued(position), .. } = self.waiters[ticket]
        else {
            return;
        };
        let left_in_lane = tree[id].queue.remove(position, &call);
        if let Some(key) = call.key.filter(|_| left_in_lane == 0) {
            self.keys.remove(key, id, call.priority);
        }
        tree.along_path(id, |_, level| {
            level.waiting.subtract(&call);
            if level.waiting.calls == 0 {
                level.queue.forget_shares();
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
        self.dequeue(tree, ticket);
        match self.waiters.remove(ticket) {
            Waiter { level, call, state: State::Granted(since, member), .. } => {
                self.give_back(tree, level, &Hold { member, ..Hold::new(&call, since) }, |_| ());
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
        let (mut next, mut member) = (Some(id), hold.member);
        while let Some(at) = next.or_else(|| member.take()) {
            let (level, review) = (&mut tree[at], &mut self.reviews[at.index()]);
            learn(level);
            level.finish(self.now, hold);
            review.was_found_stuck = false;
            if review.is_watched_for_idle && level.in_flight() == 0 {
                review.is_watched_for_idle = false;
                self.events.push_back(Event::Idle(at));
            }
            self.alert_supplier(at, level);
            hold.key.into_iter().for_each(|key| self.unpark(tree, at, key));
            if !tree.member_of(at).is_empty() {
                self.mark(tree, at);
            }
            next = tree.outer(at);
        }
        if self.has_waiters() || !self.changed.is_empty() {
            self.dispatch_from(tree, id);
        }
        hold.member.into_iter().for_each(|member| tree.prune(member));
    }

    /// Puts a key's lanes back in their rotations, if this level has held them back.
    #[inline]
    pub fn unpark(&mut self, tree: &mut Tree, at: LevelId, key: Key) {
        if self.reviews[at.index()].parked.unpark(key) {
            for (id, lane) in self.lanes_within(tree, at, key) {
                tree[id].queue.unpark(lane);
                self.mark(tree, id);
            }
        }
    }

    pub fn unpark_all(&mut self, tree: &mut Tree, at: LevelId) {
        self.reviews[at.index()]
            .parked
            .keys()
            .into_iter()
            .for_each(|key| self.unpark(tree, at, key));
    }

    /// The lanes that a key has at this level and within it.
    pub fn lanes_within(&self, tree: &Tree, at: LevelId, key: Key) -> Vec<(LevelId, LaneId)> {
        let lanes = self.keys.lanes(key);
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
        self.dequeue(tree, ticket);
        let Waiter { level, call, arrived, start_by, .. } = self.waiters[ticket];
        if reason == Reason::Deadline {
            tree[level].overload.gave_up(self.now, start_by - arrived);
        }
        let rejected = self.reject(tree, level, at, &call, reason);
        self.answer(ticket, State::Refused(Box::new(rejected)));
    }

    /// What a queued waiter is waiting for. If it would fit, that is a heavier call ahead of it.
    pub fn obstacle(&mut self, tree: &mut Tree, ticket: Ticket) -> (LevelId, Block) {
        let Waiter { level, call, .. } = self.waiters[ticket];
        let found = tree.blocked_by(self.now, level, &call).or_else(|| {
            let pool = tree.pool(level)?;
            Some((pool, self.choose_member(tree, pool, ticket).err()?))
        });
        let (at, block) = found.unwrap_or_else(|| {
            let shared = tree.path(level).find(|(_, level)| level.waiting.calls > 1);
            (shared.map_or(level, |(at, _)| at), Block::new(Reason::Full))
        });
        self.alert_supplier(at, &mut tree[at]);
        (at, block)
    }

    /// The index of the member of `pool` that would be given this waiter now.
    #[inline(never)]
    fn choose_member(
        &mut self,
        tree: &mut Tree,
        pool: LevelId,
        ticket: Ticket,
    ) -> Result<usize, Block> {
        let Waiter { call, arrived, .. } = self.waiters[ticket];
        // Taken out, so that the members' own levels can be asked meanwhile.
        let mut members = tree[pool].members.take().unwrap_or_default();
        let choice = members.choose((self.now, arrived), &call, |member| {
            let obstacle = tree[member].obstacle(self.now, &call);
            self.alert_supplier(member, &mut tree[member]);
            obstacle
        });
        tree[pool].members = Some(members);
        choice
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
}
