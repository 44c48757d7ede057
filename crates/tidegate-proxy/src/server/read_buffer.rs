//! Counting the buffers that hyper and h2 read a caller's bytes into, by watching them read.

use crate::memory::Charge;

/// hyper doubles its buffer whenever a read fills it. One with this much room has grown beyond
/// what a waiting call should keep.
const LARGE: usize = 16 * 1024;
/// A read that is too small to make hyper's buffer grow.
const SMALL_READ: usize = 4 * 1024;
/// What h2 has for every connection: its read and write buffers, and its header tables.
const HTTP2_CONNECTION: usize = 20 * 1024;

/// hyper's buffer on an HTTP/1.1 connection. It does not shrink, so neither does the charge.
pub(super) struct Http1Buffer {
    charge: Charge,
    /// What has been read of a head that has not ended.
    head: usize,
    has_grown: bool,
}

impl Http1Buffer {
    pub fn new(charge: Charge) -> Self {
        Self { charge, head: 0, has_grown: false }
    }

    pub fn has_part_of_head(&self) -> bool {
        self.head > 0
    }

    /// Whether hyper may go on with an unfinished head, for which it has made `room` more bytes.
    pub fn allows_head(&mut self, room: usize) -> bool {
        self.charge.try_set_for_head(self.charge.bytes().max(self.head + room))
    }

    /// How much of `room` a running call may fill with its body. Short of memory, it only slows down.
    pub fn allowed_of_body(&mut self, room: usize) -> usize {
        // Earlier pieces wait to be written to the upstream while this one is read.
        let held = self.charge.bytes().max(3 * room);
        if room <= LARGE || self.charge.try_set(held) { room } else { SMALL_READ }
    }

    pub fn note_read(&mut self, bytes: usize, is_head: bool) {
        self.head = if is_head { self.head + bytes } else { 0 };
        self.has_grown |= bytes.max(self.head) >= LARGE;
    }

    pub fn begin_head(&mut self) {
        self.head = 0;
    }

    pub fn has_grown(&self) -> bool {
        self.has_grown
    }
}

/// h2's buffers. It says nothing of a head until that has ended, so this follows the frames.
pub(super) struct Http2Buffer {
    charge: Charge,
    /// What a head of `max_header_bytes` takes once it is decoded into a map of small headers.
    largest_head: usize,
    /// The bytes to pass over before the next frame's header.
    skip: usize,
    /// That header, and how much of it has come. RFC 9113, section 4.1.
    header: ([u8; 9], usize),
    /// Of the latest frame whose header is whole.
    kind: u8,
    flags: u8,
}

impl Http2Buffer {
    pub fn new(charge: Charge, max_header_bytes: usize) -> Self {
        charge.set(HTTP2_CONNECTION);
        let skip = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".len();
        Self {
            charge,
            largest_head: 4 * max_header_bytes,
            skip,
            header: Default::default(),
            kind: 0,
            flags: 0,
        }
    }

    /// Follows the next bytes, and says whether there is memory for what they leave unfinished.
    pub fn allows(&mut self, mut read: &[u8]) -> bool {
        const HEADERS: u8 = 0x1;
        const CONTINUATION: u8 = 0x9;
        const END_HEADERS: u8 = 0x4;
        let (header, filled) = &mut self.header;
        while let Some(rest) = read.get(self.skip..).filter(|rest| !rest.is_empty()) {
            let taken = rest.len().min(header.len() - *filled);
            header[*filled..][..taken].copy_from_slice(&rest[..taken]);
            (read, self.skip, *filled) = (&rest[taken..], 0, (*filled + taken) % header.len());
            if let (0, [high, middle, low, kind, flags, ..]) = (*filled, *header) {
                self.skip = u32::from_be_bytes([0, high, middle, low]) as usize;
                (self.kind, self.flags) = (kind, flags);
            }
        }
        self.skip -= read.len();
        // A head in a single frame fits the buffer that every connection has.
        let is_in_head = match (self.kind, self.flags & END_HEADERS) {
            (HEADERS | CONTINUATION, 0) => true,
            (kind, _) => kind == CONTINUATION && self.skip > 0,
        };
        let head = if is_in_head { self.largest_head } else { 0 };
        self.charge.try_set_for_http2_head(HTTP2_CONNECTION + head)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{Account, MemoryBound};

    #[test]
    fn a_head_in_several_frames_is_counted_until_its_last_byte_however_it_is_cut() {
        let frame = |kind, flags| [[0, 0, 3, kind, flags, 0, 0, 0, 1].as_slice(), &[4; 3]].concat();
        let frames = [frame(1, 4), frame(0, 0), frame(1, 0), frame(9, 0), frame(9, 4), frame(0, 1)];
        let bytes = [vec![b'P'; 24], frames.concat()].concat();
        let in_head = 24 + 2 * 12 + 9..24 + 5 * 12;
        for piece in 1..=bytes.len() {
            let bound = std::sync::Arc::new(MemoryBound::default());
            bound.set_limit(1 << 30);
            let mut buffer = Http2Buffer::new(Charge::new(&Account::new(bound.clone())), 1 << 16);
            let mut read = 0;
            for bytes in bytes.chunks(piece) {
                read += bytes.len();
                assert!(buffer.allows(bytes));
                assert_eq!(bound.used() > 0, in_head.contains(&read), "{read} by {piece}");
            }
        }
    }
}
