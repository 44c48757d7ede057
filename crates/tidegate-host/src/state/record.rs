//! What one member says of itself. Only the process that has locked a seat writes its record.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{clock::Nanos, process};

/// It divides a page, so that a record is written in one piece.
pub(super) const RECORD_BYTES: usize = 256;
const LABEL_AT: usize = 184;
const LABEL_BYTES: usize = 64;

/// A shared rate as one member last left it. The greatest among the members' is the one in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Meter {
    /// One more than that of the meter that it replaced.
    pub version: u64,
    /// When everything that has started so far is paid for.
    pub due: Nanos,
}

/// A program's name, cut to fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label([u8; LABEL_BYTES]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    /// Random, and zero in a seat that is vacant.
    pub id: u64,
    pub pid: u64,
    /// The namespace that `pid` and `command` belong to.
    pub namespace: u64,
    pub written_at: Nanos,
    /// A member that has not written again by then is frozen or dead.
    pub fresh_until: Nanos,
    /// The limit that it was given. All ones once its gate is closed.
    pub limit: u64,

    /// The slots of its running calls, and of one that it is trying to start.
    pub held: u64,
    /// When `held` was last zero.
    pub held_since: Nanos,
    /// If it dies, its calls are taken to run until then.
    pub held_until: Nanos,

    /// The slots that its next call waits for, or zero.
    pub wants: u64,
    /// When it joined the line.
    pub ticket: Nanos,
    /// How many of its calls wait.
    pub queued: u64,

    /// The process that `tidegate run` has started, or zero, and that process's start time.
    pub command: u64,
    pub command_started: u64,
    /// For a run that has, or waits for, the slot of a run around it: the id of the run that took
    /// that slot, and how many times it has been lent on the way. Otherwise zero.
    pub lender: u64,
    pub depth: u64,

    // The rest outlasts the member, and passes to the next in its seat.
    pub paused_until: Nanos,
    /// Changes when the member has paused a key.
    pub keys_paused_at: Nanos,
    /// The rate of starts, and of cost.
    pub meters: [Meter; 2],

    pub label: Label,
}

impl Record {
    /// The numbers, in the order in which they are stored.
    fn words(&mut self) -> [&mut u64; 22] {
        let [starts, cost] = &mut self.meters;
        [
            &mut self.id,
            &mut self.pid,
            &mut self.namespace,
            &mut self.written_at,
            &mut self.fresh_until,
            &mut self.limit,
            &mut self.held,
            &mut self.held_since,
            &mut self.held_until,
            &mut self.wants,
            &mut self.ticket,
            &mut self.queued,
            &mut self.command,
            &mut self.command_started,
            &mut self.lender,
            &mut self.depth,
            &mut self.paused_until,
            &mut self.keys_paused_at,
            &mut starts.version,
            &mut starts.due,
            &mut cost.version,
            &mut cost.due,
        ]
    }

    pub(super) fn encode(mut self, seat: usize) -> [u8; RECORD_BYTES] {
        let mut bytes = [0; RECORD_BYTES];
        for (place, word) in bytes.as_chunks_mut().0.iter_mut().zip(self.words()) {
            *place = word.to_le_bytes();
        }
        bytes[LABEL_AT..][..LABEL_BYTES].copy_from_slice(&self.label.0);
        seal(&mut bytes, seat as u64);
        bytes
    }

    /// `None` if the bytes are damaged, or were being written as they were read.
    pub(super) fn decode(bytes: &[u8; RECORD_BYTES], seat: usize) -> Option<Self> {
        let (bytes, mut record) = (unseal(bytes, seat as u64)?, Self::default());
        for (word, place) in record.words().into_iter().zip(bytes.as_chunks().0) {
            *word = u64::from_le_bytes(*place);
        }
        record.label.0.copy_from_slice(&bytes[LABEL_AT..]);
        Some(record)
    }

    /// What is left of it when its member has gone.
    pub fn vacated(&self) -> Self {
        let Self { written_at, paused_until, keys_paused_at, meters, .. } = *self;
        Self { written_at, paused_until, keys_paused_at, meters, limit: !0, ..Self::default() }
    }

    /// This one, with what outlasts the `old` one in its seat.
    pub fn inheriting(&self, old: &Self) -> Self {
        Self {
            paused_until: self.paused_until.max(old.paused_until),
            keys_paused_at: self.keys_paused_at.max(old.keys_paused_at),
            meters: [0, 1].map(|rate| self.meters[rate].max(old.meters[rate])),
            ..*self
        }
    }

    /// Whether its command can be seen from this process.
    pub fn has_visible_command(&self) -> bool {
        self.command != 0 && self.namespace == process::namespace()
    }

    /// Whether it is vacant, and its pause and rates have run out too.
    pub fn is_spent(&self, now: Nanos) -> bool {
        self.id == 0 && self.paused_until <= now && self.meters.iter().all(|it| it.due <= now)
    }

    /// The id of the member that took the slot which this one holds or would borrow.
    pub fn slot_owner(&self) -> u64 {
        if self.depth > 0 { self.lender } else { self.id }
    }
}

/// Puts a checksum of the rest in the last 8 bytes.
pub(crate) fn seal(bytes: &mut [u8], seed: u64) {
    let (body, sum) = bytes.split_last_chunk_mut().expect("room for a checksum");
    *sum = xxh3_64_with_seed(body, seed).to_le_bytes();
}

/// What [`seal`] was given, less the checksum, if that is right.
pub(crate) fn unseal(bytes: &[u8], seed: u64) -> Option<&[u8]> {
    let (body, sum) = bytes.split_last_chunk()?;
    (*sum == xxh3_64_with_seed(body, seed).to_le_bytes()).then_some(body)
}

impl Label {
    pub fn new(text: &str) -> Self {
        let (mut label, length) = (Self::default(), text.len().min(LABEL_BYTES));
        label.0[..length].copy_from_slice(&text.as_bytes()[..length]);
        label
    }
}

impl Default for Label {
    fn default() -> Self {
        Self([0; LABEL_BYTES])
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.0).trim_end_matches('\0'))
    }
}
