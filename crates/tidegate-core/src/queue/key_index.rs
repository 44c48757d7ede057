//! Where each key has waiters, so that what happens to one key never visits the others.

use std::collections::{BTreeSet, hash_map::Entry};

use foldhash::HashMap;

use super::LaneId;
use crate::{call::LevelId, key::Key};

/// The level and the priority of each lane that a key has waiters in.
#[derive(Default)]
pub(crate) struct KeyIndex(HashMap<Key, BTreeSet<(LevelId, i32)>>);

impl KeyIndex {
    pub fn add(&mut self, key: Key, level: LevelId, priority: i32) {
        self.0.entry(key).or_default().insert((level, priority));
    }

    pub fn remove(&mut self, key: Key, level: LevelId, priority: i32) {
        if let Entry::Occupied(mut lanes) = self.0.entry(key) {
            lanes.get_mut().remove(&(level, priority));
            if lanes.get().is_empty() {
                lanes.remove();
            }
        }
    }

    /// The key's lanes, each with its level.
    pub fn lanes(&self, key: Key) -> impl Iterator<Item = (LevelId, LaneId)> {
        let lanes = self.0.get(&key).into_iter().flatten();
        lanes.map(move |&(level, priority)| (level, LaneId { key: Some(key), priority }))
    }
}
