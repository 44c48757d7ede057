//! What a gate's records add up to: who holds, whose turn it is, and whether a call fits.
//!
//! The kernel is asked whether a member is alive only where the answer would change something.

use crate::{
    clock::Nanos,
    process,
    state::{Meter, Record, Seat, Table},
};

/// A table as it was last read.
#[derive(Clone, Copy)]
pub(crate) struct Census<'a> {
    pub table: &'a Table,
    pub now: Nanos,
    /// The reader's seat, with the record to count in place of the one in the table.
    pub own: Option<(Seat, &'a Record)>,
}

pub(crate) type Seated<'a> = (Seat, &'a Record);

impl<'a> Census<'a> {
    fn is_own(self, seat: Seat) -> bool {
        self.own.is_some_and(|(own, _)| own == seat)
    }

    pub fn others(self) -> impl Iterator<Item = Seated<'a>> {
        let records = self.table.records().iter().enumerate();
        (records.filter(move |(seat, _)| !self.is_own(*seat)))
            .filter_map(|(seat, record)| Some((seat, record.as_ref()?)))
    }

    pub fn all(self) -> impl Iterator<Item = Seated<'a>> {
        self.others().chain(self.own)
    }

    /// Whether its process exists, frozen or not.
    pub fn is_alive(self, (seat, record): Seated<'_>) -> bool {
        // A child that the member forked has the lock too, but writes nothing.
        let only_a_child_is_left = || {
            record.fresh_until <= self.now
                && record.namespace == process::namespace()
                && !process::is_running(record.pid, 0)
        };
        self.is_own(seat)
            || (record.id != 0 && self.table.is_occupied(seat..seat + 1) && !only_a_child_is_left())
    }

    /// Whether its slots are taken: it is alive, or its work may be.
    pub fn holds(self, member @ (_, record): Seated<'_>) -> bool {
        // Asking after a command costs more than asking after a lock, and reading a time less.
        let has_time_left = !record.has_visible_command() && self.may_still_work(record);
        record.held > 0 && (has_time_left || self.is_alive(member) || self.may_still_work(record))
    }

    /// Whether its work may be running, even if it has died.
    pub fn may_still_work(self, record: &Record) -> bool {
        if record.has_visible_command() {
            return process::is_running(record.command, record.command_started);
        }
        self.now < record.held_until
    }

    pub fn holders(self) -> impl Iterator<Item = Seated<'a>> {
        self.all().filter(move |member| self.holds(*member))
    }

    /// The slots in use. One that has been lent counts once, for as long as anyone runs on it.
    pub fn used(self) -> u64 {
        let (borrowers, owners): (Vec<&Record>, Vec<_>) =
            self.holders().map(|(_, record)| record).partition(|record| record.depth > 0);
        let mut orphaned: Vec<_> = borrowers.iter().map(|record| record.lender).collect();
        orphaned.retain(|lender| owners.iter().all(|owner| owner.id != *lender));
        orphaned.sort_unstable();
        orphaned.dedup();
        owners.iter().map(|owner| owner.held).sum::<u64>() + orphaned.len() as u64
    }

    /// The lowest limit among the living.
    pub fn limit(self) -> u64 {
        let own = self.own.map_or(u64::MAX, |(_, own)| own.limit);
        self.others().fold(own, |lowest, member @ (_, record)| {
            if record.limit < lowest && self.is_alive(member) { record.limit } else { lowest }
        })
    }

    /// The members that wait, first first. A frozen one is passed over, and keeps its ticket.
    pub fn line(self) -> impl Iterator<Item = Seated<'a>> {
        let waits = |(seat, record): &Seated<'_>| {
            record.wants > 0 && (self.now < record.fresh_until || self.is_own(*seat))
        };
        let mut line: Vec<_> = self.all().filter(waits).collect();
        line.sort_unstable_by_key(|(seat, record)| (record.ticket, *seat));
        line.into_iter().filter(move |member| self.is_alive(*member))
    }

    /// Those whose turn comes before the reader's. One that can never fit holds up nobody.
    pub fn ahead(self, limit: u64) -> impl Iterator<Item = &'a Record> {
        let ahead = self.line().take_while(move |(seat, _)| !self.is_own(*seat));
        ahead.map(|(_, record)| record).filter(move |record| record.wants <= limit)
    }

    /// Whether the reader may hold what its record says, and leave enough for those ahead of it.
    pub fn has_room(self) -> bool {
        let (mut asked, mut lowest) = (0, u64::MAX);
        for (seat, record) in self.all() {
            asked += record.held + if self.is_own(seat) { 0 } else { record.wants };
            lowest = lowest.min(record.limit);
        }
        asked <= lowest || {
            let limit = self.limit();
            let take = |free: u64, waiter: &Record| free.checked_sub(waiter.wants);
            let free = limit.checked_sub(self.used());
            free.and_then(|free| self.ahead(limit).try_fold(free, take)).is_some()
        }
    }

    /// Whether the run around `borrower` holds a slot on which no other run inside it is running.
    pub fn is_lent_slot_free(self, (seat, borrower): Seated<'_>) -> bool {
        let on_slot = |member: &Seated<'_>| {
            member.0 != seat && member.1.slot_owner() == borrower.lender && self.holds(*member)
        };
        let deepest = self.all().filter(on_slot).map(|(_, record)| record.depth).max();
        deepest.is_some_and(|deepest| deepest + 1 == borrower.depth)
    }

    /// Whether the reader may run on the slot that its record names.
    pub fn may_borrow(self, own @ (_, record): Seated<'_>) -> bool {
        let is_sibling =
            |other: &Record| (other.lender, other.depth) == (record.lender, record.depth);
        self.is_lent_slot_free(own) && !self.ahead(u64::MAX).any(is_sibling)
    }

    /// The waiters that could start now. Under a rate they go one by one, each waking the next.
    pub fn next_to_start(self) -> Vec<Seat> {
        let mut next = Vec::new();
        if self.all().all(|(_, record)| record.wants == 0) {
            return next;
        }
        let limit = self.limit();
        let mut free = limit.saturating_sub(self.used());
        let is_paced = [0, 1].into_iter().any(|rate| self.meter(rate).due > self.now);
        for (seat, waiter) in self.line().filter(|(_, waiter)| waiter.wants <= limit) {
            if waiter.wants > free || (is_paced && !next.is_empty()) {
                break;
            }
            free -= waiter.wants;
            next.push(seat);
        }
        if self.all().any(|(_, record)| record.wants > 0 && record.depth > 0) {
            let mut seen = std::collections::HashSet::new();
            let firsts =
                self.line().filter(|(_, it)| it.depth > 0 && seen.insert((it.lender, it.depth)));
            next.extend(
                firsts.filter(|first| self.is_lent_slot_free(*first)).map(|(seat, _)| seat),
            );
        }
        next
    }

    /// The meter that is in force for the rate of starts (0) or of cost (1).
    pub fn meter(self, rate: usize) -> Meter {
        self.all().map(|(_, record)| record.meters[rate]).max().unwrap_or_default()
    }

    pub fn paused_until(self) -> Nanos {
        self.all().map(|(_, record)| record.paused_until).max().unwrap_or(0)
    }
}
