//! A member's thread: it starts waiters when it is woken, and keeps up the heartbeat.

use std::{io, sync::Arc, thread, time::Duration};

use tidegate::{Gate, Key, Scope, store::DirectLink};

use super::{Member, SLOW_BEAT, SharedMember, seating};
use crate::{
    clock::{self, MILLISECOND, Nanos},
    error::Error,
    state::{KeyPauses, WakePipe},
};

/// How long after its last wait a member keeps the brisk heartbeat.
const STAYS_BRISK: Nanos = 5000 * MILLISECOND;
/// The pause after a deletion, in which the other members notice it too and claim their slots.
const TIME_TO_RETURN: Nanos = SLOW_BEAT + 200 * MILLISECOND;

/// Puts `gate` under the host-wide limit, until it is closed and its last call has ended.
pub(crate) fn start(gate: &Gate, member: &SharedMember) -> Result<(), Error> {
    let name = gate.name();
    let link = DirectLink::attach(gate, Scope::Host, member.clone())
        .ok_or_else(|| Error::new(format!("gate {name:?} is already shared")))?;
    apply_pauses(&link, member);
    let member = member.clone();
    let thread = thread::Builder::new().name("tidegate-host".into());
    thread.spawn(move || serve(&link, &member)).map(drop).map_err(|error| {
        gate.close();
        Error::new(format!("cannot start sharing gate {name:?}: {error}"))
    })
}

fn serve(link: &DirectLink, shared: &SharedMember) {
    loop {
        let (pipe, next_beat) = {
            let member = shared.lock();
            (member.pipe.clone(), member.next_beat)
        };
        pipe.sleep(clock::until(next_beat, clock::now()).unwrap_or_default());
        apply_pauses(link, shared);
        link.review();

        let mut member = shared.lock();
        if member.has_left {
            return;
        }
        let is_damaged = member.table.record(member.seat) != Some(member.written);
        if clock::now() >= member.next_beat || is_damaged {
            member.attempt(Member::heartbeat);
        }
    }
}

fn apply_pauses(link: &DirectLink, member: &SharedMember) {
    let pauses = member.lock().attempt(Member::new_pauses);
    pauses.into_iter().flatten().for_each(|(key, length)| link.pause(key, length));
}

impl Member {
    fn heartbeat(&mut self) -> io::Result<()> {
        let now = clock::now();
        self.beat = match self.last_waited {
            _ if self.own.wants > 0 && self.own.held == 0 => self.brisk_beat(),
            Some(waited) if self.own.wants > 0 || now < waited + STAYS_BRISK => {
                self.brisk_beat().min(SLOW_BEAT)
            }
            _ => SLOW_BEAT,
        };
        (self.last_beat, self.next_beat) = (now, now + self.beat);

        if self.table.is_deleted() {
            self.rejoin(now)?;
        } else if self.pipe.is_deleted() {
            self.pipe = Arc::new(WakePipe::create(self.table.path(), self.seat)?);
        }
        self.read()?;
        // Those who could not read its record have been admitting nothing.
        self.owes_wake |= self.table.record(self.seat) != Some(self.written) || self.has_failed;
        self.restore_dead_holders()?;
        let census = self.census();
        let dead = census.holders().filter(|holder| !census.is_alive(*holder));
        self.dead_holders = dead.map(|(_, record)| *record).collect();
        self.table.ensure_header(&self.name)?;
        self.write()?;
        if std::mem::take(&mut self.has_failed) {
            tracing::warn!(gate = self.name, "the host-wide state can be used again");
        }
        seating::tidy(&mut self.table, self.seat, self.now)?;
        self.wake_line()
    }

    /// Writes back those that the table, as just read, has lost.
    pub(super) fn restore_dead_holders(&mut self) -> io::Result<()> {
        (self.dead_holders.iter())
            .try_for_each(|dead| seating::restore(&mut self.table, self.seat, dead))
    }

    /// A member that was frozen, or whose heartbeat is slow, must not admit calls in a deleted file.
    pub(super) fn notice_deletion(&mut self) -> io::Result<()> {
        let is_overdue = clock::now() > self.last_beat + SLOW_BEAT;
        if is_overdue && self.table.is_deleted() {
            self.heartbeat()?;
        }
        Ok(())
    }

    fn rejoin(&mut self, now: Nanos) -> Result<(), Error> {
        let mut own = self.own;
        own.paused_until = own.paused_until.max(now + TIME_TO_RETURN);
        let (table, seat, pipe) = seating::take_seat(&self.directory, &self.name, &mut own)?;
        // Its thread may be asleep on the old pipe.
        self.pipe.wake_own();
        (self.table, self.seat, self.pipe, self.own) = (table, seat, Arc::new(pipe), own);
        tracing::warn!(gate = self.name, "the host-wide state was deleted: claiming slots again");
        Ok(())
    }

    /// Reads the table, and returns the pauses that the gate has not been told of.
    fn new_pauses(&mut self) -> io::Result<Vec<(Option<Key>, Duration)>> {
        self.read()?;
        let (census, now) = (self.census(), self.now);
        let mut pauses = vec![(None, census.paused_until())];
        let stamps = census.all().fold(0, |sum: u64, (_, it)| sum.wrapping_add(it.keys_paused_at));
        // A newcomer always looks, since the record with the stamp may have been cut away.
        if self.seen_key_stamps.replace(stamps) != Some(stamps) {
            let paused = KeyPauses::beside(self.table.path()).read();
            pauses.extend(paused.into_iter().map(|(key, until)| (Some(key), until)));
            self.known_pauses.retain(|_, until| *until > now);
        }
        let if_new = |(key, until)| {
            let left = clock::until(until, now)?;
            (self.known_pauses.insert(key, until) != Some(until)).then_some((key, left))
        };
        Ok(pauses.into_iter().filter_map(if_new).collect())
    }
}
