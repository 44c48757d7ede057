//! A caller's socket, which notes what it is waiting for and counts the buffers around it.

use std::{
    io::{self, ErrorKind::OutOfMemory, IoSlice},
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{
    activity::Activity,
    read_buffer::{Http1Buffer, Http2Buffer},
};
use crate::tcp::Tcp;

/// h2 decodes all that it can read before it hands over a call, which is when that is counted.
const MOST_HTTP2_BYTES_AT_ONCE: usize = 256 * 1024;

/// What the bytes on a socket are.
pub(super) enum Carries {
    Http1(Http1Buffer),
    /// With the bytes that have been read since the reader last had to wait.
    Http2(Http2Buffer, usize),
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
    /// Notes whether the caller is taking what we write.
    fn note<T>(&self, written: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        let activity = self.activity;
        if written.is_ready() {
            activity.reader.end();
            return written;
        }
        if self.tcp.take_has_drained() || !activity.reader.is_waiting() {
            activity.reader.restart();
        }
        if matches!(self.carries, Carries::Http1(_)) && !activity.allows_backlog() {
            return Poll::Ready(Err(OutOfMemory.into()));
        }
        Poll::Pending
    }
}

/// Reads at most `most` bytes, and returns how many.
fn read(
    (unread, tcp): (&mut Bytes, &mut Tcp),
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
    most: usize,
) -> Poll<io::Result<usize>> {
    let before = buf.filled().len();
    if !unread.is_empty() {
        buf.put_slice(&unread.split_to(unread.len().min(most)));
    } else if most < buf.remaining() {
        let mut part = ReadBuf::new(buf.initialize_unfilled_to(most));
        ready!(Pin::new(tcp).poll_read(cx, &mut part))?;
        let length = part.filled().len();
        buf.advance(length);
    } else {
        ready!(Pin::new(tcp).poll_read(cx, buf))?;
    }
    Poll::Ready(Ok(buf.filled().len() - before))
}

impl AsyncRead for Socket<'_> {
    /// It fails with `OutOfMemory` if there is no room for an unfinished head.
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { tcp, activity, carries, unread } = self.get_mut();
        let (source, room) = ((unread, tcp), buf.remaining());
        match carries {
            Carries::Http1(buffer) => {
                let is_head = activity.calls.load(Relaxed) == 0;
                if activity.idle.is_waiting() {
                    buffer.begin_head();
                }
                // Most heads come in one read, and need neither a clock nor a charge.
                if is_head && buffer.has_part_of_head() {
                    activity.head.begin();
                    if !buffer.allows_head(room) {
                        return Poll::Ready(Err(OutOfMemory.into()));
                    }
                }
                let most = if is_head { room } else { buffer.allowed_of_body(room) };
                buffer.note_read(ready!(read(source, cx, buf, most))?, is_head);
                activity.has_large_buffer.store(buffer.has_grown(), Relaxed);
                if is_head {
                    activity.idle.end();
                }
            }
            Carries::Http2(buffer, at_once) => {
                let so_far = std::mem::take(at_once);
                if so_far >= MOST_HTTP2_BYTES_AT_ONCE {
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                let length = ready!(read(source, cx, buf, room))?;
                *at_once = so_far + length;
                if !buffer.allows(&buf.filled()[buf.filled().len() - length..]) {
                    return Poll::Ready(Err(OutOfMemory.into()));
                }
            }
            Carries::Tunnel => {
                ready!(read(source, cx, buf, room))?;
                activity.idle.restart();
            }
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
        if matches!(self.carries, Carries::Tunnel) && written.is_ready() {
            self.activity.idle.restart();
        }
        self.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.tcp).poll_flush(cx);
        match self.carries {
            // A tunnel flushes while its write is blocked, and that is no progress.
            Carries::Tunnel if flushed.is_ready() => return flushed,
            Carries::Http1(_) if flushed.is_ready() => self.activity.backlog.set(0),
            _ => {}
        }
        self.note(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let ended = match self.carries {
            // The end of HTTP/1.1 may be the start of another protocol.
            Carries::Http1(_) => self.tcp.poll_release(cx),
            Carries::Http2(..) | Carries::Tunnel => Pin::new(&mut self.tcp).poll_shutdown(cx),
        };
        self.note(ended)
    }
}
