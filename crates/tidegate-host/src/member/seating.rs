//! Taking a seat, and clearing the seats of members that have gone.

use std::io;

use crate::{
    census::Census,
    clock::{self, MILLISECOND, Nanos},
    error::Error,
    state::{Directory, MOST_SEATS, Record, Seat, Table, WakePipe},
};

/// The empty seats that are left for newcomers when the file is cut back, and the fewest to cut.
const SPARE_SEATS: usize = 8;
const MOST_VAIN_TRIES: usize = 2;

/// Writes `own` to a seat of the gate's table, with what it inherits there.
pub(super) fn take_seat(
    directory: &Directory,
    name: &str,
    own: &mut Record,
) -> Result<(Table, Seat, WakePipe), Error> {
    directory.create()?;
    let path = directory.stem(name).with_extension(Table::EXTENSION);
    let mut sit = || {
        let mut table = Table::open(&path, true)?;
        table.ensure_header(name)?;
        let seat = reserve_any(&mut table, None)?;
        *own = own.inheriting(&table.record(seat).unwrap_or_default());
        let pipe = WakePipe::create(&path, seat)?;
        table.write(seat, own)?;
        table.occupy(seat)?;
        io::Result::Ok((table, seat, pipe))
    };
    sit().map_err(|error| Error::at(&path, error))
}

/// Puts a dead member's record in some seat, if the table lacks it and its work may still run.
pub(super) fn restore(table: &mut Table, own: Seat, dead: &Record) -> io::Result<()> {
    let is_lost = |table: &Table| {
        let census = Census { table, now: clock::now(), own: None };
        census.all().all(|(_, it)| it.id != dead.id) && census.may_still_work(dead)
    };
    if !is_lost(table) {
        return Ok(());
    }
    let seat = reserve_any(table, Some(own))?;
    let old = table.record(seat).unwrap_or_default();
    let written = if is_lost(table) { table.write(seat, &dead.inheriting(&old)) } else { Ok(()) };
    table.unreserve(seat..seat + 1).and(written)?;
    table.read().map(drop)
}

fn reserve_any(table: &mut Table, own: Option<Seat>) -> io::Result<Seat> {
    table.read()?;
    // Trying a lock takes as long as there are locks, so the seats likeliest to be free come first.
    let with = |is_wanted: fn(Record) -> bool| -> Vec<_> {
        let seats = 0..table.records().len();
        seats.filter(|seat| is_wanted(table.record(*seat).unwrap_or_default())).collect()
    };
    let (vacant, idle) = (with(|it| it.id == 0), with(|it| it.id != 0 && it.wants == 0));
    let (new, waiting) = (table.records().len()..MOST_SEATS, with(|it| it.wants > 0));
    for seat in vacant.into_iter().chain(idle).chain(new).chain(waiting) {
        if Some(seat) != own && reserve_if_unused(table, seat)? {
            return Ok(seat);
        }
    }
    Err(io::Error::other(format!("{MOST_SEATS} processes share this gate, which is the most")))
}

/// Reserves the seat if it has no member and holds nothing, and then leaves the table freshly read.
fn reserve_if_unused(table: &mut Table, seat: Seat) -> io::Result<bool> {
    if !table.try_reserve(seat..seat + 1)? {
        return Ok(false);
    }
    let holds = table.read().map(|now| {
        table.record(seat).is_some_and(|old| Census { table, now, own: None }.holds((seat, &old)))
    });
    if !matches!(holds, Ok(false)) {
        table.unreserve(seat..seat + 1)?;
    }
    Ok(!holds?)
}

/// Vacates some seats of dead members and of damaged records, which slow every reader down.
///
/// On an overloaded machine all members are late, and so suspect. If each then tried the locks of
/// all the others, that would keep them late. So each gives up after a few that prove to be taken.
pub(super) fn tidy(table: &mut Table, own: Seat, now: Nanos) -> io::Result<()> {
    cut_back(table, own, now)?;
    let (seats, mut taken) = (table.records().len().max(1), 0);
    let first = (now / MILLISECOND) as usize % seats;
    for seat in (first..seats).chain(0..first).filter(|seat| *seat != own) {
        let is_suspect = seat < table.records().len()
            && table.record(seat).is_none_or(|old| old.id != 0 && old.fresh_until <= now);
        if !is_suspect || taken == MOST_VAIN_TRIES {
            continue;
        }
        if !reserve_if_unused(table, seat)? {
            taken += 1;
        } else {
            let written = table.write(seat, &table.record(seat).unwrap_or_default().vacated());
            table.unreserve(seat..seat + 1).and(written)?;
        }
    }
    Ok(())
}

/// A newcomer that sits down just then, beyond the end, loses its record and writes it again.
fn cut_back(table: &mut Table, own: Seat, now: Nanos) -> io::Result<()> {
    let spent_tail = |table: &Table| {
        let matters = |record: &Option<Record>| record.is_some_and(|it| !it.is_spent(now));
        table.records().iter().rposition(matters).unwrap_or(0).max(own) + 1 + SPARE_SEATS
            ..table.records().len()
    };
    let tail = spent_tail(table);
    if tail.len() < SPARE_SEATS || !table.try_reserve(tail.clone())? {
        return Ok(());
    }
    let cut = table.read().and_then(|_| {
        if spent_tail(table) == tail {
            tail.clone().for_each(|seat| WakePipe::remove(table.path(), seat));
            table.truncate(tail.start)?;
        }
        table.read().map(drop)
    });
    table.unreserve(tail).and(cut)
}
