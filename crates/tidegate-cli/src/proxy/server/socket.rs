//! A caller's socket, shared between hyper and the watch for the caller's leaving.

use std::{
    io::{self, IoSlice},
    net::Shutdown,
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};

use super::activity::Activity;

/// What the bytes on a socket are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Carries {
    Http1,
    Http2,
    Tunnel,
}

/// Reads and writes a stream, noting in an [`Activity`] what it waits for.
pub(super) struct Socket<'a> {
    pub stream: &'a TcpStream,
    pub activity: &'a Activity,
    pub carries: Carries,
    /// Read under the previous protocol, and meant for this one.
    pub unread: Bytes,
}

/// Ready at a FIN or a reset, even behind bytes that have not been read.
pub(super) async fn closed(stream: &TcpStream) {
    // The socket is not registered for urgent data, so all that meets this interest is a close.
    #[cfg(target_os = "linux")]
    let _ = stream.ready(Interest::PRIORITY).await;
    #[cfg(not(target_os = "linux"))]
    while stream.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

impl Socket<'_> {
    pub fn end_writing(&self) -> io::Result<()> {
        SockRef::from(self.stream).shutdown(Shutdown::Write)
    }

    fn poll_receive(&self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_read_ready(cx))?;
            let mut read = 0;
            let tried = self.stream.try_io(Interest::READABLE, || {
                read = self.stream.try_read_buf(buf)?;
                // A short read emptied the socket. Telling tokio so spares a system call.
                let emptied = cfg!(unix) && read > 0 && buf.remaining() > 0;
                if emptied { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            match tried {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                Err(_) if read == 0 => {}
                _ => return Poll::Ready(Ok(read)),
            }
        }
    }

    fn poll_send(
        &self,
        cx: &mut Context<'_>,
        send: impl Fn() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            if self.stream.poll_write_ready(cx)?.is_pending() {
                self.activity.reader.begin();
                return Poll::Pending;
            }
            match self.stream.try_io(Interest::WRITABLE, &send) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => {
                    self.activity.reader.end();
                    if self.carries == Carries::Tunnel {
                        self.activity.idle.restart();
                    }
                    return Poll::Ready(sent);
                }
            }
        }
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread.split_to(length));
        } else if ready!(self.poll_receive(cx, buf))? > 0 {
            match self.carries {
                Carries::Http1 if self.activity.calls.load(Relaxed) == 0 => {
                    self.activity.idle.end();
                    self.activity.head.begin();
                }
                Carries::Tunnel => self.activity.idle.restart(),
                Carries::Http1 | Carries::Http2 => {}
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
        self.poll_send(cx, || self.stream.try_write(buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(cx, || self.stream.try_write_vectored(bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The end of HTTP/1.1 may be the start of another protocol.
        Poll::Ready(if self.carries == Carries::Http1 { Ok(()) } else { self.end_writing() })
    }
}
