//! Lines on their way to a stream.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::Pin,
    task::{Poll, ready},
};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

/// Short lines are joined up to this size, so that a burst of them takes one write.
const JOINED: usize = 64 << 10;

/// Whole lines, written in the order in which they were put in.
#[derive(Default)]
pub(super) struct Outbox {
    pieces: VecDeque<Bytes>,
    /// The short lines that follow the pieces.
    tail: Vec<u8>,
    backlog: usize,
    unflushed: bool,
}

impl Outbox {
    /// Adds a line, and a newline if it has none.
    pub fn push(&mut self, line: impl Into<Bytes>) {
        let line = line.into();
        let newline: &[u8] = if line.ends_with(b"\n") { b"" } else { b"\n" };
        self.backlog += line.len() + newline.len();
        self.unflushed = true;
        if self.tail.len() + line.len() > JOINED {
            self.seal_tail();
        }
        if line.len() > JOINED {
            self.pieces.push_back(line);
        } else {
            self.tail.extend_from_slice(&line);
        }
        self.tail.extend_from_slice(newline);
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.tail).into());
        }
    }

    /// The bytes still to be written.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    pub fn is_empty(&self) -> bool {
        !self.unflushed
    }

    /// Writes some bytes, and flushes after the last. It never ends while there is nothing to write.
    /// Cancel-safe.
    pub async fn write(&mut self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        poll_fn(|cx| {
            if self.is_empty() {
                return Poll::Pending;
            }
            if self.pieces.is_empty() {
                self.seal_tail();
            }
            if let Some(piece) = self.pieces.front_mut() {
                let count = ready!(Pin::new(&mut *stream).poll_write(cx, piece))?;
                if count == 0 {
                    return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
                }
                piece.advance(count);
                self.pieces.pop_front_if(|piece| piece.is_empty());
                self.backlog -= count;
                if self.backlog > 0 {
                    return Poll::Ready(Ok(()));
                }
            }
            ready!(Pin::new(&mut *stream).poll_flush(cx))?;
            self.unflushed = false;
            Poll::Ready(Ok(()))
        })
        .await
    }
}
