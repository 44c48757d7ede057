//! One caller's connection. It starts as HTTP/1.1, and may become HTTP/2 or a WebSocket.

use std::{
    future::poll_fn,
    net::IpAddr,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::Ordering::{Relaxed, SeqCst},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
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
    socket::{self, Carries, Socket},
    upload::UNWANTED,
};
use crate::proxy::handler::Tunnel;

/// When connections are short, one that has been idle this long is closed.
pub(super) const SPARE_AFTER: Duration = Duration::from_secs(1);
/// The most that one connection buffers in each direction, unless its heads may be larger.
const BUFFER: usize = 256 * 1024;

/// What follows HTTP/1.1, with the bytes that were read ahead.
enum Next {
    Close,
    Linger,
    Http2(Bytes),
    Tunnel(Bytes, Box<Tunnel>),
}

pub(super) async fn serve(
    stream: TcpStream,
    from: IpAddr,
    _place: OwnedSemaphorePermit,
    shared: Arc<Shared>,
) {
    // It fails only on a connection that has already gone.
    let _ = stream.set_nodelay(true);
    let peer = Peer::new(from, shared);
    let socket =
        |carries, unread| Socket { stream: &stream, activity: &peer.activity, carries, unread };
    peer.activity.head.begin();
    // The rare paths are boxed, so that a waiting call has no room set aside for them.
    match serve_http1(socket(Carries::Http1, Bytes::new()), &peer).await {
        Next::Close => {}
        Next::Linger => Box::pin(linger(socket(Carries::Http1, Bytes::new()))).await,
        Next::Http2(read) => Box::pin(http2::serve(socket(Carries::Http2, read), &peer)).await,
        Next::Tunnel(read, tunnel) => {
            Box::pin(relay(socket(Carries::Tunnel, read), tunnel, &peer)).await;
        }
    }
}

async fn serve_http1(socket: Socket<'_>, peer: &Arc<Peer>) -> Next {
    let options = &peer.shared.options;
    let mut left = pin!(socket::closed(socket.stream));
    let mut asked = pin!(peer.shared.make_room.notified());
    let watchdog = Watchdog::new(options);
    let mut timer = pin!(watchdog.timer());
    let service = service_fn(|request| Call::open(peer).answer(request, None));
    let mut connection = http1::Builder::new()
        // `left` sees a close whether or not hyper is reading, so hyper need not look.
        .half_close(true)
        .max_header_size(options.max_header_bytes)
        .max_buf_size(options.max_header_bytes.max(BUFFER))
        .serve_connection(TokioIo::new(socket), service);
    let mut is_closing = false;
    let ended = poll_fn(|cx| {
        // First, so that a caller who left as its turn came does not reach the upstream.
        if left.as_mut().poll(cx).is_ready()
            || watchdog.poll(&peer.activity, timer.as_mut(), cx).is_ready()
        {
            return Poll::Ready(None);
        }
        if !is_closing && should_close(peer, asked.as_mut(), cx) {
            is_closing = true;
            Pin::new(&mut connection).graceful_shutdown();
        }
        Pin::new(&mut connection).poll(cx).map(Some)
    })
    .await;
    let Some(ended) = ended else { return Next::Close };
    let read = connection.into_parts().read_buf;
    let tunnel = peer.tunnel.lock().expect("nothing panics under this lock").take();
    match (ended, tunnel) {
        (Ok(()), Some(tunnel)) => Next::Tunnel(read, tunnel),
        (Err(error), _) if error.is_parse_version_h2() => Next::Http2(read),
        (Err(error), _) if error.is_parse() => Next::Linger,
        (Ok(()), _) if peer.activity.has_unread_body.load(Relaxed) => Next::Linger,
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
async fn linger(socket: Socket<'_>) {
    let (time, bytes) = UNWANTED;
    let _ = socket.end_writing();
    let _ = timeout(time, tokio::io::copy(&mut socket.take(bytes), &mut tokio::io::sink())).await;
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
