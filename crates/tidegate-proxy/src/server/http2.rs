//! A caller's HTTP/2 connection, on which each call is a task.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use hyper::{rt::Executor, server::conn::http2, service::service_fn};
use hyper_util::rt::TokioIo;

use super::{
    Shared,
    activity::{Activity, Watchdog},
    call::{Call, Peer},
    connection::should_close,
    socket::Socket,
};

/// Enough for one channel to fill a default queue, where the gate sees the calls and can order or
/// refuse them. Calls beyond it wait unseen in the client.
const MAX_STREAMS: u32 = 2048;
/// The most of a waiting call's body that is read ahead.
const STREAM_WINDOW: u32 = 128 * 1024;
/// How long a connection with no calls has to acknowledge our GOAWAY.
const FAREWELL: Duration = Duration::from_millis(500);

tokio::task_local! {
    static STREAM: Arc<Activity>;
}

pub(super) async fn serve(socket: Socket<'_>, peer: &Arc<Peer>) {
    let (options, activity) = (&peer.shared.options, &peer.activity);
    activity.head.end();
    activity.idle.restart();
    let service = service_fn(|request| {
        let call = Call::open(peer);
        async move { call.answer(request, Some(STREAM.get())).await }
    });
    let mut connection = http2::Builder::new(Streams(peer.shared.clone()))
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that waiting calls cannot starve an admitted one.
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        // A caller may give up on all its calls at once.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(options.max_header_bytes.try_into().unwrap_or(u32::MAX))
        .serve_connection(TokioIo::new(socket), service);
    let mut asked = pin!(peer.shared.make_room.notified());
    let mut watchdog = Watchdog::new(options);
    let mut timer = pin!(watchdog.timer());
    let mut is_closing = false;
    poll_fn(|cx| {
        let is_overdue = watchdog.poll(activity, timer.as_mut(), cx).is_ready();
        if is_overdue && (is_closing || activity.calls.load(Relaxed) > 0) {
            return Poll::Ready(());
        }
        if !is_closing && (is_overdue || should_close(peer, asked.as_mut(), cx)) {
            is_closing = true;
            Pin::new(&mut connection).graceful_shutdown();
            watchdog.idle = FAREWELL;
            timer.set(watchdog.timer());
            cx.waker().wake_by_ref();
        }
        Pin::new(&mut connection).poll(cx).map(drop)
    })
    .await;
}

/// Runs each stream under a watchdog of its own. One that stalls is reset, and the rest go on.
#[derive(Clone)]
struct Streams(Arc<Shared>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let watchdog = Watchdog::new(&self.0.options);
        let activity = Arc::<Activity>::default();
        let mut stream = Box::pin(STREAM.scope(activity.clone(), stream));
        tokio::spawn(async move {
            // A stream waits only for its reader, and most never do.
            let mut timer = None;
            poll_fn(|cx| match stream.as_mut().poll(cx) {
                Poll::Pending if activity.reader.is_waiting() => {
                    let timer = timer.get_or_insert_with(|| Box::pin(watchdog.timer()));
                    watchdog.poll(&activity, timer.as_mut(), cx)
                }
                polled => polled,
            })
            .await;
        });
    }
}
