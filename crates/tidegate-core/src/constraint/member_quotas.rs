//! Quotas that a pool's member learns for itself, as two keys for one API each have their own.
//!
//! A pool's parts cannot learn them, since a call has no member until it starts. So the member keeps
//! a [`Quotas`] for each kind of call, such as each model, and refuses only the calls of that kind.

use std::collections::BTreeMap;

use super::{Block, Constraint, Context, quota::Quotas};
use crate::{
    call::{Call, Hold, Signal},
    key::Key,
    quota::{Quota, QuotaReading},
    rejected::Reason,
    time::Nanos,
};

/// Callers choose the kinds and the keys. Past this many, the one that started a call least
/// recently is forgotten.
const MOST_ACCOUNTS: usize = 256;

/// A kind of call, and the key if each key has quotas of its own.
type Account = (Key, Option<Key>);

#[derive(Default)]
pub(crate) struct MemberQuotas {
    pub is_per_key: bool,
    accounts: BTreeMap<Account, Learned>,
}

#[derive(Default)]
struct Learned {
    quotas: Quotas,
    last_start: Nanos,
    paused_until: Nanos,
}

impl MemberQuotas {
    fn account(&self, kind: Option<Key>, key: Option<Key>) -> Option<Account> {
        Some((kind?, key.filter(|_| self.is_per_key)))
    }

    fn of(&mut self, kind: Option<Key>, key: Option<Key>) -> Option<&mut Learned> {
        let account = self.account(kind, key)?;
        self.accounts.get_mut(&account)
    }

    pub fn read(&mut self, now: Nanos, hold: &Hold, readings: &[QuotaReading], was_refused: bool) {
        if let Some(Learned { quotas, .. }) = self.of(hold.kind, hold.key) {
            quotas.read(now, hold, readings, was_refused);
        }
    }

    /// Says whether it has had such calls, and so could pause them.
    pub fn pause(&mut self, kind: Key, key: Option<Key>, until: Nanos) -> bool {
        self.of(Some(kind), key).map(|it| it.paused_until = it.paused_until.max(until)).is_some()
    }

    pub fn list(&self, now: Nanos) -> impl Iterator<Item = Quota> {
        self.accounts.values().flat_map(move |it| it.quotas.list(now))
    }
}

impl Constraint for MemberQuotas {
    fn blocks_key(&mut self, context: Context, call: &Call) -> Option<Block> {
        let learned = self.of(call.kind, call.key)?;
        if learned.paused_until > context.now {
            return Some(Block::until(Reason::Paused, learned.paused_until));
        }
        learned.quotas.blocks(context, call)
    }

    fn take(&mut self, context: Context, call: &Call, waited: bool) {
        // Only a call with a cost will bring a reading.
        let Some(account) = self.account(call.kind, call.key).filter(|_| call.cost > 0) else {
            return;
        };
        if self.accounts.len() >= MOST_ACCOUNTS && !self.accounts.contains_key(&account) {
            let oldest =
                self.accounts.iter().min_by_key(|(_, it)| it.last_start).map(|(it, _)| *it);
            self.accounts.retain(|account, _| Some(*account) != oldest);
        }
        // The pool's part sees to a careful start.
        let learned = self.accounts.entry(account).or_default();
        learned.last_start = context.now;
        learned.quotas.take(context, call, waited);
    }

    fn observe(&mut self, context: Context, hold: &Hold, signal: Option<Signal>) {
        if let Some(Learned { quotas, .. }) = self.of(hold.kind, hold.key) {
            quotas.observe(context, hold, signal);
        }
    }

    fn spare_starts(&self, _: Nanos) -> u64 {
        0
    }
}
