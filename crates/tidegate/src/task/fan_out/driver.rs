//! Asking the gate for the items that no worker takes, and timing retries. One driver does that
//! for a whole fan-out, so an item that waits has no task.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Wake},
};

use tokio::{
    task::yield_now,
    time::{Instant, Sleep},
};

use super::{
    lines::{LineId, LineWaker},
    outcome::Finished,
    state::{Asked, Asker, Shared},
    worker::Worker,
};
use crate::task::retry::Budget;

/// Starts workers for a line's items for as long as they are admitted at once.
pub(super) fn serve_line<T, F, Fut, O, E>(
    shared: &Arc<Shared<T, F, O, E>>,
    line: Arc<LineWaker>,
    asker: Asker,
    start: &mut impl FnMut(Worker<T, F, Fut, O, E>),
) {
    let (mut burst, mut started) = (None, 0);
    loop {
        let Some(claim) = shared.lock().lines.claim(line.id) else { return };
        let (pending, slot) = match shared.ask(line.id, claim, asker) {
            Asked::Admitted(pending, slot) => (pending, slot),
            Asked::Waiting => return,
            Asked::Refused => continue,
        };
        // Calls that come this fast may end before a worker could be started for each.
        let may_be_quick = shared.is_in_place || !slot.is_timed();
        Worker::new(shared, line.id, pending, slot).into_iter().for_each(&mut *start);
        started += 1;
        if may_be_quick
            && started >= *burst.get_or_insert_with(|| shared.lock().lines.next_burst(line.id))
        {
            return line.wake();
        }
    }
}

#[derive(Default)]
pub(super) struct Driver {
    /// Empty between polls.
    woken: Vec<Arc<LineWaker>>,
    /// Woken lines that are served once the runtime's other tasks have run.
    put_off: Vec<Arc<LineWaker>>,
    backoff: Option<Pin<Box<Sleep>>>,
}

impl Driver {
    /// Does all that is due. The task of `cx` is woken when there is more.
    pub fn drive<T, F, Fut, O, E>(
        &mut self,
        shared: &Arc<Shared<T, F, O, E>>,
        cx: &mut Context<'_>,
        start: &mut impl FnMut(Worker<T, F, Fut, O, E>),
    ) {
        shared.woken.take(&mut self.woken, cx.waker());
        if shared.retry.times > 0 {
            self.end_backoffs(shared, cx);
        }
        let mut due = std::mem::take(&mut self.put_off);
        // A line with no waiter is one whose workers are taking its items. While it has none they
        // can use the fast path, so it is given its next only once they have all had their turn.
        let is_due =
            |line: &Arc<LineWaker>| shared.is_in_place || shared.lock().lines.has_asked(line.id);
        for line in self.woken.drain(..) {
            if is_due(&line) { due.push(line) } else { self.put_off.push(line) }
        }
        for line in due.drain(..) {
            line.reset();
            serve_line(shared, line, Asker::Driver, start);
        }
        if self.put_off.is_empty() {
            self.put_off = due;
        } else {
            let _ = pin!(yield_now()).poll(cx);
        }
    }

    /// Lines up the items whose backoff is over, if the budget allows.
    fn end_backoffs<T, F, O, E>(&mut self, shared: &Shared<T, F, O, E>, cx: &mut Context<'_>) {
        loop {
            let mut state = shared.lock();
            let Some(first) = state.backing_off.first_entry() else {
                drop(state);
                return self.backoff = None;
            };
            let (at, index) = *first.key();
            if at > Instant::now() {
                drop(state);
                let timer =
                    self.backoff.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)));
                timer.as_mut().reset(at);
                match timer.as_mut().poll(cx) {
                    Poll::Ready(()) => continue,
                    Poll::Pending => return,
                }
            }
            let mut pending = first.remove();
            drop(state);
            let (retry, _) = &mut **pending.retry.as_mut().expect("it backs off for a retry");
            match (retry.ask_budget(), retry.at) {
                (Budget::Granted, _) => {
                    let line = LineId::of(shared.applicant(&pending.own));
                    shared.put_back(line, pending, None, true);
                }
                (Budget::NotYet, at) => {
                    let mut state = shared.lock();
                    if state.is_running() {
                        state.backing_off.insert((at, index), pending);
                    } else {
                        drop(state);
                        shared.finish(pending.give_up(None));
                    }
                }
                (Budget::RanOut, _) => {
                    shared.finish(Finished { was_denied_retry: true, ..pending.give_up(None) });
                }
            }
        }
    }
}
