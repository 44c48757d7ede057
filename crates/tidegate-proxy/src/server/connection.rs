//! One caller's connection. It starts as HTTP/1.1, and may become HTTP/2 or a WebSocket.

use std::{
    future::poll_fn,
    net::IpAddr,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Relaxed, SeqCst},
        },
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Version};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, futures::Notified},
    time::timeout,
};

use super::{
    Shared,
    activity::Watchdog,
    call::{Call, Peer},
    http2,
    socket::{Carries, Socket},
    upload::UNWANTED,
};
use crate::{handler::Tunnel, tcp::Tcp, wake_flag::WakeFlag};

/// When connections are short, one that has been idle this long is closed.
pub(super) const SPARE_AFTER: Duration = Duration::from_secs(1);
/// The most that one connection buffers in each direction, unless its heads may be larger.
const BUFFER: usize = 256 * 1024;

/// What follows HTTP/1.1, with the bytes that were read ahead.
enum Next {
    Close,
    Linger,
    Http1(Bytes),
    Http2(Bytes),
    Tunnel(Bytes, Box<Tunnel>),
}

pub(super) async fn serve(
    stream: TcpStream,
    from: IpAddr,
    _place: OwnedSemaphorePermit,
    shared: Arc<Shared>,
) {
    let (tcp, peer) = (Tcp::new(stream), Peer::new(from, shared));
    let socket =
        |carries, unread| Socket { tcp: tcp.clone(), activity: &peer.activity, carries, unread };
    peer.activity.head.begin();
    let mut next = Next::Http1(Bytes::new());
    while let Next::Http1(read) = next {
        next = serve_http1(&tcp, socket(Carries::Http1, read), &peer).await;
    }
    // The rare paths are boxed, so that a waiting call has no room set aside for them.
    match next {
        Next::Close | Next::Http1(_) => {}
        Next::Linger => Box::pin(linger(tcp.clone())).await,
        Next::Http2(read) => Box::pin(http2::serve(socket(Carries::Http2, read), &peer)).await,
        Next::Tunnel(read, tunnel) => {
            Box::pin(relay(socket(Carries::Tunnel, read), tunnel, &peer)).await;
        }
    }
}

/// Why we stopped driving hyper.
enum Stop {
    Ended(hyper::Result<()>),
    CallerGone,
    /// Its buffer does not shrink while it waits, so it is replaced after a large upload.
    Outgrown,
}

async fn serve_http1(tcp: &Tcp, socket: Socket<'_>, peer: &Arc<Peer>) -> Next {
    let (options, activity) = (&peer.shared.options, &peer.activity);
    let mut left = pin!(tcp.closed());
    let mut asked = pin!(peer.shared.make_room.notified());
    let watchdog = Watchdog::new(options);
    let mut timer = pin!(watchdog.timer());
    let (watches, mut is_closing) = (WakeFlag::new(), false);
    let is_http10 = AtomicBool::new(false);
    let service = service_fn(|request: Request<_>| {
        is_http10.store(request.version() == Version::HTTP_10, Relaxed);
        Call::open(peer).answer(request, None)
    });
    let mut connection = http1::Builder::new()
        // `left` sees a close whether or not hyper is reading, so hyper need not look.
        .half_close(true)
        .max_header_size(options.max_header_bytes)
        .max_buf_size(options.max_header_bytes.max(BUFFER))
        .serve_connection(TokioIo::new(socket), service);
    let stop = poll_fn(|task| {
        // First, so that a caller who left as its turn came does not reach the upstream.
        while let Some(cx) = &mut watches.take() {
            watches.pass_to(task);
            if left.as_mut().poll(cx).is_ready()
                || watchdog.poll(activity, timer.as_mut(), cx).is_ready()
            {
                return Poll::Ready(Stop::CallerGone);
            }
            if !is_closing && should_close(peer, asked.as_mut(), cx) {
                is_closing = true;
                Pin::new(&mut connection).graceful_shutdown();
            }
        }
        match Pin::new(&mut connection).poll(task) {
            Poll::Ready(ended) => Poll::Ready(Stop::Ended(ended)),
            Poll::Pending
                if activity.has_large_buffer.load(Relaxed) && activity.is_between_calls() =>
            {
                activity.has_large_buffer.store(false, Relaxed);
                Poll::Ready(Stop::Outgrown)
            }
            Poll::Pending => Poll::Pending,
        }
    })
    .await;
    let parts = connection.into_parts();
    let read = [parts.read_buf, parts.io.into_inner().unread].concat().into();
    let tunnel = peer.tunnel.lock().expect("nothing panics under this lock").take();
    match (stop, tunnel) {
        (Stop::Outgrown, None) => Next::Http1(read),
        (Stop::Ended(Ok(())), Some(tunnel)) => Next::Tunnel(read, tunnel),
        (Stop::Ended(Ok(())), _) if activity.has_unread_body.load(Relaxed) => Next::Linger,
        (Stop::Ended(Err(error)), _) if error.is_parse_version_h2() => Next::Http2(read),
        (Stop::Ended(Err(error)), _) if error.is_parse() => Next::Linger,
        // There a close is how an answer ends, so only a reset shows that it broke off.
        (Stop::Ended(Err(_)), _) if is_http10.load(Relaxed) => {
            tcp.reset_on_close();
            Next::Close
        }
        _ => Next::Close,
    }
}

/// Whether the connection should end once its calls have.
pub(super) fn should_close<'a>(
    peer: &'a Peer,
    mut asked: Pin<&mut Notified<'a>>,
    cx: &mut Context<'_>,
) -> bool {
    let mut is_spare = false;
    while asked.as_mut().poll(cx).is_ready() {
        asked.set(peer.shared.make_room.notified());
        is_spare = peer.activity.idle.waited().is_some_and(|idle| idle >= SPARE_AFTER);
    }
    is_spare || peer.shared.is_draining.load(SeqCst)
}

/// Closing a socket with unread bytes resets it, and the caller would lose the answer that it has
/// not read yet.
async fn linger(mut tcp: Tcp) {
    let (time, bytes) = UNWANTED;
    let discarded = async {
        tcp.shutdown().await?;
        tokio::io::copy(&mut tcp.take(bytes), &mut tokio::io::sink()).await
    };
    let _ = timeout(time, discarded).await;
}

async fn relay(mut socket: Socket<'_>, tunnel: Box<Tunnel>, peer: &Peer) {
    let Some((mut upstream, early)) = tunnel.upstream.take() else { return };
    let mut watchdog = Watchdog::new(&peer.shared.options);
    watchdog.idle = tunnel.silence;
    let mut timer = pin!(watchdog.timer());
    let both_ways = async {
        socket.write_all(&early).await?;
        tokio::io::copy_bidirectional(&mut socket, &mut upstream).await
    };
    tokio::select! {
        _ = both_ways => {}
        () = poll_fn(|cx| watchdog.poll(&peer.activity, timer.as_mut(), cx)) => {}
    }
}
