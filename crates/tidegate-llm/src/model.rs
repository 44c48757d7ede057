//! One model under one account: its part of the gate, and what has been learned of it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tidegate::{Gate, Key, Quota};

use crate::{
    estimate::Estimator,
    tally::{Tally, Tokens},
};

/// Names become labels of metrics, which last for as long as the process does.
const MOST_NAMES: usize = 64;
pub(crate) const OTHER: &str = "other";

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A gate's tokens by model. They outlast the models' other state.
#[derive(Default)]
pub(crate) struct Totals {
    named: Mutex<BTreeMap<String, Arc<Tally>>>,
    other: Tally,
}

impl Totals {
    fn of(&self, name: &str) -> Option<Arc<Tally>> {
        let mut named = lock(&self.named);
        let has_room = named.len() < MOST_NAMES || named.contains_key(name);
        (has_room && !["", OTHER].contains(&name))
            .then(|| named.entry(name.into()).or_default().clone())
    }

    pub fn list(&self) -> Vec<(String, Tokens)> {
        let named = lock(&self.named);
        let named = named.iter().map(|(name, tally)| (name.clone(), tally.tokens()));
        named.chain([(OTHER.into(), self.other.tokens())]).collect()
    }
}

pub(crate) struct Model {
    pub name: String,
    /// The hash of its name, by which the lengths of its calls are kept apart from others'.
    pub kind: Key,
    /// Counts the models in the order of their first calls.
    pub number: u64,
    pub whole: Gate,
    pub part: Gate,
    pub estimator: Mutex<Estimator>,
    /// Whether its answers state quotas. Until one has come, it is a guess.
    pub has_quotas: AtomicBool,
    /// Whether the upstream has served it or refused it for a quota, so that it is worth keeping.
    pub is_real: AtomicBool,
    /// The number of the latest model when it was last called.
    pub last_used: AtomicU64,
    pub totals: Arc<Totals>,
    /// Set once the upstream has shown that it knows the name.
    pub tally: OnceLock<Option<Arc<Tally>>>,
}

/// One model under one account, at one instant.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelStats {
    /// Its name, as callers give it.
    pub model: String,
    /// Tells the upstreams and credentials of one model apart: 1 for the first that was used.
    pub account: usize,
    /// The weight that is running.
    pub in_flight: usize,
    /// The calls that are waiting.
    pub queued: usize,
    /// What is left of a pause of all its calls.
    pub paused_for: Option<Duration>,
    /// How much of its prompts' text makes a token.
    pub bytes_per_token: f64,
    /// The quotas that have been learned.
    pub quotas: Vec<Quota>,
}

impl Model {
    pub fn confirm_name(&self) {
        self.tally.get_or_init(|| self.totals.of(&self.name));
    }

    pub fn is_named(&self) -> bool {
        self.tally.get().is_some_and(Option::is_some)
    }

    pub fn count(&self, tokens: Tokens) {
        self.tally.get().and_then(Option::as_deref).unwrap_or(&self.totals.other).add(tokens);
    }

    /// Writes only a change, so that the usual answer writes to nothing that threads share.
    pub fn set(flag: &AtomicBool, value: bool) {
        if flag.load(Relaxed) != value {
            flag.store(value, Relaxed);
        }
    }

    pub fn stats(&self, account: usize) -> ModelStats {
        let stats = self.part.stats();
        ModelStats {
            model: self.name.clone(),
            account,
            in_flight: stats.in_flight,
            queued: stats.queued,
            paused_for: stats.paused_for,
            bytes_per_token: lock(&self.estimator).bytes_a_token(),
            quotas: self.part.quotas(),
        }
    }
}
