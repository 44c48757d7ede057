//! Each key's own limit and pause. A key that is neither running nor paused has no entry.

use std::{
    collections::{BTreeSet, hash_map::Entry},
    sync::Arc,
};

use foldhash::HashMap;

use super::{Block, Constraint, Context, pause::Pause};
use crate::{
    call::{Call, Hold, Load},
    key::Key,
    rejected::Reason,
    settings::{KeyQuotas, Rules},
    time::Nanos,
};

/// Bounds the memory of paused keys at about 10 MB. Past it, the pause nearest its end is lifted.
const MOST_PAUSED: usize = 65_536;

#[derive(Default)]
struct KeyState {
    running: usize,
    pause: Option<Pause>,
}

#[derive(Default)]
pub(crate) struct KeyLimits {
    quotas: Arc<KeyQuotas>,
    states: HashMap<Key, KeyState>,
    /// When each pause is over, ramp included.
    pause_ends: BTreeSet<(Nanos, Key)>,
}

impl KeyLimits {
    /// Whether the key is running or paused.
    pub fn is_active(&self, key: Key) -> bool {
        self.states.contains_key(&key)
    }

    /// When the key's pause ends, if it is paused.
    pub fn paused_until(&self, now: Nanos, key: Key) -> Option<Nanos> {
        Some(self.states.get(&key)?.pause?.not_before(now)?.0)
    }

    /// The weight that the key is running.
    pub fn running(&self, key: Key) -> usize {
        self.states.get(&key).map_or(0, |state| state.running)
    }

    /// Pauses a key, and forgets the pauses that are over.
    pub fn pause(&mut self, now: Nanos, key: Key, until: Nanos) {
        let state = self.states.entry(key).or_default();
        let pause = Pause::extend(state.pause, now, until);
        if let Some(old) = state.pause.replace(pause) {
            self.pause_ends.remove(&(old.over_at(), key));
        }
        self.pause_ends.insert((pause.over_at(), key));
        self.forget_pauses(now);
    }

    fn forget_pauses(&mut self, now: Nanos) {
        while let Some(&(at, key)) = self.pause_ends.first()
            && (at <= now || self.pause_ends.len() > MOST_PAUSED)
        {
            self.pause_ends.pop_first();
            self.change(key, |state| state.pause = None);
        }
    }

    /// Changes a key's state, and removes it if that leaves the key idle.
    #[inline]
    fn change(&mut self, key: Key, change: impl FnOnce(&mut KeyState)) {
        if let Entry::Occupied(mut entry) = self.states.entry(key) {
            let state = entry.get_mut();
            change(state);
            if state.running == 0 && state.pause.is_none() {
                entry.remove();
            }
        }
    }
}

impl Constraint for KeyLimits {
    fn configure(&mut self, _: Nanos, rules: &Rules) {
        self.quotas = rules.keys.clone();
        // With room for a few, the first keyed admissions allocate nothing.
        self.states.reserve(7);
    }

    #[inline]
    fn permanent_rejection(&self, _: Nanos, call: &Call) -> Option<Reason> {
        (call.weight > self.quotas.of(call.key?).limit).then_some(Reason::TooLarge)
    }

    #[inline]
    fn blocks_key(&mut self, context: Context, call: &Call) -> Option<Block> {
        let KeyState { running, pause } = *self.states.get(&call.key?)?;
        let limit = self.quotas.of(call.key?).limit;
        let ramps_up_to = limit.min(context.limit);
        pause.and_then(|pause| pause.blocks(context.now, running, ramps_up_to)).or_else(|| {
            (call.weight > 0 && running + call.weight > limit)
                .then_some(Block::new(Reason::KeyLimit))
        })
    }

    #[inline]
    fn key_not_before(&self, now: Nanos, call: &Call, _: Load) -> Option<(Nanos, Reason)> {
        Some((self.paused_until(now, call.key?)?, Reason::Paused))
    }

    #[inline]
    fn take(&mut self, _: Context, call: &Call, _: bool) {
        if let Some(key) = call.key.filter(|_| call.weight > 0) {
            self.states.entry(key).or_default().running += call.weight;
        }
    }

    #[inline]
    fn give_back(&mut self, context: Context, hold: &Hold) {
        if let Some(key) = hold.key.filter(|_| hold.weight > 0) {
            self.change(key, |state| state.running -= hold.weight);
            self.forget_pauses(context.now);
        }
    }

    /// A plain call has no key.
    #[inline]
    fn spare_starts(&self, _: Nanos) -> u64 {
        u64::MAX
    }
}
