//! Taking slots and a share of the rates for one call.
//!
//! A rate is changed as slots are claimed: write the next version of its meter, read, and take it
//! back if anyone else has written one since the version that it was built on.

use std::{io, time::Duration};

use tidegate::{
    Reason,
    store::{Charge, Claim, Denial},
};

use super::Member;
use crate::{
    clock::{self, Nanos},
    state::{Meter, Record},
};

pub(super) const UNAVAILABLE: Denial = Denial { reason: Reason::StoreUnavailable, retry_in: None };
const FULL: Denial = Denial { reason: Reason::Full, retry_in: None };

/// Members that claim the last slot at the same instant may both back off, and then try again.
const TRIES: u32 = 8;

impl Member {
    pub(super) fn claim(&mut self, claim: &Claim) -> io::Result<Result<(), Denial>> {
        self.own.held = claim.in_flight as u64;
        self.notice_deletion()?;
        let is_plain = claim.charges == [None; 2] && self.run.is_none();
        let mut skips_look = std::mem::take(&mut self.expects_room) && is_plain;
        for tries in 0..TRIES {
            let mut proposed = Record { held: self.own.held + claim.weight as u64, ..self.own };
            let mut bases = [None; 2];
            if !std::mem::take(&mut skips_look) {
                if !self.read_whole()? {
                    return Ok(Err(UNAVAILABLE));
                }
                if let Err(denial) = self.propose(claim, &mut proposed, &mut bases) {
                    return Ok(Err(denial));
                }
            }

            let before = std::mem::replace(&mut self.own, proposed);
            let stands = self.write().and_then(|()| self.read_whole()).map(|is_whole| {
                is_whole
                    && self.fits(claim, &self.own)
                    && self.pause_left().is_none()
                    && self.is_latest(bases)
            });
            if let Ok(true) = stands {
                if claim.weight > 0 {
                    (self.own.wants, self.own.ticket, self.expects_room) = (0, 0, true);
                }
                return Ok(Ok(()));
            }
            self.own = before;
            stands?;
            self.write()?;
            self.back_off(tries);
        }
        Ok(Err(Denial { retry_in: Some(Duration::from_millis(1)), ..FULL }))
    }

    /// Completes the record that would start the call, and notes the meters that it builds on.
    fn propose(
        &mut self,
        claim: &Claim,
        proposed: &mut Record,
        bases: &mut [Option<Meter>; 2],
    ) -> Result<(), Denial> {
        (self.own.lender, self.own.depth) = self.slot_to_borrow();
        if let retry_in @ Some(_) = self.pause_left() {
            return Err(Denial { reason: Reason::Paused, retry_in });
        }
        let borrowing = Record { lender: self.own.lender, depth: self.own.depth, ..*proposed };
        let owning = Record { lender: 0, depth: 0, ..*proposed };
        let only_borrows = self.run.as_ref().is_some_and(|run| run.only_borrows);
        *proposed = match () {
            () if borrowing.depth > 0 && self.fits(claim, &borrowing) => borrowing,
            () if !only_borrows && self.fits(claim, &owning) => owning,
            () => return Err(FULL),
        };

        let (census, mut ready_at) = (self.census(), 0);
        for (rate, charge) in claim.charges.iter().enumerate() {
            let Some(Charge { length, burst, lateness }) = *charge else { continue };
            let base = *bases[rate].insert(census.meter(rate));
            let forgiven = if self.own.wants > 0 { clock::nanos(lateness) } else { 0 };
            ready_at = base.due.saturating_sub(clock::nanos(burst)).max(ready_at);
            let from = base.due.max(self.now.saturating_sub(forgiven));
            proposed.meters[rate] = base.followed_by(from.saturating_add(clock::nanos(length)));
        }
        // A call on another's slot keeps no turn: those ahead may be waiting for that very slot.
        let has_own_slot = claim.weight > 0 && proposed.depth == 0;
        let is_behind = || has_own_slot && census.ahead(census.limit()).next().is_some();
        let retry_in = clock::until(ready_at, self.now);
        if retry_in.is_some() || (*bases != [None; 2] && is_behind()) {
            return Err(Denial { reason: Reason::RateLimited, retry_in });
        }
        Ok(())
    }

    fn fits(&self, claim: &Claim, proposed: &Record) -> bool {
        let census = self.census_with(proposed);
        match proposed.depth {
            // A call of no weight runs on the slot of its parent task.
            0 => claim.weight == 0 || census.has_room(),
            _ => census.may_borrow((self.seat, proposed)),
        }
    }

    fn pause_left(&self) -> Option<Duration> {
        clock::until(self.census().paused_until(), self.now)
    }

    /// The `lender` and `depth` with which it would run on the slot of the nearest run around it.
    fn slot_to_borrow(&self) -> (u64, u64) {
        let census = self.census();
        let holding = |id: &u64| census.others().find(|it| it.1.id == *id && census.holds(*it));
        let nearest = self.run.iter().flat_map(|run| &run.enclosing).rev().find_map(holding);
        nearest.map_or((0, 0), |(_, run)| (run.slot_owner(), run.depth + 1))
    }

    /// Whether nobody else has changed these meters.
    fn is_latest(&self, bases: [Option<Meter>; 2]) -> bool {
        bases.into_iter().enumerate().all(|(rate, base)| {
            base.is_none_or(|base| self.census().others().all(|(_, it)| it.meters[rate] <= base))
        })
    }

    /// Lets a rival go first, for a time that differs between seats.
    fn back_off(&self, tries: u32) {
        (0..(self.seat as u32 + tries) % 4 * tries).for_each(|_| std::thread::yield_now());
    }

    /// Applies the corrections of the rates. Any that lose a race are kept for the next time.
    pub(super) fn correct_meters(&mut self) -> io::Result<()> {
        for tries in 0..TRIES {
            if self.corrections == [0; 2] || !self.read_whole()? {
                break;
            }
            let before = self.own.meters;
            let bases =
                [0, 1].map(|rate| (self.corrections[rate] != 0).then(|| self.census().meter(rate)));
            for (rate, base) in bases.into_iter().enumerate() {
                let Some(base) = base else { continue };
                let due = base.due.max(self.now).saturating_add_signed(self.corrections[rate]);
                self.own.meters[rate] = base.followed_by(due);
            }
            self.write()?;
            if self.read_whole()? && self.is_latest(bases) {
                (self.corrections, self.owes_wake) = ([0; 2], true);
            } else {
                self.own.meters = before;
                self.write()?;
                self.back_off(tries);
            }
        }
        Ok(())
    }
}

impl Meter {
    fn followed_by(self, due: Nanos) -> Self {
        Self { version: self.version + 1, due }
    }
}
