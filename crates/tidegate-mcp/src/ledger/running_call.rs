//! The permit of a call that the server has, and the timer that returns it if no end is seen.
//!
//! The gate says how long unseen work is held. The permit stays here meanwhile, because an MCP call
//! that went out of sight may still be answered, or be heard from again.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tidegate::{Abandon, Gate, Key, Permit, Signal};
use tokio::{runtime::Handle, task::AbortHandle, time::Instant};

use crate::{
    message::{Id, Message},
    tools::Tools,
};

/// No clock overflows on this, whatever the settings say.
const LONGEST_HOLD: Duration = Duration::from_secs(365 * 24 * 3600);

/// A call that has been sent. If this is dropped while its timer runs, the timer keeps the permit.
pub(crate) struct RunningCall {
    permit: Arc<Mutex<Option<Permit>>>,
    /// What is needed to learn from an answer that comes after the permit has gone back.
    gate: Gate,
    tool: Key,
    since: Instant,
    /// The least time for which it is held once it is out of sight.
    grace: Duration,
    pub(super) progress_token: Option<Id>,
    caller_has_left: bool,
    /// When its work is taken to have ended, if it is out of sight.
    assumed_end: Option<Instant>,
    /// When it loses its slot whatever is heard of it.
    cut_off: Option<Instant>,
    timer: Option<AbortHandle>,
}

impl RunningCall {
    pub fn new(permit: Permit, call: &Message, tools: &Tools) -> Self {
        let tool = call.tool.as_deref().unwrap_or_default();
        Self {
            permit: Arc::new(Mutex::new(Some(permit))),
            gate: tools.gate(tool).unwrap_or(tools.server()).clone(),
            tool: tool.into(),
            since: Instant::now(),
            grace: tools.cancel_grace,
            progress_token: call.progress_token.clone(),
            caller_has_left: false,
            assumed_end: None,
            cut_off: None,
            timer: None,
        }
    }

    /// Uses the permit, unless its time has run out.
    pub(super) fn with_permit<T>(&self, read: impl FnOnce(&Permit) -> T) -> Option<T> {
        self.permit.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(read)
    }

    pub(super) fn has_permit(&self) -> bool {
        self.with_permit(|_| ()).is_some()
    }

    /// The work was seen to end.
    pub(super) fn release(self, signal: Signal) {
        self.timer.inspect(|timer| timer.abort());
        match take(&self.permit) {
            Some(permit) => permit.report(signal),
            None if signal == Signal::Success => {
                self.gate.note_length(self.tool, self.since.elapsed())
            }
            None => {}
        }
    }

    /// The slot returns now, although the work may go on.
    pub(super) fn give_up(&mut self) {
        self.cut_off_in(Duration::ZERO);
    }

    /// The server has been told to stop, and may or may not.
    pub(super) fn cancel(&mut self) {
        self.note_caller_left();
        if self.with_permit(Permit::on_abandon) == Some(Abandon::Cancel) {
            self.give_up();
        } else {
            self.lose_sight();
        }
    }

    /// The caller has left, and the answer is still awaited. Returns for how long.
    pub(super) fn abandon(&mut self) -> Duration {
        self.note_caller_left();
        self.await_news();
        let Some(hung_in) = self.with_permit(Permit::hung_in) else { return Duration::ZERO };
        self.cut_off_in(hung_in);
        self.cut_off.map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now()))
    }

    /// Its end may never be seen, so it is held for as long as its tool's calls last.
    pub(super) fn lose_sight(&mut self) {
        if self.assumed_end.is_none() {
            self.assume_end();
        }
    }

    /// Its end will be seen only if the client asks, so `call_timeout` bounds the wait for that.
    pub(super) fn await_news(&mut self) {
        if let Some(call_timeout) = self.with_permit(Permit::call_timeout) {
            self.cut_off_in(call_timeout);
        }
    }

    /// The server has shown that it still works on the call.
    pub(super) fn seen_running(&mut self) {
        if self.assumed_end.is_some() {
            self.assume_end();
        } else if !self.caller_has_left && self.cut_off.take().is_some() {
            self.await_news();
        }
    }

    fn assume_end(&mut self) {
        let unseen_for = self.with_permit(|permit| {
            let unseen_for = permit.unseen_for();
            // A call that may be hung says nothing of how long its tool's work takes.
            if !permit.hung_in().is_zero() {
                permit.note_running();
            }
            unseen_for
        });
        if let Some(unseen_for) = unseen_for {
            self.assumed_end = self.assumed_end.max(Some(after(unseen_for.max(self.grace))));
            self.await_news();
        }
    }

    fn note_caller_left(&mut self) {
        if !std::mem::replace(&mut self.caller_has_left, true) {
            self.with_permit(Permit::note_abandoned);
        }
    }

    /// Sets the timer. An earlier cut-off holds.
    fn cut_off_in(&mut self, wait: Duration) {
        let cut_off = self.cut_off.into_iter().fold(after(wait), Instant::min);
        self.cut_off = Some(cut_off);
        let at = self.assumed_end.into_iter().fold(cut_off, Instant::min);

        self.timer.take().inspect(AbortHandle::abort);
        let permit = self.permit.clone();
        let expire = move || take(&permit).map_or((), Permit::release_unseen);
        match Handle::try_current() {
            Ok(runtime) if at > Instant::now() => {
                let timer = runtime.spawn(async move {
                    tokio::time::sleep_until(at).await;
                    expire();
                });
                self.timer = Some(timer.abort_handle());
            }
            // At once, so that a call sent right after the cancellation finds the slot free.
            _ => expire(),
        }
    }
}

fn after(wait: Duration) -> Instant {
    Instant::now() + wait.min(LONGEST_HOLD)
}

fn take(permit: &Mutex<Option<Permit>>) -> Option<Permit> {
    permit.lock().unwrap_or_else(PoisonError::into_inner).take()
}
