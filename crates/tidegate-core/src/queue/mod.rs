//! One gate's waiters, in the order in which they are served.
//!
//! Waiters of one key and priority form a *lane*, a list in arrival order. Lanes of the highest
//! priority take turns, in the order of what they have used (`shares`). A lane whose key cannot run
//! is *parked*, out of the rotation, so that it costs nothing until the key can.
//!
//! Each gate within this one *offers* the one waiter that it would start next. That waiter takes
//! part in the lane of its key and priority here, so a grant never has to visit the other gates.

pub(crate) mod key_index;
mod lane;
pub(crate) mod overload;
mod shares;

use std::cmp::Reverse;

use foldhash::HashMap;
use slab::Slab;

use self::{
    lane::{Lane, Nodes},
    shares::Shares,
};
pub(crate) use self::{
    lane::{LaneId, Position},
    shares::Scarce,
};
use crate::{
    call::{Call, Hold, Load},
    ranking::Ranking,
    time::Nanos,
    waiter::Ticket,
};

/// The waiter whose turn it is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Offer {
    pub ticket: Ticket,
    pub lane: LaneId,
    pub share: f32,
}

#[derive(Default)]
pub(crate) struct Queue {
    nodes: Nodes,
    lanes: Slab<Lane>,
    index_of: HashMap<LaneId, usize>,
    /// The lane that was last joined, or any other: most gates have one, and skip the hashing.
    last_joined: usize,
    /// The lanes that are not parked.
    rotation: Ranking<(Reverse<i32>, lane::Turn)>,
    /// The order in which lanes lose a waiter to a full queue.
    crowding: Ranking<lane::Crowding>,
    bounded: usize,
    shares: Shares,
    last_turn: i64,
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

    /// Adds a waiter. With `goes_first`, a lane that is new goes before all the others.
    #[inline(always)]
    pub fn push(
        &mut self,
        ticket: Ticket,
        call: &Call,
        expires: Nanos,
        goes_first: bool,
    ) -> Position {
        let id = LaneId::of(call);
        if self.lanes.get(self.last_joined).is_none_or(|lane| lane.id != id) {
            self.last_joined = self.open_lane(id, call.share);
        }
        let index = self.last_joined;
        if call.refused_by.is_some() || (goes_first && self.lanes[index].is_empty()) {
            self.last_turn += 1;
            self.lanes[index].turn = (i64::MIN, -self.last_turn);
        }
        let position = self.lanes[index].push(&mut self.nodes, index, ticket, call, expires);
        self.bounded += usize::from(!call.patient);
        self.rank(index);
        position
    }

    #[inline(never)]
    fn open_lane(&mut self, id: LaneId, share: f32) -> usize {
        if let Some(index) = self.index_of.get(&id) {
            return *index;
        }
        if id.key.is_some() && !self.shares.is_in_use() {
            // The lanes without a key have had no accounts, since they had nobody to share with.
            for (index, lane) in &mut self.lanes {
                lane.set_mark(self.shares.join(lane.id, None));
                self.rotation.set(index, (Reverse(lane.id.priority), lane.turn));
            }
        }
        self.shares.sweep(|id| self.index_of.contains_key(&id));
        self.last_turn += 1;
        let mut lane = Lane::new(id, share, self.last_turn);
        if id.key.is_some() || self.shares.is_in_use() {
            lane.set_mark(self.shares.join(id, Some(share)));
        }
        *self.index_of.entry(id).or_insert(self.lanes.insert(lane))
    }

    /// Takes a waiter out, and returns how many are left in its lane.
    #[inline(always)]
    pub fn remove(&mut self, position: Position, call: &Call) -> usize {
        let index = self.nodes.lane(position);
        let lane = &mut self.lanes[index];
        lane.remove(&mut self.nodes, position, call);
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
            if let Some(Offer { ticket, lane, share }) = offer {
                let index = self.open_lane(lane, share);
                self.lanes[index].set_offered(ticket, stands);
                self.rank(index);
            }
        }
    }

    /// A waiter or an offer is about to start, so its lane is charged and has had its turn.
    #[inline(always)]
    pub fn charge(&mut self, call: &Call, scarce: Scarce) {
        if self.shares.is_in_use() {
            let mark = self.shares.started(call, scarce);
            self.send_back_to(LaneId::of(call), mark);
        }
    }

    /// A call has ended, so its lane is charged for the time that it really took.
    #[inline(always)]
    pub fn charge_time(&mut self, now: Nanos, hold: &Hold) {
        if self.shares.is_in_use() {
            let mark = self.shares.ended(now, LaneId::of_hold(hold), hold);
            self.correct(LaneId::of_hold(hold), mark);
        }
    }

    /// A call has been settled, so its lane is charged what it really cost.
    pub fn charge_cost(&mut self, hold: &Hold, actual: u64) {
        let mark = self.shares.settled(LaneId::of_hold(hold), hold, actual);
        self.correct(LaneId::of_hold(hold), mark);
    }

    /// Moves a lane to its new mark, unless it has been put first.
    fn correct(&mut self, id: LaneId, mark: Option<f64>) {
        if let Some(mark) = mark {
            self.change(id, |lane| {
                if lane.turn.0 != i64::MIN {
                    lane.set_mark(mark);
                }
            });
        }
    }

    /// The lane misses its turn.
    pub fn send_back(&mut self, id: LaneId) {
        let mark = self.shares.is_in_use().then(|| self.shares.join(id, None));
        self.send_back_to(id, mark);
    }

    fn send_back_to(&mut self, id: LaneId, mark: Option<f64>) {
        self.last_turn += 1;
        let turn = self.last_turn;
        self.change(id, |lane| {
            lane.turn.1 = turn;
            mark.into_iter().for_each(|mark| lane.set_mark(mark));
        });
    }

    /// Puts a lane that has changed in its place, or removes it if it is empty. That unparks it
    /// too: after any change its next waiter may be one that fits.
    #[inline(always)]
    fn rank(&mut self, index: usize) {
        let lane = &mut self.lanes[index];
        if lane.is_empty() {
            return self.close_lane(index);
        }
        if std::mem::take(&mut lane.is_parked)
            && let Some(mark) = self.shares.rejoin(lane.id)
        {
            lane.set_mark(mark);
        }
        self.rotation.set(index, (Reverse(lane.id.priority), lane.turn));
        self.crowding.set(index, lane.crowding());
    }

    #[inline(never)]
    fn close_lane(&mut self, index: usize) {
        self.index_of.remove(&self.lanes.remove(index).id);
        self.rotation.remove(index);
        self.crowding.remove(index);
    }

    /// Forgets what each key has used. It is for when nobody waits here or within.
    #[inline]
    pub fn forget_shares(&mut self) {
        if self.shares.is_in_use() {
            self.shares.clear();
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
        Some(Offer { ticket, lane: lane.id, share: lane.share })
    }

    /// The waiters of the lane whose turn it is.
    pub fn head_load(&self) -> Load {
        self.rotation.first().map_or_else(Load::default, |index| self.lanes[index].load())
    }

    pub fn park_head(&mut self) {
        if let Some(index) = self.rotation.first() {
            self.rotation.remove(index);
            self.lanes[index].is_parked = true;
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
