//! A caller's HTTP/2 connection, on which each call is a task.

use std::{
    cell::OnceCell,
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::FutureExt;
use hyper::{rt::Executor, server::conn::http2, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::time::{Sleep, sleep};

use super::{
    activity::{Activity, Watchdog},
    call::{CallerConnection, OpenCall},
    connection::should_close,
    socket::Socket,
    upload::STREAM_WINDOW,
};

/// Enough for one channel to fill a default queue, where the gate sees the calls and can order or
/// refuse them. Calls beyond it wait unseen in the client.
const MAX_STREAMS: u32 = 2048;
/// How long a connection with no calls has to acknowledge our GOAWAY.
const FAREWELL: Duration = Duration::from_millis(500);
/// A stream whose caller has not caught up with its answer for this long has filled its buffers.
const BACKED_UP_AFTER: Duration = Duration::from_millis(250);

tokio::task_local! {
    /// How a call tells the task that hyper runs it in which activity to watch.
    static STREAM: OnceCell<Arc<Activity>>;
}

pub(super) async fn serve(socket: Socket<'_>, caller: &Arc<CallerConnection>) {
    let (options, activity) = (&caller.server.options, &caller.activity);
    activity.head.end();
    activity.idle.restart();
    let service = service_fn(|request| {
        let stream = Activity::new(&activity.account);
        OpenCall::answer(caller, request, Some(stream.clone()))
            .inspect(move |_| STREAM.with(|watched| drop(watched.set(stream))))
    });
    let mut connection = http2::Builder::new(StreamExecutor(caller.clone()))
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that waiting calls cannot starve an admitted one.
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
        // A caller may give up on all its calls at once.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(options.max_header_bytes.try_into().unwrap_or(u32::MAX))
        .serve_connection(TokioIo::new(socket), service);
    let mut asked = pin!(caller.server.make_room.notified());
    let mut watchdog = Watchdog::new(options);
    let mut timer = pin!(watchdog.timer());
    let mut is_closing = false;
    poll_fn(|cx| {
        let is_overdue = watchdog.poll(activity, timer.as_mut(), cx).is_ready();
        if is_overdue && (is_closing || activity.calls.load(Relaxed) > 0) {
            return Poll::Ready(());
        }
        if !is_closing && (is_overdue || should_close(caller, asked.as_mut(), cx)) {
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

/// Runs each stream in a task that watches its reader. One that stalls is reset, and the rest go on.
#[derive(Clone)]
struct StreamExecutor(Arc<CallerConnection>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        // A stream waits only for its reader, and most never do, so it starts with no timer.
        let (caller, mut stream, mut timer) = (self.0.clone(), Box::pin(stream), None);
        let watched = poll_fn(move |cx| {
            if stream.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            STREAM.with(|activity| match activity.get() {
                Some(activity) => poll_reader_gone(&caller, activity, &mut timer, cx),
                None => Poll::Pending,
            })
        });
        tokio::spawn(STREAM.scope(OnceCell::new(), watched));
    }
}

/// Ready when a stream's caller has stalled, or there is no memory for what it has not read.
fn poll_reader_gone(
    caller: &CallerConnection,
    stream: &Activity,
    timer: &mut Option<Pin<Box<Sleep>>>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    if !stream.reader.is_waiting() {
        *timer = None;
        stream.backlog.set(0);
        return Poll::Pending;
    }
    let stall_timeout = caller.server.options.stall_timeout;
    let timer = timer.get_or_insert_with(|| Box::pin(sleep(BACKED_UP_AFTER)));
    loop {
        ready!(timer.as_mut().poll(cx));
        if !stream.allows_backlog() {
            caller.server.counters.short_of_memory();
            return Poll::Ready(());
        }
        // A full socket holds up every stream, and the connection's own watchdog times that.
        if caller.activity.reader.is_waiting() {
            stream.reader.restart();
        }
        match stall_timeout.saturating_sub(stream.reader.waited().unwrap_or_default()) {
            Duration::ZERO => return Poll::Ready(()),
            left => timer.set(sleep(left.min(stall_timeout / 4))),
        }
    }
}
