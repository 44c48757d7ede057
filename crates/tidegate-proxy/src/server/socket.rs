//! A caller's socket, which notes what it is waiting for.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;
use crate::tcp::Tcp;

/// hyper doubles its buffer whenever a read fills it. After a read this large, it is larger than a
/// waiting call should keep.
const LARGE_READ: usize = 16 * 1024;

/// What the bytes on a socket are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carries {
    Http1,
    Http2,
    Tunnel,
}

pub(super) struct Socket<'a> {
    pub tcp: Tcp,
    pub activity: &'a Activity,
    pub carries: Carries,
    /// Read by the socket's previous user, and meant for this one.
    pub unread: Bytes,
}

impl Socket<'_> {
    fn note<T>(&self, written: Poll<T>) -> Poll<T> {
        match written {
            Poll::Ready(_) => self.activity.reader.end(),
            Poll::Pending => self.activity.reader.begin(),
        }
        written
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.tcp).poll_read(cx, buf))?;
        } else {
            let length = self.unread.len().min(room);
            buf.put_slice(&self.unread.split_to(length));
        }
        let activity = self.activity;
        if room - buf.remaining() >= LARGE_READ {
            activity.has_large_buffer.store(true, Relaxed);
        }
        match self.carries {
            Carries::Http1 if activity.calls.load(Relaxed) == 0 => {
                activity.idle.end();
                activity.head.begin();
            }
            Carries::Tunnel => activity.idle.restart(),
            Carries::Http1 | Carries::Http2 => {}
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.tcp).poll_write_vectored(cx, pieces);
        if self.carries == Carries::Tunnel && written.is_ready() {
            self.activity.idle.restart();
        }
        self.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.tcp).poll_flush(cx);
        // A tunnel flushes while its write is blocked, and that is no progress.
        if self.carries == Carries::Tunnel && flushed.is_ready() {
            flushed
        } else {
            self.note(flushed)
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let ended = match self.carries {
            // The end of HTTP/1.1 may be the start of another protocol.
            Carries::Http1 => self.tcp.poll_release(cx),
            Carries::Http2 | Carries::Tunnel => Pin::new(&mut self.tcp).poll_shutdown(cx),
        };
        self.note(ended)
    }
}
