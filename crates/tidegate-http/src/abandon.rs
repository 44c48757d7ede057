//! What becomes of a running call whose caller has left.
//!
//! The call and its permit move into a task, which returns the permit when the work is seen to
//! end. Where it cannot be seen, the permit returns after a bounded time and that is counted.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Waker},
    thread,
    time::Duration,
};

use http_body::Body;
use tidegate::{Abandon, Permit};
use tokio::{
    runtime::Handle,
    task::coop::consume_budget,
    time::{Instant, sleep, timeout},
};

use crate::{
    GateBody, Payload,
    body::Held,
    running::{Call, Slot},
};

/// How long a call may run on after its caller left, on a gate that sets no `call_timeout`.
///
/// It is how long the openai and anthropic packages wait, whose calls are among the longest.
pub const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(600);

/// Most unread bodies are whole answers that are already on their way. Reading on for this long,
/// and this many bytes, sees them end and keeps their connection.
const LAST_LOOK: Duration = Duration::from_millis(20);
const LAST_LOOK_BYTES: usize = 1 << 20;

/// The bounds of the linger: a round trip across the world, and as long as a slot can be spared
/// for a stream that has probably stopped.
const SHORTEST_LINGER: Duration = Duration::from_millis(250);
const LONGEST_LINGER: Duration = Duration::from_secs(5);

/// Until a stream shows its pace, this gap gives it a linger of a second.
const UNKNOWN_GAP: Duration = Duration::from_millis(400);

/// How far apart a stream's writes are. Boxed, as it would swell every response and few are streams.
#[derive(Default)]
pub(crate) struct Pace(Option<Box<Writes>>);

struct Writes {
    last: Instant,
    /// The longest recent gap. It decays, so that a slow first token is soon forgotten.
    gap: Duration,
}

impl Pace {
    pub fn start(&mut self) {
        self.0 = Some(Box::new(Writes { last: Instant::now(), gap: UNKNOWN_GAP }));
    }

    pub fn tick(&mut self) {
        let Some(writes) = &mut self.0 else { return self.start() };
        let now = Instant::now();
        **writes = Writes { last: now, gap: (now - writes.last).max(writes.gap * 3 / 4) };
    }

    /// The first write to a closed socket succeeds and the second fails: two gaps, and a margin.
    fn linger(self) -> Duration {
        let gap = self.0.map_or(UNKNOWN_GAP, |writes| writes.gap.max(writes.last.elapsed()));
        (gap * 5 / 2).clamp(SHORTEST_LINGER, LONGEST_LINGER)
    }
}

/// The gate's settings at the moment when a caller left.
struct Terms {
    drain: bool,
    call_timeout: Duration,
}

/// Counts the call as abandoned. `None` means that it is to be cancelled.
fn leave(permit: &Permit) -> Option<Terms> {
    permit.note_abandoned();
    terms(permit)
}

fn terms(permit: &Permit) -> Option<Terms> {
    let settings = permit.settings();
    (settings.on_abandon != Some(Abandon::Cancel)).then(|| Terms {
        drain: settings.on_abandon == Some(Abandon::Drain),
        call_timeout: settings.call_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT),
    })
}

/// Without a runtime nothing can drive the call, so it is dropped.
fn detach(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(task);
    }
}

/// The caller left before the response's head.
#[cold]
pub(crate) fn call<B: Payload, E: 'static>(call: Pin<Box<dyn Call<B, E>>>, slot: Slot<E>) {
    let Some(mut terms) = leave(&slot.permit) else {
        // The work stops first, and then its slot is free.
        drop(call);
        return;
    };
    detach(async move {
        let left = Instant::now();
        let body = match timeout(terms.call_timeout, call).await {
            Ok(result) => slot.answered(result).ok().map(|response| response.into_body()),
            Err(_) => return slot.permit.release_unseen(),
        };
        if let Some(body) = body {
            terms.call_timeout = terms.call_timeout.saturating_sub(left.elapsed());
            Unread::new(body).see_out(terms).await;
        }
    });
}

/// The caller left in the middle of the response's body.
#[cold]
pub(crate) fn body<B: Payload>(mut unread: Unread<B>) {
    unread.skip_what_is_in_memory();
    if let Some(terms) = unread.0.held().and_then(|held| leave(&held.permit)) {
        detach(unread.see_out(terms));
    }
}

/// The client beneath us gave up on the call and closed its connection.
#[cold]
pub(crate) fn lost_call(permit: Permit) {
    if let Some(terms) = leave(&permit) {
        detach(linger(permit, Pace::default(), terms.call_timeout));
    }
}

/// Our side broke a body off, so its error does not show that the work has ended.
#[cold]
pub(crate) fn lost_body(Held { permit, pace, is_abandoned, .. }: Held) {
    if let Some(terms) = if is_abandoned { terms(&permit) } else { leave(&permit) } {
        detach(linger(permit, pace, terms.call_timeout));
    }
}

async fn linger(permit: Permit, pace: Pace, at_most: Duration) {
    sleep(pace.linger().min(at_most)).await;
    permit.release_unseen();
}

/// A body that nobody is going to read. Dropping it does not abandon it a second time.
pub(crate) struct Unread<B: Payload>(GateBody<B>);

impl<B: Payload> Unread<B> {
    pub fn new(mut body: GateBody<B>) -> Self {
        body.held().into_iter().for_each(|held| held.is_abandoned = true);
        Self(body)
    }

    /// A body that is one buffer was finished when it was made, and needs no task.
    fn skip_what_is_in_memory(&mut self) {
        let may_poll = !thread::panicking() && Handle::try_current().is_ok();
        if may_poll && self.0.size_hint().exact().is_some() {
            let _ = Pin::new(&mut self.0).poll_frame(&mut Context::from_waker(Waker::noop()));
        }
    }

    /// Reads to the end, or until `bytes` have come.
    async fn discard(&mut self, mut bytes: usize) {
        while self.0.is_under_way() && bytes > 0 {
            // A body that is always ready must not keep the timer from being looked at.
            consume_budget().await;
            let frame = poll_fn(|cx| Pin::new(&mut self.0).poll_frame(cx)).await;
            let read = frame.and_then(|frame| Some(frame.ok()?.data_ref()?.len()));
            bytes = bytes.saturating_sub(read.unwrap_or(0).max(1));
        }
    }

    async fn see_out(mut self, terms: Terms) {
        let (time, bytes) = if terms.drain {
            (terms.call_timeout, usize::MAX)
        } else {
            (LAST_LOOK, LAST_LOOK_BYTES)
        };
        let _ = timeout(time, self.discard(bytes)).await;
        let body = std::mem::take(&mut self.0);
        if body.is_under_way()
            && let Some(held) = body.close()
        {
            linger(held.permit, held.pace, terms.call_timeout.saturating_sub(time)).await;
        }
    }
}

impl<B: Payload> Drop for Unread<B> {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.0).close());
    }
}
