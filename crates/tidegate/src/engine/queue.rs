//! One gate's waiters, in the order in which they are served.
//!
//! Waiters of one key and priority form a *lane*, a list in arrival order. Lanes of the highest
//! priority take turns: a lane that is served goes to the back. A lane whose key cannot run is
//! *parked*, out of the rotation, so that it costs nothing until the key can.

use std::cmp::Reverse;

use foldhash::HashMap;
use slab::Slab;

use super::{Call, WaiterId, ranking::Ranking};
use crate::Key;

/// A waiter's place in a queue.
pub(super) type Place = usize;
/// A lane's place in the rotation: the lowest goes next.
pub(super) type Turn = i64;

struct Node {
    waiter: WaiterId,
    lane: usize,
    older: Option<Place>,
    newer: Option<Place>,
    patient: bool,
}

struct Lane {
    key: Option<Key>,
    priority: i32,
    turn: Turn,
    oldest: Option<Place>,
    newest: Option<Place>,
    load: Load,
    /// Its waiters that count toward the queue's bound.
    bounded: usize,
}

/// What some waiters add up to.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub calls: usize,
    pub weight: u64,
    pub cost: u128,
}

impl Load {
    pub fn add(&mut self, call: &Call) {
        self.calls += 1;
        self.weight += call.weight as u64;
        self.cost += u128::from(call.cost);
    }

    pub fn subtract(&mut self, call: &Call) {
        self.calls -= 1;
        self.weight -= call.weight as u64;
        self.cost -= u128::from(call.cost);
    }
}

pub(super) struct Queue {
    nodes: Slab<Node>,
    lanes: Slab<Lane>,
    lane_of: HashMap<(Option<Key>, i32), usize>,
    /// The lane that was last joined, or any other: most gates have one, and skip the hashing.
    last_joined: usize,
    /// The lanes that are not parked.
    rotation: Ranking<(Reverse<i32>, Turn)>,
    /// The lanes that could lose a waiter to a full queue: lowest priority first, then longest.
    crowding: Ranking<(i32, Reverse<usize>)>,
    bounded: usize,
}

impl Queue {
    pub fn new() -> Self {
        Self {
            nodes: Slab::new(),
            lanes: Slab::new(),
            lane_of: HashMap::default(),
            last_joined: 0,
            rotation: Ranking::new(),
            crowding: Ranking::new(),
            bounded: 0,
        }
    }

    /// The waiters that count toward the queue's bound: all but the patient ones.
    pub fn bounded(&self) -> usize {
        self.bounded
    }

    pub fn lanes_in_rotation(&self) -> usize {
        self.rotation.len()
    }

    /// Adds a waiter. `turn` is used if it is the first of its lane.
    #[inline(always)]
    pub fn push(&mut self, waiter: WaiterId, call: &Call, turn: Turn) -> Place {
        let last = self.lanes.get(self.last_joined);
        if last.is_none_or(|lane| (lane.key, lane.priority) != (call.key, call.priority)) {
            self.last_joined = self.lane_for(call, turn);
        }
        let id = self.last_joined;
        let lane = &mut self.lanes[id];
        let node =
            Node { waiter, lane: id, older: lane.newest, newer: None, patient: call.patient };
        let place = self.nodes.insert(node);
        match lane.newest.replace(place) {
            Some(older) => self.nodes[older].newer = Some(place),
            None => lane.oldest = Some(place),
        }
        lane.load.add(call);
        lane.bounded += usize::from(!call.patient);
        self.bounded += usize::from(!call.patient);
        self.rank(id);
        place
    }

    #[inline(never)]
    fn lane_for(&mut self, call: &Call, turn: Turn) -> usize {
        let Call { key, priority, .. } = *call;
        let load = Load::default();
        let new = Lane { key, priority, turn, oldest: None, newest: None, load, bounded: 0 };
        *self.lane_of.entry((key, priority)).or_insert_with(|| self.lanes.insert(new))
    }

    /// Takes a waiter out. With `next_turn` it was served, and its lane goes there.
    #[inline(always)]
    pub fn remove(&mut self, place: Place, call: &Call, next_turn: Option<Turn>) {
        let node = self.nodes.remove(place);
        let lane = &mut self.lanes[node.lane];
        match node.older {
            Some(older) => self.nodes[older].newer = node.newer,
            None => lane.oldest = node.newer,
        }
        match node.newer {
            Some(newer) => self.nodes[newer].older = node.older,
            None => lane.newest = node.older,
        }
        lane.load.subtract(call);
        lane.bounded -= usize::from(!call.patient);
        self.bounded -= usize::from(!call.patient);
        lane.turn = next_turn.unwrap_or(lane.turn);
        if lane.load.calls > 0 {
            return self.rank(node.lane);
        }
        self.lane_of.remove(&(lane.key, lane.priority));
        self.lanes.remove(node.lane);
        self.rotation.remove(node.lane);
        self.crowding.remove(node.lane);
    }

    /// Also unparks the lane: after any change its next waiter may be one that fits.
    #[inline(always)]
    fn rank(&mut self, id: usize) {
        let lane = &self.lanes[id];
        self.rotation.set(id, (Reverse(lane.priority), lane.turn));
        let priority = if lane.bounded > 0 { lane.priority } else { i32::MAX };
        self.crowding.set(id, (priority, Reverse(lane.bounded)));
    }

    /// The waiter whose turn it is.
    pub fn head(&self, newest_first: bool) -> Option<(WaiterId, Turn)> {
        let lane = &self.lanes[self.rotation.first()?];
        let place = if newest_first { lane.newest } else { lane.oldest }?;
        Some((self.nodes[place].waiter, lane.turn))
    }

    /// Some waiter, parked or not.
    pub fn any(&self) -> Option<WaiterId> {
        Some(self.nodes[self.lanes[self.crowding.first()?].oldest?].waiter)
    }

    /// The head's lane misses its turn.
    pub fn skip_head(&mut self, next_turn: Turn) {
        if let Some(id) = self.rotation.first() {
            self.lanes[id].turn = next_turn;
            self.rank(id);
        }
    }

    pub fn park_head(&mut self) {
        if let Some(id) = self.rotation.first() {
            self.rotation.remove(id);
        }
    }

    pub fn unpark(&mut self, key: Key, priority: i32) {
        if let Some(id) = self.lane_of.get(&(Some(key), priority)) {
            self.rank(*id);
        }
    }

    /// The lane that `place` is in, that waiter included.
    pub fn lane_load(&self, place: Place) -> Load {
        self.lanes[self.nodes[place].lane].load
    }

    /// The waiter that gives way to the one at `newcomer` when the queue is over its bound: the
    /// newest of the longest lane of the lowest priority, if that leaves the queue fairer.
    pub fn displaced_by(&self, newcomer: Place) -> Option<WaiterId> {
        let own = &self.lanes[self.nodes[newcomer].lane];
        let worst = &self.lanes[self.crowding.first()?];
        if worst.priority == own.priority && worst.bounded <= own.bounded {
            return None;
        }
        let newest_first = std::iter::successors(worst.newest, |place| self.nodes[*place].older);
        newest_first
            .map(|place| &self.nodes[place])
            .find(|node| !node.patient)
            .map(|node| node.waiter)
    }
}
