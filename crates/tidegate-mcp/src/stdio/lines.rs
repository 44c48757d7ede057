//! Cutting a stream into lines, in bounded memory.

use bytes::{BufMut, Bytes};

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
    buffer: Vec<u8>,
    /// Where in the buffer the open line starts, and how far it is scanned.
    start: usize,
    scanned: usize,
    overlong: bool,
    scanner: Scanner,
}

impl Lines {
    /// Keeps lines of up to `longest` bytes, their newline aside.
    pub fn new(longest: usize) -> Self {
        let (buffer, scanner) = (Vec::new(), Scanner::default());
        Self { longest, buffer, start: 0, scanned: 0, overlong: false, scanner }
    }

    /// Where to put the stream's next bytes, once every complete line has been taken.
    pub fn space(&mut self) -> impl BufMut + '_ {
        self.buffer.drain(..self.start);
        self.scanned -= std::mem::take(&mut self.start);
        let held = self.buffer.len();
        if self.buffer.capacity() < held + READ {
            // Pages cost nothing until they are written, so few and large steps spare copies.
            self.buffer.reserve_exact((7 * held).min(self.longest.saturating_sub(held)) + READ);
        }
        (&mut self.buffer).limit(READ)
    }

    /// Ends the stream. A last line need not have its newline.
    pub fn end(&mut self) {
        if self.overlong || self.held() > 0 {
            self.space().put_u8(b'\n');
        }
    }

    /// The bytes that have been read and not yet given out.
    pub fn held(&self) -> usize {
        self.buffer.len() - self.start
    }

    /// The next complete line.
    pub fn next_line(&mut self) -> Option<Line> {
        let fresh = &self.buffer[self.scanned..];
        let newline = memchr::memchr(b'\n', fresh);
        let text = &fresh[..newline.unwrap_or(fresh.len())];
        self.scanner.feed(text);
        self.scanned += text.len() + usize::from(newline.is_some());
        self.overlong |= self.scanned - self.start > self.longest + usize::from(newline.is_some());
        if newline.is_none() && !self.overlong {
            return None;
        }

        let span = std::mem::replace(&mut self.start, self.scanned)..self.scanned;
        let whole = (span.len() >= LONG).then(|| self.swap_buffer());
        newline?;
        let bytes = (!std::mem::take(&mut self.overlong)).then(|| match whole {
            Some(whole) => Bytes::from(whole).slice(span),
            None => Bytes::copy_from_slice(&self.buffer[span]),
        });
        Some(Line { bytes, scan: self.scanner.finish() })
    }

    /// Gives the buffer away, and keeps a copy of what follows the line that has just been read.
    fn swap_buffer(&mut self) -> Vec<u8> {
        let rest = self.buffer[self.scanned..].to_vec();
        (self.start, self.scanned) = (0, 0);
        std::mem::replace(&mut self.buffer, rest)
    }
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
            let (mut lines, mut found) = (Lines::new(longest), Vec::new());
            for piece in sent.concat().trim_end().as_bytes().chunks(size) {
                lines.space().put_slice(piece);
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
