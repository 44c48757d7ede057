//! The permit of a call that the server has, and how long it is kept when the call's end is unseen.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tidegate::{Abandon, Key, Permit, Signal};
use tidegate_http::DEFAULT_CALL_TIMEOUT;
use tokio::{task::AbortHandle, time::Instant};

/// No clock overflows on this, whatever the settings say.
const LONGEST_HOLD: Duration = Duration::from_secs(365 * 24 * 3600);

/// A running call. If it is dropped after [`expire_in`](Self::expire_in), the timer keeps the permit.
pub(super) struct Hold {
    permit: Arc<Mutex<Option<Permit>>>,
    expiry: Option<(Instant, AbortHandle)>,
    abandoned: bool,
    pub tool: Key,
    pub since: Instant,
}

impl Hold {
    pub fn new(permit: Permit, tool: &str) -> Self {
        let permit = Arc::new(Mutex::new(Some(permit)));
        Self { permit, expiry: None, abandoned: false, tool: tool.into(), since: Instant::now() }
    }

    /// Uses the permit, unless its time has run out.
    pub fn with_permit<T>(&self, read: impl FnOnce(&Permit) -> T) -> Option<T> {
        self.permit.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(read)
    }

    pub fn is_held(&self) -> bool {
        self.with_permit(|_| ()).is_some()
    }

    /// The work was seen to end.
    pub fn release(self, signal: Signal) {
        self.expiry.inspect(|(_, timer)| timer.abort());
        if let Some(permit) = take(&self.permit) {
            permit.report(signal);
        }
    }

    /// Counts the caller as gone, and keeps the permit for at most `wait`.
    pub fn abandon(&mut self, wait: Duration) {
        if !std::mem::replace(&mut self.abandoned, true) {
            self.with_permit(Permit::note_abandoned);
        }
        let on_abandon = self.with_permit(|permit| permit.settings().on_abandon).flatten();
        self.expire_in(if on_abandon == Some(Abandon::Cancel) { Duration::ZERO } else { wait });
    }

    /// Keeps the permit for at most `wait`, or `call_timeout` if that is less. An earlier end holds.
    pub fn expire_in(&mut self, wait: Duration) {
        let Some(cap) = self.with_permit(|permit| permit.settings().call_timeout) else { return };
        let at = Instant::now() + wait.min(cap.unwrap_or(DEFAULT_CALL_TIMEOUT)).min(LONGEST_HOLD);
        if self.expiry.as_ref().is_some_and(|(known, _)| *known <= at) {
            return;
        }
        let permit = self.permit.clone();
        let expire = move || take(&permit).map_or((), Permit::release_unseen);
        // At once, so that a call sent right after the cancellation finds the slot free.
        if wait.is_zero() {
            return expire();
        }
        let timer = tokio::spawn(async move {
            tokio::time::sleep_until(at).await;
            expire();
        });
        self.expiry.replace((at, timer.abort_handle())).inspect(|(_, later)| later.abort());
    }
}

fn take(permit: &Mutex<Option<Permit>>) -> Option<Permit> {
    permit.lock().unwrap_or_else(PoisonError::into_inner).take()
}

/// How long each tool's latest calls took.
#[derive(Default)]
pub(super) struct Durations(HashMap<Key, VecDeque<Duration>>);

impl Durations {
    /// Enough for a 95th percentile that three freak calls do not set.
    const CALLS: usize = 64;
    /// More tools than a model can be offered. Made-up names must not grow the table.
    const TOOLS: usize = 1024;

    pub fn record(&mut self, hold: &Hold) {
        if self.0.len() == Self::TOOLS && !self.0.contains_key(&hold.tool) {
            let quickest = self.0.iter().min_by_key(|(_, calls)| calls.back());
            quickest.map(|(tool, _)| *tool).and_then(|tool| self.0.remove(&tool));
        }
        let calls = self.0.entry(hold.tool).or_default();
        if calls.len() == Self::CALLS {
            calls.pop_front();
        }
        calls.push_back(hold.since.elapsed());
    }

    /// How much longer the call may well run: up to its tool's 95th percentile and a quarter more,
    /// since no two calls take quite the same time. Zero for a tool not yet seen to finish.
    pub fn left_for(&self, hold: &Hold) -> Duration {
        let mut calls: Vec<_> = self.0.get(&hold.tool).into_iter().flatten().copied().collect();
        calls.sort_unstable();
        let slow = calls.iter().rev().nth(calls.len() / 20).copied().unwrap_or_default();
        (slow + slow / 4).saturating_sub(hold.since.elapsed())
    }
}
