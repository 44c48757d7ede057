//! A response's body whose caller has left.
//!
//! A stream is watched until its pace is known, and is then closed: its server stops within two more
//! writes. Where it shows no pace, the gate's rule for unseen work says how long its slot is held.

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
    time::{sleep, timeout},
};

use super::{GateBody, Held};
use crate::{
    Payload,
    watch::{GaveUp, LOOK_AGAIN, TELLING_SILENCE, Watch, detach},
};

/// Most unread bodies are whole answers that are already on their way. Reading on for this long,
/// and this many bytes, sees them end and keeps their connection.
const LAST_LOOK: Duration = Duration::from_millis(20);
const LAST_LOOK_BYTES: usize = 1 << 20;

/// A stream with no steady pace is given this long after its last write to make another. A model
/// on a small processor still writes a token in less.
const NEXT_WRITE: Duration = Duration::from_secs(2);

/// The caller left in the middle of the response's body.
#[cold]
pub(super) fn abandon<B: Payload>(mut unread: Unread<B>) {
    unread.skip_what_is_in_memory();
    let Some(held) = unread.0.held() else { return };
    held.permit.note_abandoned();
    if let Some(watch) = Watch::start(&held.permit) {
        detach(unread.see_out(watch));
    }
}

/// The client beneath us gave up on a body, and closed its connection.
#[cold]
pub(super) fn timed_out_body(held: Held) {
    if !held.is_abandoned {
        held.permit.note_abandoned();
    }
    if let Some(watch) = Watch::start(&held.permit) {
        detach(after_close(held, watch));
    }
}

/// A body failed after its caller had left. That may be the leaving's own doing, so the server is
/// given time to notice.
#[cold]
pub(super) fn broken_body(held: Held) {
    if let Some(watch) = Watch::start(&held.permit) {
        let time = match (held.was_half_closed(), held.pace.silence()) {
            (true, Some(_)) => held.pace.after_hang_up(),
            (true, None) => return held.permit.hold_unseen(),
            (false, _) => held.pace.idle_linger(),
        };
        detach(linger(held.permit, time, watch));
    }
}

/// Returns the permit of a stream that has been closed, once its server has stopped.
async fn after_close(Held { permit, pace, may_be_idle, .. }: Held, watch: Watch) {
    if may_be_idle && pace.silence().is_some() {
        linger(permit, pace.idle_linger(), watch).await;
    } else if pace.is_steady() {
        linger(permit, pace.linger(), watch).await;
    } else {
        permit.hold_unseen();
    }
}

async fn linger(permit: Permit, time: Duration, watch: Watch) {
    permit.note_running();
    sleep(time.min(watch.time_left())).await;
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

    /// The permit and the pace, until the body has been seen to end.
    fn under_way(&mut self) -> Option<&Held> {
        self.0.is_under_way().then(|| self.0.held().map(|held| &*held))?
    }

    /// Reads until the body ends, `bytes` have come or `time` has passed.
    async fn discard(&mut self, mut bytes: usize, time: Duration) {
        let reading = async {
            while self.0.is_under_way() && bytes > 0 {
                // A body that is always ready must not keep the timer from being looked at.
                consume_budget().await;
                let frame = poll_fn(|cx| Pin::new(&mut self.0).poll_frame(cx)).await;
                let read = frame.and_then(|frame| Some(frame.ok()?.data_ref()?.len()));
                bytes = bytes.saturating_sub(read.unwrap_or(0).max(1));
            }
        };
        let _ = timeout(time, reading).await;
    }

    pub async fn see_out(mut self, watch: Watch) {
        self.discard(LAST_LOOK_BYTES, LAST_LOOK).await;
        let Some(held) = self.under_way() else { return };
        let watched = match held.permit.on_abandon() {
            Abandon::Drain => self.drain(watch).await,
            _ => self.learn_pace(watch).await,
        };
        if watched.is_ok() {
            self.ask_to_stop(watch).await;
        }
        let is_under_way = self.0.is_under_way();
        let held = std::mem::take(&mut self.0).close();
        match (held.filter(|_| is_under_way), watched) {
            (Some(held), Ok(())) => after_close(held, watch).await,
            (Some(held), Err(GaveUp)) => held.permit.release_unseen(),
            (None, _) => {}
        }
    }

    /// Half-closes a model's stream, and listens for as long as its server needs to notice. That
    /// comes only once the pace is known, since some servers just hang up.
    async fn ask_to_stop(&mut self, watch: Watch) {
        let Some(held) = self.under_way().filter(|held| held.pace.is_steady()) else { return };
        let Some(model) = &held.model else { return };
        model.caller_left(&held.permit);
        self.discard(LAST_LOOK_BYTES, LAST_LOOK).await;
        if let Some(held) = self.under_way().filter(|held| held.was_half_closed()) {
            let time = held.pace.linger().min(watch.time_left());
            self.discard(LAST_LOOK_BYTES, time).await;
        }
    }

    async fn drain(&mut self, watch: Watch) -> Result<(), GaveUp> {
        while let Some(held) = self.under_way() {
            let is_writing = held.pace.silence().is_some_and(|silence| silence < TELLING_SILENCE);
            let left = watch.time_left();
            let wait = match watch.next_look(&held.permit) {
                Err(GaveUp) if is_writing && !left.is_zero() => LOOK_AGAIN.min(left),
                wait => wait?,
            };
            self.discard(usize::MAX, wait).await;
        }
        Ok(())
    }

    /// Reads until the stream has begun, and on until it has shown its pace or fallen silent.
    async fn learn_pace(&mut self, watch: Watch) -> Result<(), GaveUp> {
        let for_first_write = match self.under_way() {
            Some(held) if held.may_be_idle => watch.of_subscription(&held.permit),
            _ => watch,
        };
        while let Some(held) = self.under_way().filter(|held| held.pace.silence().is_none()) {
            let wait = for_first_write.next_look(&held.permit)?;
            self.discard(1, wait).await;
        }
        while let Some(held) = self.under_way().filter(|held| !held.pace.is_steady()) {
            let wait = NEXT_WRITE.saturating_sub(held.pace.silence().unwrap_or_default());
            match wait.min(watch.time_left()) {
                Duration::ZERO => break,
                wait => self.discard(1, wait).await,
            }
        }
        Ok(())
    }
}

impl<B: Payload> Drop for Unread<B> {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.0).close());
    }
}
