//! The pauses of single keys: a hash table in a file of its own, which most gates never have.
//!
//! Two members that write one entry at the same instant lose a pause. It still holds in the process
//! that made it, and the others make it too when the dependency tells them.

use std::{
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use tidegate::Key;

use super::{
    directory::Directory,
    record::{seal, unseal},
};
use crate::clock::{self, Nanos};

const ENTRY_BYTES: usize = 32;
/// A key's entry is one of the `BUCKET` in its bucket. With all in use, the soonest to end goes.
const BUCKET: usize = 16;
const BUCKETS: usize = 256;

pub(crate) struct KeyPauses(PathBuf);

impl KeyPauses {
    pub fn beside(table: &Path) -> Self {
        Self(table.with_extension("pauses"))
    }

    pub fn add(&self, key: Key, until: Nanos) -> io::Result<()> {
        let file = Directory::open(&self.0, true)?;
        let start = key.to_bits() % BUCKETS as u64 * (BUCKET * ENTRY_BYTES) as u64;
        let mut bucket = [[0; ENTRY_BYTES]; BUCKET];
        file.read_at(bucket.as_flattened_mut(), start)?;

        let now = clock::now();
        let entries = bucket.iter().map(|entry| decode(entry, now)).enumerate();
        let preference = |entry: Option<(Key, Nanos)>| {
            entry.map_or((true, 0), |(paused, until)| (paused != key, until))
        };
        let (index, old) = entries.min_by_key(|(_, entry)| preference(*entry)).unwrap_or_default();
        let until = old.filter(|old| old.0 == key).map_or(until, |old| old.1.max(until));

        let mut entry = [key.to_bits(), until, now, 0].map(u64::to_le_bytes);
        seal(entry.as_flattened_mut(), 0);
        file.write_all_at(entry.as_flattened(), start + (index * ENTRY_BYTES) as u64)
    }

    /// The keys that are paused, and until when.
    pub fn read(&self) -> Vec<(Key, Nanos)> {
        let (mut bytes, most) = (Vec::new(), (BUCKETS * BUCKET * ENTRY_BYTES) as u64);
        let _ =
            Directory::open(&self.0, false).and_then(|it| it.take(most).read_to_end(&mut bytes));
        let now = clock::now();
        bytes.as_chunks().0.iter().filter_map(|entry| decode(entry, now)).collect()
    }
}

/// `None` for an entry that is empty, damaged, over, or from before a reboot.
fn decode(entry: &[u8; ENTRY_BYTES], now: Nanos) -> Option<(Key, Nanos)> {
    let words = unseal(entry, 0)?.as_chunks().0;
    let [key, until, written_at] = [0, 1, 2].map(|at| u64::from_le_bytes(words[at]));
    Some((Key::from_bits(key)?, until)).filter(|_| (written_at..until).contains(&now))
}
