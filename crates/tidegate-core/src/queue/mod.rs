//! One gate's waiters, in the order in which they are served.
//!
//! Waiters of one key and priority form a *lane*, a list in arrival order. Lanes of the highest
//! priority take turns: a lane that is served goes to the back. A lane whose key cannot run is
//! *parked*, out of the rotation, so that it costs nothing until the key can.
//!
//! Each gate within this one *offers* the one waiter that it would start next. That waiter takes
//! part in the lane of its key and priority here, so a grant never has to visit the other gates.

pub(crate) mod key_index;
mod lane;
pub(crate) mod overload;

use std::cmp::Reverse;

use foldhash::HashMap;
use slab::Slab;

use self::lane::{Lane, Nodes};
pub(crate) use self::lane::{LaneId, Position};
use crate::{
    call::{Call, Load},
    ranking::Ranking,
    time::Nanos,
    waiter::Ticket,
};

/// A lane's place in the rotation: the lowest goes next.
pub(crate) type Turn = i64;

/// The waiter whose turn it is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Offer {
    pub ticket: Ticket,
    pub lane: LaneId,
    pub turn: Turn,
}

#[derive(Default)]
pub(crate) struct Queue {
    nodes: Nodes,
    lanes: Slab<Lane>,
    index_of: HashMap<LaneId, usize>,
    /// The lane that was last joined, or any other: most gates have one, and skip the hashing.
    last_joined: usize,
    /// The lanes that are not parked.
    rotation: Ranking<(Reverse<i32>, Turn)>,
    /// The order in which lanes lose a waiter to a full queue.
    crowding: Ranking<lane::Crowding>,
    bounded: usize,
}

impl Queue {
    /// Whether it has neither waiters nor offers.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// The waiters that count toward the queue's bound: all but the patient ones.
    pub fn bounded(&self) -> usize {
        self.bounded
    }

    pub fn lanes_in_rotation(&self) -> usize {
        self.rotation.len()
    }

    /// Adds a waiter. `turn` is used if its lane is new.
    #[inline(always)]
    pub fn push(&mut self, ticket: Ticket, call: &Call, expires: Nanos, turn: Turn) -> Position {
        let id = LaneId::of(call);
        if self.lanes.get(self.last_joined).is_none_or(|lane| lane.id != id) {
            self.last_joined = self.open_lane(id, turn);
        }
        let index = self.last_joined;
        let position = self.lanes[index].push(&mut self.nodes, index, ticket, call, expires);
        self.bounded += usize::from(!call.patient);
        self.rank(index);
        position
    }

    #[inline(never)]
    fn open_lane(&mut self, id: LaneId, turn: Turn) -> usize {
        *self.index_of.entry(id).or_insert_with(|| self.lanes.insert(Lane::new(id, turn)))
    }

    /// Takes a waiter out, and returns how many are left in its lane. With `next_turn` it was
    /// served, and its lane goes there.
    #[inline(always)]
    pub fn remove(&mut self, position: Position, call: &Call, next_turn: Option<Turn>) -> usize {
        let index = self.nodes.lane(position);
        let lane = &mut self.lanes[index];
        lane.remove(&mut self.nodes, position, call);
        lane.turn = next_turn.unwrap_or(lane.turn);
        let left = lane.load().calls;
        self.bounded -= usize::from(!call.patient);
        self.rank(index);
        left
    }

    /// An inner gate offers `new` in place of `old`.
    pub fn replace_offer(&mut self, old: Option<Offer>, new: Option<Offer>) {
        if old.map(|old| old.ticket) == new.map(|new| new.ticket) {
            return;
        }
        // The new one comes first, so that a lane which both are in keeps its turn.
        for (offer, stands) in [(new, true), (old, false)] {
            if let Some(Offer { ticket, lane, turn }) = offer {
                let index = self.open_lane(lane, turn);
                self.lanes[index].set_offered(ticket, stands);
                self.rank(index);
            }
        }
    }

    /// Puts a lane that has changed in its place, or removes it if it is empty. That unparks it
    /// too: after any change its next waiter may be one that fits.
    #[inline(always)]
    fn rank(&mut self, index: usize) {
        let lane = &self.lanes[index];
        if lane.is_empty() {
            self.index_of.remove(&self.lanes.remove(index).id);
            self.rotation.remove(index);
            self.crowding.remove(index);
        } else {
            self.rotation.set(index, (Reverse(lane.id.priority), lane.turn));
            self.crowding.set(index, lane.crowding());
        }
    }

    fn change(&mut self, id: LaneId, change: impl FnOnce(&mut Lane)) {
        if let Some(&index) = self.index_of.get(&id) {
            change(&mut self.lanes[index]);
            self.rank(index);
        }
    }

    /// The waiter whose turn it is, which may be an inner gate's.
    #[inline]
    pub fn head(&self, newest_first: bool) -> Option<Offer> {
        let lane = &self.lanes[self.rotation.first()?];
        let ticket = lane.head(&self.nodes, newest_first)?;
        Some(Offer { ticket, lane: lane.id, turn: lane.turn })
    }

    /// The waiters of the lane whose turn it is.
    pub fn head_load(&self) -> Load {
        self.rotation.first().map_or_else(Load::default, |index| self.lanes[index].load())
    }

    /// The lane has had its turn, or has missed it.
    pub fn send_back(&mut self, id: LaneId, next_turn: Turn) {
        self.change(id, |lane| lane.turn = next_turn);
    }

    pub fn park_head(&mut self) {
        if let Some(index) = self.rotation.first() {
            self.rotation.remove(index);
        }
    }

    pub fn unpark(&mut self, id: LaneId) {
        self.change(id, |_| ());
    }

    /// The lane's key is paused, so its waiters are the first of their priority to be displaced.
    pub fn note_paused(&mut self, id: LaneId, until: Nanos) {
        self.change(id, |lane| lane.paused_until = lane.paused_until.max(Some(until)));
    }

    /// A waiter's wait now ends sooner.
    pub fn shorten(&mut self, position: Position, expires: Nanos) {
        self.lanes[self.nodes.lane(position)].shorten(&mut self.nodes, position, expires);
    }

    /// The lane that `position` is in, that waiter included.
    #[inline]
    pub fn lane_load(&self, position: Position) -> Load {
        self.lanes[self.nodes.lane(position)].load()
    }

    /// The waiters whose waits end by `time`, in one lane or in all.
    pub fn ending_by(&self, time: Nanos, only: Option<LaneId>, found: &mut Vec<Ticket>) {
        let mut search = |lane: &Lane| found.extend(lane.ending_by(&self.nodes, time));
        match only {
            Some(id) => self.index_of.get(&id).into_iter().for_each(|at| search(&self.lanes[*at])),
            None => self.lanes.iter().for_each(|(_, lane)| search(lane)),
        }
    }

    /// How crowded the lane of `position` is, or else the most crowded lane. The lowest is the most.
    pub fn crowding(&self, position: Option<Position>) -> Option<impl Ord + Copy + use<>> {
        let lane = position.map(|position| self.nodes.lane(position));
        Some(self.lanes[lane.or_else(|| self.crowding.first())?].crowding())
    }

    /// The waiter that a full queue gives up first: the newest of the most crowded lane. With
    /// `newcomer`, only if that lane is more crowded than the newcomer's own.
    pub fn first_to_displace(&mut self, now: Nanos, newcomer: Option<Position>) -> Option<Ticket> {
        let mut worst = self.crowding.first()?;
        while self.lanes[worst].paused_until.take_if(|until| *until <= now).is_some() {
            self.crowding.set(worst, self.lanes[worst].crowding());
            worst = self.crowding.first()?;
        }
        let worst = &self.lanes[worst];
        let own = newcomer.map(|position| self.lanes[self.nodes.lane(position)].crowding());
        worst.newest_bounded(&self.nodes).filter(|_| own.is_none_or(|own| worst.crowding() < own))
    }
}
