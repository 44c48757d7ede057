//! One gate's part in a host-wide limit.
//!
//! # The algorithm
//!
//! Each member writes only its own record. To start a call it writes the slots that it would then
//! hold, reads everyone's record, and takes the claim back if they add up to too much (`claim`). Of
//! any members that claim at once, the last to write sees all the others, so the limit holds.
//!
//! No lock is ever waited for and no idle slot is kept, so a process that is frozen at any point
//! keeps only what its record says. A member that cannot read the record of one that is alive admits
//! nothing, and wakes that one to write it again.
//!
//! A member with a waiting call takes a ticket. Free slots are left for those with earlier tickets,
//! and a start uses the ticket up, so processes take turns. Whoever frees something wakes those
//! whose turn it is. A heartbeat (`upkeep`) finds what nobody announces: deaths and deletions.

mod claim;
mod seating;
mod upkeep;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tidegate::{
    Key,
    store::{Claim, Denial, DirectStore, Occupancy, Usage},
};

pub(crate) use self::upkeep::start;
use crate::{
    census::Census,
    clock::{self, MILLISECOND, Nanos},
    error::Error,
    process,
    state::{Directory, KeyPauses, Label, Record, Seat, Table, WakePipe},
};

/// The heartbeat of a member that has waited lately, and of any other. The second is short enough to
/// notice deleted state within a second.
const BRISK_BEAT: Nanos = 100 * MILLISECOND;
const SLOW_BEAT: Nanos = 400 * MILLISECOND;
/// A waiter that misses this many heartbeats is passed over.
const MISSED_BEATS: u64 = 3;
/// A record that was being written as it was read is whole at the next read, as a rule.
const READS: usize = 4;

/// What a member of `tidegate run` has beyond any other.
#[derive(Default)]
pub(crate) struct RunState {
    /// The ids of the runs that it is inside, outermost first.
    pub enclosing: Vec<u64>,
    /// Whether it may take no slot but one of theirs.
    pub only_borrows: bool,
    /// Whether its command may have started. Until then its death leaves no work behind.
    pub has_work: bool,
}

pub(crate) struct Member {
    name: String,
    directory: Directory,
    table: Table,
    seat: Seat,
    pipe: Arc<WakePipe>,
    /// Its record as it is to be, and as it was last written.
    pub own: Record,
    written: Record,
    pub run: Option<RunState>,
    /// When the table was last read.
    now: Nanos,

    /// How long its calls must be assumed to run on if it dies.
    call_length: Nanos,
    /// What has yet to be added to each rate's meter, or refunded.
    corrections: [i64; 2],
    /// Whether its last claim was granted, so that the next is worth writing without a look first.
    expects_room: bool,
    /// Whether it has freed something, or joined the line, and not yet woken those who can go.
    owes_wake: bool,
    has_failed: bool,
    has_left: bool,
    /// The records of dead members whose work may still run. Nobody else would write them again.
    dead_holders: Vec<Record>,

    beat: Nanos,
    last_beat: Nanos,
    next_beat: Nanos,
    last_waited: Option<Nanos>,
    /// The end of each pause that its gate has been told of, and the stamps last seen in the table.
    known_pauses: HashMap<Option<Key>, Nanos>,
    seen_key_stamps: Option<u64>,
}

/// A member, as its gate and its thread share it. The gate's lock is always taken before this one.
#[derive(Clone)]
pub(crate) struct SharedMember {
    member: Arc<Mutex<Member>>,
    pid: u32,
}

impl SharedMember {
    pub fn join(
        directory: &Directory,
        name: &str,
        label: &str,
        run: Option<RunState>,
    ) -> Result<Self, Error> {
        let (pid, now) = (std::process::id(), clock::now());
        let mut own = Record {
            id: RandomState::new().hash_one((pid, now)).max(1),
            pid: pid.into(),
            namespace: process::namespace(),
            written_at: now,
            limit: u64::MAX,
            label: Label::new(label),
            ..Record::default()
        };
        let (table, seat, pipe) = seating::take_seat(directory, name, &mut own)?;
        let member = Member {
            name: name.into(),
            directory: directory.clone(),
            table,
            seat,
            pipe: Arc::new(pipe),
            own,
            written: own,
            run,
            now,
            call_length: 0,
            corrections: [0; 2],
            expects_room: false,
            owes_wake: false,
            has_failed: false,
            has_left: false,
            dead_holders: Vec::new(),
            beat: BRISK_BEAT,
            last_beat: now,
            next_beat: now + BRISK_BEAT,
            last_waited: None,
            known_pauses: HashMap::new(),
            seen_key_stamps: None,
        };
        Ok(Self { member: Arc::new(Mutex::new(member)), pid })
    }

    pub fn lock(&self) -> MutexGuard<'_, Member> {
        self.member.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` in a forked child, which must leave its parent's record alone.
    fn lock_unless_forked(&self) -> Option<MutexGuard<'_, Member>> {
        (std::process::id() == self.pid).then(|| self.lock())
    }
}

impl DirectStore for SharedMember {
    fn claim(&mut self, claim: &Claim) -> Result<(), Denial> {
        let member = self.lock_unless_forked().filter(|member| !member.has_failed);
        let answer = member.and_then(|mut member| member.attempt(|member| member.claim(claim)));
        answer.unwrap_or(Err(claim::UNAVAILABLE))
    }

    fn update(&mut self, usage: &Usage) {
        if let Some(mut member) = self.lock_unless_forked() {
            member.attempt(|member| member.update(usage));
        }
    }

    fn pause(&mut self, key: Option<Key>, length: Duration) {
        if let Some(mut member) = self.lock_unless_forked() {
            member.attempt(|member| member.pause(key, clock::now() + clock::nanos(length)));
        }
    }

    fn occupancy(&self) -> Option<Occupancy> {
        let mut member = self.lock_unless_forked()?;
        member.attempt(Member::read)?;
        let (census, count) =
            (member.census(), |count| usize::try_from(count).unwrap_or(usize::MAX));
        Some(Occupancy { limit: count(census.limit()), used: count(census.used()) })
    }
}

impl Member {
    /// After an error the member admits nothing until a heartbeat succeeds.
    pub fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> io::Result<T>) -> Option<T> {
        let error = match step(self) {
            Ok(value) => return Some(value),
            Err(error) => {
                error.downcast().unwrap_or_else(|error| Error::at(self.table.path(), error))
            }
        };
        if !std::mem::replace(&mut self.has_failed, true) {
            tracing::warn!(gate = self.name, "no call is admitted for now: {error}");
        }
        None
    }

    pub fn census(&self) -> Census<'_> {
        self.census_with(&self.own)
    }

    fn census_with<'a>(&'a self, own: &'a Record) -> Census<'a> {
        Census { table: &self.table, now: self.now, own: Some((self.seat, own)) }
    }

    pub fn read(&mut self) -> io::Result<()> {
        self.now = self.table.read()?;
        Ok(())
    }

    /// Reads the table, and returns whether it shows every member. Those that it lacks are woken.
    fn read_whole(&mut self) -> io::Result<bool> {
        for _ in 0..READS {
            self.read()?;
            self.restore_dead_holders()?;
            if self.table.is_whole() {
                return Ok(true);
            }
            std::thread::yield_now();
        }
        self.table.unreadable_members().for_each(|seat| self.wake(seat));
        Ok(false)
    }

    pub fn write(&mut self) -> io::Result<()> {
        let now = clock::now();
        self.own.held_until = self.work_until(now);
        let (own, old) = (&mut self.own, &self.written);
        (own.written_at, own.fresh_until) = (now, now + MISSED_BEATS * self.beat);
        if old.held == 0 {
            own.held_since = now;
        }
        self.owes_wake |= own.held < old.held
            || own.limit > old.limit
            || (own.wants, own.ticket) != (old.wants, old.ticket);
        self.table.write(self.seat, own)?;
        self.written = self.own;
        Ok(())
    }

    /// Until when its calls may run, if it dies at any time before the next heartbeat.
    fn work_until(&self, now: Nanos) -> Nanos {
        let has_work = self.run.as_ref().is_none_or(|run| run.has_work) && self.call_length > 0;
        if has_work { self.next_beat.max(now) + self.call_length } else { 0 }
    }

    fn wake(&self, seat: Seat) {
        WakePipe::wake(self.table.path(), seat);
    }

    fn wake_line(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.owes_wake) {
            self.read()?;
            self.census().next_to_start().into_iter().for_each(|seat| self.wake(seat));
        }
        Ok(())
    }

    /// Makes the record say what the gate now runs and waits for.
    fn update(&mut self, usage: &Usage) -> io::Result<()> {
        if self.has_left {
            return Ok(());
        }
        let own = &mut self.own;
        own.limit = if usage.closed { u64::MAX } else { usage.limit as u64 };
        (own.held, own.wants) = (usage.in_flight as u64, usage.wants as u64);
        own.queued = usage.queued as u64;
        if own.wants == 0 {
            own.ticket = 0;
        } else if own.ticket == 0 {
            own.ticket = clock::now();
            self.last_waited = Some(own.ticket);
            self.beat = self.brisk_beat();
            if self.next_beat > self.own.ticket + self.beat {
                self.next_beat = 0;
                self.pipe.wake_own();
            }
        }
        self.call_length = usage.call_length.map_or(self.call_length, clock::nanos);
        let is_held_too_briefly =
            self.own.held > 0 && self.work_until(self.now) > self.written.held_until + SLOW_BEAT;
        for (pending, more) in self.corrections.iter_mut().zip(usage.corrections) {
            *pending = pending.saturating_add(more);
        }
        self.correct_meters()?;

        if usage.closed && usage.in_flight == 0 {
            (self.own, self.has_left) = (self.own.vacated(), true);
        }
        // The length of its queue is only for people to read, and can wait for the next write.
        if is_held_too_briefly
            || (Record { queued: self.written.queued, ..self.own }) != self.written
        {
            self.write()?;
        }
        self.wake_line()
    }

    /// Slower where there are many members, since each of them reads all the records each time.
    fn brisk_beat(&self) -> Nanos {
        BRISK_BEAT * (1 + self.table.records().len() as u64 / 64)
    }

    fn pause(&mut self, key: Option<Key>, until: Nanos) -> io::Result<()> {
        match key {
            Some(key) => {
                KeyPauses::beside(self.table.path()).add(key, until)?;
                self.own.keys_paused_at = clock::now();
            }
            None => self.own.paused_until = self.own.paused_until.max(until),
        }
        self.write()?;
        self.read()?;
        let members = self.census().others().filter(|(_, record)| record.id != 0);
        members.for_each(|(seat, _)| self.wake(seat));
        Ok(())
    }
}
