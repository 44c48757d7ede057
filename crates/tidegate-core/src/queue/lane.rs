//! The waiters of one key and priority at one gate, as a list in arrival order.

use std::{cmp::Reverse, collections::BTreeSet, iter::successors};

use slab::Slab;

use crate::{
    call::{Call, Hold, Load},
    key::Key,
    time::{NEVER, Nanos},
    waiter::Ticket,
};

/// Where a waiter is in its gate's queue.
pub(crate) type Position = usize;

/// A lane's place in the rotation: its mark (see `shares`), and then when it last had a turn.
pub(super) type Turn = (i64, i64);

/// The lowest loses a waiter first: the lowest priority, then a paused key, then the longest.
pub(super) type Crowding = (i64, Reverse<bool>, Reverse<usize>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneId {
    pub key: Option<Key>,
    pub priority: i32,
}

impl LaneId {
    #[inline]
    pub fn of(call: &Call) -> Self {
        Self { key: call.key, priority: call.priority }
    }

    pub fn of_hold(hold: &Hold) -> Self {
        Self { key: hold.key, priority: hold.priority as i32 }
    }
}

struct Node {
    ticket: Ticket,
    lane: usize,
    older: Option<Position>,
    newer: Option<Position>,
    expires: Nanos,
    patient: bool,
}

/// The links of all the lanes of one queue.
#[derive(Default)]
pub(super) struct Nodes(Slab<Node>);

impl Nodes {
    /// The index, in its queue, of the lane that a waiter is in.
    #[inline]
    pub fn lane(&self, position: Position) -> usize {
        self.0[position].lane
    }
}

pub(super) struct Lane {
    pub id: LaneId,
    pub share: f32,
    pub turn: Turn,
    pub is_parked: bool,
    pub paused_until: Option<Nanos>,
    oldest: Option<Position>,
    newest: Option<Position>,
    load: Load,
    /// Its waiters that count toward the queue's bound.
    bounded: usize,
    /// The waiters that inner gates offer.
    offered: BTreeSet<Ticket>,
    latest_expiry: Nanos,
    /// No wait ends more than this before that of an older waiter. It is zero if all wait equally
    /// long, and then the waits that end first are found without looking at the others.
    disorder: Nanos,
}

impl Lane {
    pub fn new(id: LaneId, share: f32, turn: i64) -> Self {
        Self {
            id,
            share,
            turn: (0, turn),
            is_parked: false,
            paused_until: None,
            oldest: None,
            newest: None,
            load: Load::default(),
            bounded: 0,
            offered: BTreeSet::new(),
            latest_expiry: 0,
            disorder: 0,
        }
    }

    /// Marks that differ by less than a thousandth of a call count as equal.
    pub fn set_mark(&mut self, mark: f64) {
        self.turn.0 = ((mark * 1024.0).round() as i64).max(i64::MIN + 1);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.oldest.is_none() && self.offered.is_empty()
    }

    /// Its own waiters, without those that are offered.
    #[inline]
    pub fn load(&self) -> Load {
        self.load
    }

    #[inline]
    pub fn crowding(&self) -> Crowding {
        let priority = if self.bounded > 0 { self.id.priority.into() } else { i64::MAX };
        (priority, Reverse(self.paused_until.is_some()), Reverse(self.bounded))
    }

    /// Adds a waiter to this lane, which is at `index` in its queue. One that a member of its pool
    /// has refused has waited already, and goes to the front.
    #[inline(always)]
    pub fn push(
        &mut self,
        nodes: &mut Nodes,
        index: usize,
        ticket: Ticket,
        call: &Call,
        expires: Nanos,
    ) -> Position {
        let (patient, is_first) = (call.patient, call.refused_by.is_some());
        let (older, newer) = if is_first { (None, self.oldest) } else { (self.newest, None) };
        let position = nodes.0.insert(Node { ticket, lane: index, older, newer, expires, patient });
        self.link(nodes, older, Some(position));
        self.link(nodes, Some(position), newer);
        if newer.is_some() {
            self.disorder = NEVER;
        }
        self.load.add(call);
        self.bounded += usize::from(!patient);
        self.note_expiry(expires);
        position
    }

    #[inline(always)]
    pub fn remove(&mut self, nodes: &mut Nodes, position: Position, call: &Call) {
        let node = nodes.0.remove(position);
        self.link(nodes, node.older, node.newer);
        self.load.subtract(call);
        self.bounded -= usize::from(!node.patient);
    }

    /// Makes two waiters neighbours. `None` is an end of the list.
    #[inline(always)]
    fn link(&mut self, nodes: &mut Nodes, older: Option<Position>, newer: Option<Position>) {
        *older.map_or(&mut self.oldest, |older| &mut nodes.0[older].newer) = newer;
        *newer.map_or(&mut self.newest, |newer| &mut nodes.0[newer].older) = older;
    }

    pub fn shorten(&mut self, nodes: &mut Nodes, position: Position, expires: Nanos) {
        nodes.0[position].expires = expires;
        self.note_expiry(expires);
    }

    #[inline]
    fn note_expiry(&mut self, expires: Nanos) {
        self.latest_expiry = self.latest_expiry.max(expires);
        self.disorder = self.disorder.max(self.latest_expiry - expires);
    }

    pub fn set_offered(&mut self, ticket: Ticket, offered: bool) {
        if offered {
            self.offered.insert(ticket);
        } else {
            self.offered.remove(&ticket);
        }
    }

    /// Its oldest or newest waiter, unless an inner gate offers one that arrived before that.
    #[inline]
    pub fn head(&self, nodes: &Nodes, newest_first: bool) -> Option<Ticket> {
        let own = if newest_first { self.newest } else { self.oldest };
        let own = own.map(|position| nodes.0[position].ticket);
        if self.offered.is_empty() {
            own
        } else {
            own.into_iter().chain(self.offered.first().copied()).min()
        }
    }

    pub fn ending_by(&self, nodes: &Nodes, time: Nanos) -> impl Iterator<Item = Ticket> {
        successors(self.oldest, |position| nodes.0[*position].newer)
            .map(|position| &nodes.0[position])
            .take_while(move |node| node.expires.saturating_sub(self.disorder) <= time)
            .filter(move |node| node.expires <= time)
            .map(|node| node.ticket)
    }

    pub fn newest_bounded(&self, nodes: &Nodes) -> Option<Ticket> {
        successors(self.newest.filter(|_| self.bounded > 0), |position| nodes.0[*position].older)
            .map(|position| &nodes.0[position])
            .find(|node| !node.patient)
            .map(|node| node.ticket)
    }
}
