//! What each key is running, and its pause. A key with neither has no entry.

use std::collections::{BTreeSet, hash_map::Entry};

use foldhash::{HashMap, HashMapExt};

use super::{Block, LevelId, Nanos, pause::Pause};
use crate::{Key, Reason};

/// Bounds the memory of paused keys at about 10 MB. Past it, the pause nearest its end is lifted.
const MOST_PAUSED: usize = 65_536;

/// A lane that is out of its queue's rotation because of this key.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Parked {
    pub level: LevelId,
    pub key: Key,
    pub priority: i32,
}

#[derive(Default)]
struct State {
    running: usize,
    pause: Option<Pause>,
    parked: Vec<Parked>,
}

pub(super) struct Keys {
    states: HashMap<Key, State>,
    /// When each pause is over, ramp included.
    pause_ends: BTreeSet<(Nanos, Key)>,
    /// When a paused key's parked lanes are due another look.
    reviews: BTreeSet<(Nanos, Key)>,
    /// Lanes for the engine to put back in their rotations.
    pub freed: Vec<Parked>,
}

impl Keys {
    pub fn new() -> Self {
        // With room for a few, the first keyed admissions allocate nothing.
        let states = HashMap::with_capacity(7);
        Self { states, pause_ends: BTreeSet::new(), reviews: BTreeSet::new(), freed: Vec::new() }
    }

    pub fn is_active(&self, key: Key) -> bool {
        self.states.contains_key(&key)
    }

    pub fn running(&self, key: Key) -> usize {
        self.states.get(&key).map_or(0, |state| state.running)
    }

    pub fn has_pauses(&self) -> bool {
        !self.pause_ends.is_empty()
    }

    pub fn paused_until(&self, key: Key) -> Nanos {
        self.states.get(&key).and_then(|state| state.pause).map_or(0, |pause| pause.until)
    }

    pub fn block(
        &self,
        now: Nanos,
        key: Key,
        weight: usize,
        key_limit: usize,
        limit: usize,
    ) -> Option<Block> {
        let state = self.states.get(&key)?;
        let paused = state
            .pause
            .and_then(|pause| pause.blocked_until(now, state.running, key_limit.min(limit)));
        match paused {
            Some(until) => Some(Block::until(Reason::Paused, until)),
            None => (state.running + weight > key_limit).then_some(Block::new(Reason::KeyLimit)),
        }
    }

    pub fn start(&mut self, key: Key, weight: usize) {
        self.states.entry(key).or_default().running += weight;
    }

    pub fn finish(&mut self, key: Key, weight: usize) {
        self.change(key, |state| state.running -= weight);
    }

    /// Any change may let the key's parked lanes run, and may leave it idle.
    fn change(&mut self, key: Key, change: impl FnOnce(&mut State)) {
        if let Entry::Occupied(mut entry) = self.states.entry(key) {
            let state = entry.get_mut();
            change(state);
            self.freed.append(&mut state.parked);
            if state.running == 0 && state.pause.is_none() {
                entry.remove();
            }
        }
    }

    pub fn park(&mut self, lane: Parked, until: Option<Nanos>) {
        let parked = &mut self.states.entry(lane.key).or_default().parked;
        if !parked.contains(&lane) {
            parked.push(lane);
        }
        self.reviews.extend(until.map(|until| (until, lane.key)));
    }

    pub fn free_all(&mut self) {
        for state in self.states.values_mut() {
            self.freed.append(&mut state.parked);
        }
    }

    pub fn pause(&mut self, now: Nanos, key: Key, until: Nanos) {
        let state = self.states.entry(key).or_default();
        let pause = Pause::extend(state.pause, now, until);
        if let Some(old) = state.pause.replace(pause) {
            self.pause_ends.remove(&(old.over_at(), key));
        }
        self.pause_ends.insert((pause.over_at(), key));
        self.expire(now);
    }

    /// Ends the pauses that are over, and frees the lanes that are due a look.
    #[inline]
    pub fn expire(&mut self, now: Nanos) {
        while let Some(&(at, key)) = self.pause_ends.first()
            && (at <= now || self.pause_ends.len() > MOST_PAUSED)
        {
            self.pause_ends.pop_first();
            self.change(key, |state| state.pause = None);
        }
        while let Some(&(at, key)) = self.reviews.first()
            && at <= now
        {
            self.reviews.pop_first();
            self.change(key, |_| ());
        }
    }

    pub fn next_review(&self) -> Option<Nanos> {
        self.reviews.first().map(|(at, _)| *at)
    }
}
