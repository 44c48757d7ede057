//! A gate's file: a header, and a record for each seat.
//!
//! It is read and written with system calls and never mapped, because a mapped file that is cut
//! short or finds the disk full kills every process that uses it.
//!
//! A seat has two locks. One *reserves* it, and is the right to write its record. The other says
//! that it is *occupied*, and is taken only once a whole record is there. So an occupied seat with
//! no readable record is damage, whatever became of the file's bytes, and never a newcomer.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::{Ordering::SeqCst, fence},
};

use super::{
    directory::Directory,
    locks::Locks,
    record::{RECORD_BYTES, Record, seal, unseal},
};
use crate::clock::{self, Nanos};

/// A record's place in the file.
pub(crate) type Seat = usize;

/// Each admission reads every record, so this also bounds its cost.
pub(crate) const MOST_SEATS: usize = 4096;

const HEADER_BYTES: usize = 512;
const MAGIC: &[u8; 8] = b"tidegate";
const FORMAT: u32 = 1;
const NAME_AT: usize = 16;

pub(crate) struct Table {
    path: PathBuf,
    file: File,
    /// As last read. `None` is a record that is damaged, was never written, or predates a reboot.
    records: Vec<Option<Record>>,
    /// The bytes that `records` came from, so that only those that change are decoded again.
    decoded: Vec<[u8; RECORD_BYTES]>,
    buffer: Vec<[u8; RECORD_BYTES]>,
}

impl Table {
    pub const EXTENSION: &str = "gate";

    pub fn open(path: &Path, create: bool) -> io::Result<Self> {
        let file = Directory::open(path, create)?;
        let buffer = vec![[0; RECORD_BYTES]; 16];
        Ok(Self { path: path.into(), file, records: Vec::new(), decoded: Vec::new(), buffer })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_deleted(&self) -> bool {
        !Directory::still_names(&self.path, &self.file)
    }

    /// The gate's name, or `None` if the header is missing or damaged.
    pub fn name(&self) -> io::Result<Option<String>> {
        let mut header = [0; HEADER_BYTES];
        self.file.read_at(&mut header, 0)?;
        let Some(header) = unseal(&header, 0) else { return Ok(None) };
        let [_, _, format, length] = [0, 1, 2, 3].map(|at| header.as_chunks().0[at]);
        let (format, length) = (u32::from_le_bytes(format), u32::from_le_bytes(length));
        if format != FORMAT {
            return Err(io::Error::other(format!(
                "it has format {format}, and this version of Tidegate knows only {FORMAT}"
            )));
        }
        let name = header[NAME_AT..].get(..length as usize);
        Ok(name.map(|name| String::from_utf8_lossy(name).into()))
    }

    /// Writes the header unless it is there. Every member would write the same bytes.
    pub fn ensure_header(&self, name: &str) -> io::Result<()> {
        if self.name()?.is_some() {
            return Ok(());
        }
        let mut header =
            [&MAGIC[..], &FORMAT.to_le_bytes(), &(name.len() as u32).to_le_bytes()].concat();
        header.extend(name.as_bytes());
        header.resize(HEADER_BYTES, 0);
        seal(&mut header, 0);
        self.file.write_all_at(&header, 0)
    }

    pub fn records(&self) -> &[Option<Record>] {
        &self.records
    }

    pub fn record(&self, seat: Seat) -> Option<Record> {
        self.records.get(seat).copied().flatten()
    }

    /// Reads all the records, and returns a time that is later than any of them was written.
    pub fn read(&mut self) -> io::Result<Nanos> {
        let seats = loop {
            let buffer = self.buffer.as_flattened_mut();
            let seats = self.file.read_at(buffer, offset(0))? / RECORD_BYTES;
            if seats < self.buffer.len() || seats == MOST_SEATS {
                break seats;
            }
            self.buffer.resize((seats * 2).min(MOST_SEATS), [0; RECORD_BYTES]);
        };
        let now = clock::now();
        self.records.resize(seats, None);
        self.decoded.resize(seats, [0; RECORD_BYTES]);
        for (seat, (old, new)) in self.decoded.iter_mut().zip(&self.buffer).enumerate() {
            if old != new {
                *old = *new;
                // The clock starts again at a reboot, so a time still to come is from before one.
                self.records[seat] = Record::decode(new, seat).filter(|it| it.written_at <= now);
            }
        }
        Ok(now)
    }

    /// Whoever reads after this sees the record, or else this process's next read sees theirs.
    pub fn write(&self, seat: Seat, record: &Record) -> io::Result<()> {
        self.file.write_all_at(&record.encode(seat), offset(seat))?;
        fence(SeqCst);
        Ok(())
    }

    /// Drops the records from `seat` on.
    pub fn truncate(&self, seat: Seat) -> io::Result<()> {
        self.file.set_len(offset(seat))
    }

    pub fn try_reserve(&self, seats: Range<Seat>) -> io::Result<bool> {
        Locks(&self.file).try_lock(seats)
    }

    pub fn unreserve(&self, seats: Range<Seat>) -> io::Result<()> {
        Locks(&self.file).unlock(seats)
    }

    /// The seat must be reserved, and its record written.
    pub fn occupy(&self, seat: Seat) -> io::Result<()> {
        Locks(&self.file).try_lock(occupancy(seat..seat + 1)).map(drop)
    }

    /// Whether another member occupies any of these seats.
    pub fn is_occupied(&self, seats: Range<Seat>) -> bool {
        !seats.is_empty() && Locks(&self.file).is_locked(occupancy(seats))
    }

    /// Whether the last read showed every other member.
    pub fn is_whole(&self) -> bool {
        self.unreadable_members().next().is_none()
    }

    /// The seats of other members whose records the last read did not show.
    pub fn unreadable_members(&self) -> impl Iterator<Item = Seat> {
        let seats = self.records.len();
        let cut_off = if self.is_occupied(seats..MOST_SEATS) { seats..MOST_SEATS } else { 0..0 };
        let damaged = (0..seats).filter(|seat| self.records[*seat].is_none());
        (damaged.chain(cut_off.take_while(|seat| self.is_occupied(*seat..MOST_SEATS))))
            .filter(|seat| self.is_occupied(*seat..seat + 1))
    }
}

fn offset(seat: Seat) -> u64 {
    (HEADER_BYTES + seat * RECORD_BYTES) as u64
}

fn occupancy(seats: Range<Seat>) -> Range<usize> {
    seats.start + MOST_SEATS..seats.end + MOST_SEATS
}
