//! A TCP stream whose small writes go out together with the rest of its thread's.
//!
//! A write is held until the tasks that were ready to run have run, and then all are sent in a row.
//! Nothing waits for a timer or for more data. On a busy thread this wakes a sleeping peer once
//! instead of once a call, and joins the frames of an HTTP/2 connection into one packet.
//!
//! So what is held is an extension of the system's send buffer, and a flush means what it does on a
//! socket: the bytes will go with no more help from the writer, even if it drops the stream. Once
//! the socket has refused some, a flush waits for them. It cannot wait for the batch as well: h2
//! flushes after every frame, and large HTTP/2 answers then cost twice the CPU.

use std::{
    cell::RefCell,
    io::{self, ErrorKind::WouldBlock, IoSlice},
    mem::MaybeUninit,
    net::Shutdown,
    pin::Pin,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};

use crate::platform;

/// The largest write that is held: an HTTP/2 frame or a TLS record. Copying more would cost more
/// than the system call that it saves.
const SMALL: usize = 17 * 1024;
/// The most that one stream holds.
const MOST_HELD: usize = 128 * 1024;
/// How soon a full socket is worth trying again without having been reported writable.
const RETRY_AFTER: Duration = Duration::from_millis(100);

thread_local! {
    /// The streams that hold bytes. While there are any, a task to send them is in the run queue.
    static BATCH: RefCell<Vec<Tcp>> = const { RefCell::new(Vec::new()) };
}

/// Clones share the stream. Only a shutdown, or [`Tcp::poll_release`], waits for what is held, so
/// one of them must come before an orderly close.
#[derive(Clone)]
pub(crate) struct Tcp(Arc<Shared>);

struct Shared {
    stream: TcpStream,
    held: Mutex<Held>,
    /// The socket did not take all that was held. The rest is the writer's to send, when it next
    /// reads, writes or flushes, and so is any error.
    is_stuck: AtomicBool,
    has_read: AtomicBool,
    has_drained: AtomicBool,
    /// When a write last found the socket full.
    full_at: Mutex<Option<Instant>>,
}

struct Held {
    bytes: Vec<u8>,
    writer: Waker,
}

impl Held {
    /// The buffer is let go with its last byte, so that an idle stream has none.
    fn remove(&mut self, sent: usize) {
        self.bytes = self.bytes[sent..].to_vec();
    }
}

fn send_batch() {
    for tcp in BATCH.take() {
        let mut held = tcp.held();
        if let Ok(sent) = tcp.0.stream.try_write(&held.bytes) {
            held.remove(sent);
        }
        if !held.bytes.is_empty() {
            tcp.0.is_stuck.store(true, Relaxed);
            held.writer.wake_by_ref();
        }
    }
}

impl Tcp {
    pub fn new(stream: TcpStream) -> Self {
        // It fails only on a connection that has already gone.
        let _ = stream.set_nodelay(true);
        let held = Mutex::new(Held { bytes: Vec::new(), writer: Waker::noop().clone() });
        Self(Arc::new(Shared {
            stream,
            held,
            is_stuck: false.into(),
            has_read: false.into(),
            has_drained: false.into(),
            full_at: Mutex::default(),
        }))
    }

    /// Ready at the peer's FIN or reset, even behind bytes that have not been read.
    pub async fn closed(&self) {
        platform::closed(&self.0.stream).await;
    }

    /// Whether the system holds nothing for us to read, not even a close.
    pub fn is_quiet(&self) -> bool {
        let peeked = SockRef::from(&self.0.stream).peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == WouldBlock)
    }

    /// Whether anything has been read since this was last asked.
    pub fn take_has_read(&self) -> bool {
        self.0.has_read.swap(false, Relaxed)
    }

    /// Whether the peer has taken some of what was held, since this was last asked.
    pub fn take_has_drained(&self) -> bool {
        self.0.has_drained.swap(false, Relaxed)
    }

    pub fn reset_on_close(&self) {
        // It fails only on a connection that has already gone.
        let _ = self.0.stream.set_zero_linger();
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.held.lock().expect("nothing panics under this lock")
    }

    fn poll_send(&self, cx: &mut Context<'_>, pieces: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let stream = &self.0.stream;
        while stream.poll_write_ready(cx)?.is_ready() {
            match stream.try_write_vectored(pieces) {
                Err(error) if error.kind() == WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
        // Linux calls a socket writable only once a third of its buffer is free, which is megabytes
        // and takes a slow reader minutes. A write succeeds as soon as the peer has taken anything.
        let (now, mut full_at) =
            (Instant::now(), self.0.full_at.lock().expect("nothing panics here"));
        if now - *full_at.get_or_insert(now) < RETRY_AFTER {
            return Poll::Pending;
        }
        *full_at = Some(now);
        match SockRef::from(stream).send_vectored(pieces) {
            Err(error) if error.kind() == WouldBlock => Poll::Pending,
            sent => Poll::Ready(sent),
        }
    }

    /// Closes the sending half, unless the socket is full, so that its writer may have more to give.
    pub fn try_half_close(&self, cx: &mut Context<'_>) -> bool {
        matches!(self.poll_release(cx), Poll::Ready(Ok(())))
            && self.0.stream.poll_write_ready(cx).is_ready()
            && SockRef::from(&self.0.stream).shutdown(Shutdown::Write).is_ok()
    }

    /// Sends all that is held, now.
    pub fn poll_release(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut held = self.held();
        while !held.bytes.is_empty() {
            let sent = ready!(self.poll_send(cx, &[IoSlice::new(&held.bytes)]))?;
            held.remove(sent);
            self.0.has_drained.store(true, Relaxed);
        }
        self.0.is_stuck.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_unstuck(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.0.is_stuck.load(Relaxed) { self.poll_release(cx) } else { Poll::Ready(Ok(())) }
    }

    /// Returns false if there is no room.
    fn hold(&self, cx: &Context<'_>, pieces: &[IoSlice<'_>], length: usize) -> bool {
        let mut held = self.held();
        if held.bytes.len() + length > MOST_HELD {
            return false;
        }
        if held.bytes.is_empty() {
            BATCH.with_borrow_mut(|batch| {
                if batch.is_empty() {
                    tokio::spawn(async { send_batch() });
                }
                batch.push(self.clone());
            });
        }
        held.writer.clone_from(cx.waker());
        // More frames of a large body are likely to follow, and growing would copy them again.
        let room = if length > SMALL / 4 { MOST_HELD - held.bytes.len() } else { length };
        held.bytes.reserve(room);
        pieces.iter().for_each(|piece| held.bytes.extend_from_slice(piece));
        true
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // For a writer that has flushed, and now only waits for an answer.
        let _ = self.poll_unstuck(cx);
        let stream = &self.0.stream;
        loop {
            ready!(stream.poll_read_ready(cx))?;
            let mut read = 0;
            let tried = stream.try_io(Interest::READABLE, || {
                read = stream.try_read_buf(buf)?;
                self.0.has_read.store(true, Relaxed);
                // A short read emptied the socket. Telling tokio so spares a system call.
                let emptied = platform::SHORT_READ_EMPTIES && read > 0 && buf.remaining() > 0;
                if emptied { Err(WouldBlock.into()) } else { Ok(()) }
            });
            match tried {
                Err(error) if error.kind() != WouldBlock => return Poll::Ready(Err(error)),
                Err(_) if read == 0 => {}
                _ => return Poll::Ready(Ok(())),
            }
        }
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = pieces.iter().map(|piece| piece.len()).sum();
        ready!(self.poll_unstuck(cx))?;
        if length > SMALL {
            ready!(self.poll_release(cx))?;
            return self.poll_send(cx, pieces);
        }
        while !self.hold(cx, pieces, length) {
            ready!(self.poll_release(cx))?;
        }
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_unstuck(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_release(cx))?;
        Poll::Ready(SockRef::from(&self.0.stream).shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    async fn pair() -> (Tcp, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (Tcp::new(near), listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn what_was_flushed_arrives_though_its_stream_is_dropped() {
        let (mut near, mut far) = pair().await;
        near.write_all(b"tide").await.unwrap();
        near.flush().await.unwrap();
        drop(near);
        let mut read = String::new();
        far.read_to_string(&mut read).await.unwrap();
        assert_eq!(read, "tide");
    }

    #[tokio::test]
    async fn small_and_large_writes_keep_their_order_through_a_full_socket() {
        let (mut near, mut far) = pair().await;
        SockRef::from(&near.0.stream).set_send_buffer_size(SMALL).unwrap();
        let bytes: Vec<_> = (0..2_000_000).map(|at| (at % 251) as u8).collect();
        let write = async {
            let mut lengths = [1, SMALL, 100, SMALL + 1, SMALL, SMALL].into_iter().cycle();
            let mut rest = &bytes[..];
            while let Some(piece) = rest
                .split_off(..rest.len().min(lengths.next().unwrap()))
                .filter(|it| !it.is_empty())
            {
                near.write_all(piece).await.unwrap();
                near.flush().await.unwrap();
            }
            near.shutdown().await.unwrap();
        };
        let mut read = Vec::new();
        tokio::join!(write, far.read_to_end(&mut read)).1.unwrap();
        assert!(read == bytes);
    }
}
