//! One caller's connection. It starts as HTTP/1.1, and may become HTTP/2 or a WebSocket.

use std::{
    future::poll_fn,
    io::{self, ErrorKind},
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
};

use bytes::Bytes;
use http::{Request, Response, Version};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tidegate_http::Wire;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::{OwnedSemaphorePermit, futures::Notified},
    time::{sleep, timeout},
};

use super::{
    activity::{Activity, Watchdog},
    call::{CallerConnection, OpenCall},
    http2,
    read_buffer::{Http1Buffer, Http2Buffer},
    socket::{Carries, Socket},
    state::{SPARE_AFTER, ServerState},
    upload::UNWANTED,
};
use crate::{failure::causes, handler::Tunnel, memory::Charge, tcp::Tcp, wake_flag::WakeFlag};

/// The most that one connection buffers in each direction, unless its heads may be larger.
const BUFFER: usize = 256 * 1024;

/// What follows HTTP/1.1, with the bytes that were read ahead.
enum Next {
    Close,
    /// Writes this, which may be nothing, and closes gently.
    Linger(Bytes),
    Http1(Bytes),
    Http2(Bytes),
    Tunnel(Bytes, Box<Tunnel>),
}

pub(super) async fn serve(
    stream: TcpStream,
    from: IpAddr,
    _permit: OwnedSemaphorePermit,
    server: Arc<ServerState>,
) {
    let (tcp, caller) = (Tcp::new(stream), CallerConnection::new(from, server));
    let socket =
        |carries, unread| Socket { tcp: tcp.clone(), activity: &caller.activity, carries, unread };
    let charge = || Charge::new(&caller.activity.account);
    caller.activity.head.begin();
    let mut next = Next::Http1(Bytes::new());
    while let Next::Http1(read) = next {
        next = serve_http1(&tcp, socket(Carries::Http1(Http1Buffer::new(charge())), read), &caller)
            .await;
    }
    // The rare paths are boxed, so that a waiting call has no room set aside for them.
    match next {
        Next::Close | Next::Http1(_) => {}
        Next::Linger(last) => Box::pin(linger(tcp.clone(), last, &caller.server)).await,
        Next::Http2(read) => {
            let buffer = Http2Buffer::new(charge(), caller.server.options.max_header_bytes);
            Box::pin(http2::serve(socket(Carries::Http2(buffer, 0), read), &caller)).await;
        }
        Next::Tunnel(read, tunnel) => {
            Box::pin(relay(socket(Carries::Tunnel, read), tunnel, &caller)).await;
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

async fn serve_http1(tcp: &Tcp, socket: Socket<'_>, caller: &Arc<CallerConnection>) -> Next {
    let (options, activity) = (&caller.server.options, &caller.activity);
    let mut left = pin!(tcp.closed());
    let mut asked = pin!(caller.server.make_room.notified());
    let watchdog = Watchdog::new(options);
    let mut timer = pin!(watchdog.timer());
    let (watches, mut is_closing) = (WakeFlag::new(), false);
    let is_http10 = AtomicBool::new(false);
    let service = service_fn(|request: Request<_>| {
        is_http10.store(request.version() == Version::HTTP_10, Relaxed);
        OpenCall::answer(caller, request, None)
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
            if !is_closing && should_close(caller, asked.as_mut(), cx) {
                // A head that is slow to come is given up, unless it is only for a drain.
                if activity.head.is_waiting() && !caller.server.is_draining.load(SeqCst) {
                    return Poll::Ready(Stop::CallerGone);
                }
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
    let tunnel = caller.tunnel.lock().expect("nothing panics under this lock").take();
    match (stop, tunnel) {
        (Stop::Outgrown, None) => Next::Http1(read),
        (Stop::Ended(Ok(())), Some(tunnel)) => Next::Tunnel(read, tunnel),
        (Stop::Ended(Ok(())), _) if activity.has_unread_body.load(Relaxed) => {
            Next::Linger(Bytes::new())
        }
        (Stop::Ended(Err(error)), _) if error.is_parse_version_h2() => Next::Http2(read),
        (Stop::Ended(Err(error)), _) if error.is_parse() => Next::Linger(Bytes::new()),
        (Stop::Ended(Err(error)), _) if is_for_memory(&error) => {
            let refusal = caller.refuse_for_memory(Wire::Http);
            if activity.backlog.was_refused() {
                // It is an answer that was cut off, and a reset frees the system's buffers too.
                tcp.reset_on_close();
                return Next::Close;
            }
            Next::Linger(serialize(&refusal))
        }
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
    caller: &'a CallerConnection,
    mut asked: Pin<&mut Notified<'a>>,
    cx: &mut Context<'_>,
) -> bool {
    let mut is_spare = false;
    while asked.as_mut().poll(cx).is_ready() {
        asked.set(caller.server.make_room.notified());
        let Activity { idle, head, .. } = &*caller.activity;
        // A head gets time for a lost packet to be sent again.
        is_spare = idle.waited() >= Some(SPARE_AFTER) || head.waited() >= Some(2 * SPARE_AFTER);
    }
    is_spare || caller.server.is_draining.load(SeqCst)
}

fn is_for_memory(error: &hyper::Error) -> bool {
    let mut errors = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>());
    errors.any(|error| error.kind() == ErrorKind::OutOfMemory)
}

/// The last answer on a connection, for a request that hyper has not parsed and cannot answer.
fn serialize(response: &Response<Bytes>) -> Bytes {
    let (status, body) = (response.status(), response.body());
    let length = body.len();
    let start = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n");
    let mut bytes = start.into_bytes();
    for (name, value) in response.headers() {
        bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    [&bytes[..], b"\r\n", body].concat().into()
}

/// Closing a socket with unread bytes resets it, and the caller would lose the answer that it has
/// not read yet.
async fn linger(mut tcp: Tcp, last: Bytes, server: &ServerState) {
    let (time, bytes) = UNWANTED;
    let discarded = async {
        tcp.write_all(&last).await?;
        tcp.shutdown().await?;
        tokio::io::copy(&mut tcp.take(bytes), &mut tokio::io::sink()).await
    };
    let needed_elsewhere = async {
        sleep(SPARE_AFTER).await;
        while !server.is_crowded() {
            server.make_room.notified().await;
        }
    };
    tokio::select! {
        _ = timeout(time, discarded) => {}
        () = needed_elsewhere => {}
    }
}

async fn relay(mut socket: Socket<'_>, tunnel: Box<Tunnel>, caller: &CallerConnection) {
    let Some((mut upstream, early)) = tunnel.upstream.take() else { return };
    let mut watchdog = Watchdog::new(&caller.server.options);
    watchdog.idle = tunnel.silence;
    let mut timer = pin!(watchdog.timer());
    let both_ways = async {
        socket.write_all(&early).await?;
        tokio::io::copy_bidirectional(&mut socket, &mut upstream).await
    };
    tokio::select! {
        _ = both_ways => {}
        () = poll_fn(|cx| watchdog.poll(&caller.activity, timer.as_mut(), cx)) => {}
    }
}
