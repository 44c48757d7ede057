//! The shares of a gate's keys. A key that has a limit or a rate gets one when it has a call, and
//! with it a supplier of its own. It loses both soon after its last call.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;

use super::{Topic, share::Share};
use crate::{
    call::{Call, Hold},
    constraint::Block,
    key::Key,
    rejected::Reason,
    settings::KeyQuotas,
    time::{MILLISECOND, Nanos, SECOND},
};

/// How long an idle key keeps its share, so that calls in quick succession make no round trip.
const LINGER: Nanos = SECOND;
/// The same for a key that uses `try_acquire`, which is refused whenever its key has no share.
const LINGER_IF_TRIED: Nanos = 60 * SECOND;
/// With more shares than this, no idle key keeps one.
const CROWDED: usize = 1024;
/// Bounds the suppliers' memory at tens of megabytes. Further keys wait for one of these to end.
const MOST_SHARES: usize = 16_384;
const RETRY_WHEN_FULL: Nanos = 20 * MILLISECOND;

#[derive(Default)]
pub(super) struct KeyShare {
    pub share: Share,
    pub running: usize,
    /// When one of its calls last asked to start, or ended.
    used_at: Nanos,
}

pub(crate) struct KeyShares {
    quotas: Arc<KeyQuotas>,
    shares: HashMap<Key, KeyShare>,
    /// The keys that have a share and no supplier yet.
    unsupplied: VecDeque<Key>,
    /// Whether somebody is waiting to be told of the next of those.
    is_watched: bool,
    /// The keys whose suppliers are to be told of news.
    alerts: Vec<Key>,
}

impl KeyShares {
    pub(super) fn new(quotas: Arc<KeyQuotas>) -> Self {
        let (shares, unsupplied) = Default::default();
        Self { quotas, shares, unsupplied, is_watched: false, alerts: Vec::new() }
    }

    pub(super) fn configure(&mut self, quotas: Arc<KeyQuotas>) {
        for (key, KeyShare { share, .. }) in &mut self.shares {
            share.configure(quotas.of(*key).rate, quotas.of(*key).cost_rate);
            self.alerts.extend(share.take_alert().then_some(*key));
        }
        self.quotas = quotas;
    }

    /// The key's share, if it has one that still binds it.
    pub(super) fn get(&self, key: Option<Key>) -> Option<&Share> {
        let key = key.filter(|key| self.quotas.of(*key).binds())?;
        self.shares.get(&key).map(|it| &it.share)
    }

    /// Changes the key's share if it has one, and notes whether its supplier is to be told.
    pub(super) fn change<T>(
        &mut self,
        key: Option<Key>,
        change: impl FnOnce(&mut KeyShare) -> T,
    ) -> Option<T> {
        let found = self.shares.get_mut(&key?)?;
        let outcome = change(found);
        self.alerts.extend(key.filter(|_| found.share.take_alert()));
        Some(outcome)
    }

    pub(super) fn blocks(&mut self, now: Nanos, call: &Call) -> Option<Block> {
        let key = call.key?;
        let quota = Some(self.quotas.of(key)).filter(|quota| quota.binds())?;
        if !self.shares.contains_key(&key) {
            if self.shares.len() >= MOST_SHARES {
                return Some(Block::until(Reason::KeyLimit, now + RETRY_WHEN_FULL));
            }
            self.shares.entry(key).or_default().share.configure(quota.rate, quota.cost_rate);
            self.unsupplied.push_back(key);
        }
        self.change(call.key, |it| {
            it.used_at = now;
            it.share.blocks(now, it.running, call, Reason::KeyLimit)
        })?
    }

    pub(super) fn take(&mut self, call: &Call) {
        self.change(call.key, |it| {
            it.share.take(it.running, call);
            it.running += call.weight;
        });
    }

    pub(super) fn give_back(&mut self, now: Nanos, hold: &Hold) {
        let is_crowded = self.shares.len() > CROWDED;
        self.change(hold.key, |it| {
            it.share.give_back(it.running);
            // The call may be older than the share, whose count the supplier's first look corrects.
            (it.running, it.used_at) = (it.running.saturating_sub(hold.weight), now);
            if is_crowded && it.running == 0 {
                it.share.note_news();
            }
        });
    }

    /// Tells the key's share what the key is running. Returns whether it has no more use for the
    /// share, given whether any of its calls wait.
    pub fn is_spent(&mut self, now: Nanos, key: Key, running: usize, has_waiters: bool) -> bool {
        let (is_crowded, binds) = (self.shares.len() > CROWDED, self.quotas.of(key).binds());
        let is_idle = self.change(Some(key), |it| {
            it.running = running;
            let linger = if it.share.was_tried() { LINGER_IF_TRIED } else { LINGER };
            running == 0 && !has_waiters && (is_crowded || now - it.used_at >= linger)
        });
        !binds || is_idle.unwrap_or(true)
    }

    /// The next key that needs a supplier. If there is none, [`Topic::NewKey`] says when there is.
    pub fn next_unsupplied(&mut self) -> Option<Key> {
        self.is_watched = self.unsupplied.is_empty();
        self.unsupplied.pop_front()
    }

    pub fn forget(&mut self, key: Key) {
        self.shares.remove(&key);
    }

    pub(super) fn share_mut(&mut self, key: Key) -> Option<&mut Share> {
        self.shares.get_mut(&key).map(|it| &mut it.share)
    }

    pub(super) fn next_alert(&mut self) -> Option<Topic> {
        let has_new_key = !self.unsupplied.is_empty() && std::mem::take(&mut self.is_watched);
        if has_new_key { Some(Topic::NewKey) } else { self.alerts.pop().map(Topic::Key) }
    }
}
