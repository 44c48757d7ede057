//! Cutting a stream into lines, in bounded memory.
//!
//! The buffer is a mapping with room for the longest line, of which only the pages in use cost
//! anything. So a long line is never moved, and its memory goes back to the system once it is sent.

use std::io;

use bytes::Bytes;
use memmap2::MmapMut;

use super::platform::memory;
use crate::scan::{Scan, Scanner};

/// The most that one read brings. It is scanned while it is still in the processor's cache.
const READ: usize = 256 << 10;
/// A line this long takes the buffer with it instead of being copied.
const LONG: usize = 512 << 10;

/// One line of a stream.
#[derive(Debug, PartialEq)]
pub struct Line {
    /// The line and its newline, or `None` if it was too long to keep.
    pub bytes: Option<Bytes>,
    /// What it holds.
    pub scan: Scan,
}

/// Scans a stream as it is read, and gives out its lines.
#[derive(Debug)]
pub struct Lines {
    longest: usize,
    buffer: MmapMut,
    /// Where in the buffer the open line starts, how far it is scanned, and how far it is read.
    start: usize,
    scanned: usize,
    end: usize,
    overlong: bool,
    scanner: Scanner,
}

impl Lines {
    /// Keeps lines of up to `longest` bytes, their newline aside.
    pub fn new(longest: usize) -> io::Result<Self> {
        let (buffer, scanner) = (map(longest)?, Scanner::default());
        Ok(Self { longest, buffer, start: 0, scanned: 0, end: 0, overlong: false, scanner })
    }

    /// Where to put the stream's next bytes, once every complete line has been taken.
    pub fn space(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.forget_to(self.start);
        }
        &mut self.buffer[self.end..self.end + READ]
    }

    /// Takes in the first `count` bytes of the [`space`](Self::space).
    pub fn filled(&mut self, count: usize) {
        self.end += count;
    }

    /// Ends the stream. A last line need not have its newline.
    pub fn end(&mut self) {
        if self.overlong || self.held() > 0 {
            self.space()[0] = b'\n';
            self.filled(1);
        }
    }

    /// The bytes that have been read and not yet given out.
    pub fn held(&self) -> usize {
        self.end - self.start
    }

    /// The next complete line.
    pub fn next_line(&mut self) -> Option<Line> {
        let fresh = &self.buffer[self.scanned..self.end];
        let newline = memchr::memchr(b'\n', fresh);
        let text = &fresh[..newline.unwrap_or(fresh.len())];
        self.scanner.feed(text);
        self.scanned += text.len() + usize::from(newline.is_some());
        self.overlong |= self.scanned - self.start > self.longest + usize::from(newline.is_some());
        if newline.is_none() && !self.overlong {
            return None;
        }

        let span = std::mem::replace(&mut self.start, self.scanned)..self.scanned;
        let whole = if span.len() >= LONG { self.swap_buffer() } else { None };
        newline?;
        let bytes = (!std::mem::take(&mut self.overlong)).then(|| match whole {
            Some(whole) => Bytes::from_owner(whole).slice(span),
            None => Bytes::copy_from_slice(&self.buffer[span]),
        });
        Some(Line { bytes, scan: self.scanner.finish() })
    }

    fn swap_buffer(&mut self) -> Option<MmapMut> {
        let mut fresh = map(self.longest).ok()?;
        fresh[..self.held()].copy_from_slice(&self.buffer[self.start..self.end]);
        self.forget_to(self.start);
        Some(std::mem::replace(&mut self.buffer, fresh))
    }

    fn forget_to(&mut self, at: usize) {
        (self.start, self.scanned, self.end) = (0, self.scanned - at, self.end - at);
    }
}

fn map(longest: usize) -> io::Result<MmapMut> {
    let buffer = MmapMut::map_anon(longest + READ)?;
    // Page faults are a third of the cost of a long line. Short lines must not cost a huge page.
    memory::use_huge_pages_from(&buffer, LONG);
    Ok(buffer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overlong_line_is_not_kept_but_its_id_is_found_and_its_neighbours_are_whole() {
        for (longest, size) in [(30, 1), (30, 7), (30, READ), (LONG, 4096), (2 * LONG, READ)] {
            let line = |id, length: usize| format!("{{\"id\":{id}}}{}\n", " ".repeat(length - 8));
            let late_id = format!("{{\"x\":\"{}\",\"id\":3}}\n", "x".repeat(2 * longest));
            let sent = [line(1, longest), line(2, longest + 1), late_id, line(4, 8)];
            let (mut lines, mut found) = (Lines::new(longest).unwrap(), Vec::new());
            for piece in sent.concat().trim_end().as_bytes().chunks(size) {
                lines.space()[..piece.len()].copy_from_slice(piece);
                lines.filled(piece.len());
                found.extend(std::iter::from_fn(|| lines.next_line()));
            }
            lines.end();
            found.extend(lines.next_line());

            let ids: Vec<_> = found.iter().map(|line| &line.scan.messages[0].id).collect();
            assert_eq!(serde_json::to_string(&ids).unwrap(), "[1,2,3,4]");
            let kept: Vec<_> = found.iter().map(|line| line.bytes.as_deref()).collect();
            assert!(kept == [Some(sent[0].as_bytes()), None, None, Some(sent[3].as_bytes())]);
        }
    }
}
