//! When a call that failed is tried again. `run` and fan-outs share it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use tokio::time::Instant;

use super::admission::Applicant;
use crate::{retry_budget::RetryCounts, shared::GateRef, warnings::Warning};

/// Long enough for a blip to pass, and short enough to go unnoticed in a batch.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// An error that asks for a longer wait stands: its caller would take the silence for a hang.
const LONGEST_HINT: Duration = Duration::from_secs(600);
/// A retry waits for budget no longer than this while no other succeeds. It is the default `max_wait`.
const LONGEST_WAIT_FOR_BUDGET: Duration = Duration::from_secs(30);

type Reader<E, T> = Option<Box<dyn Fn(&E) -> T + Send + Sync>>;

/// What the caller has said of retries. The default is none.
pub(super) struct RetryPolicy<E> {
    pub times: u32,
    pub is_transient: Reader<E, bool>,
    pub hint: Reader<E, Option<Duration>>,
}

impl<E> Default for RetryPolicy<E> {
    fn default() -> Self {
        Self { times: 0, is_transient: None, hint: None }
    }
}

impl<E> RetryPolicy<E> {
    /// An attempt starts: the first, or `retry`. Returns whether another could follow it.
    #[inline]
    pub fn begin_attempt(&self, gate: &GateRef, retry: Option<&Retry>) -> bool {
        if self.times > 0 && retry.is_none() {
            gate.retry_budget.earn();
        }
        retry.map_or(0, |retry| retry.number) < self.times
    }

    /// The retry that follows an error, if one does. `failed` is the retry that gave the error.
    pub fn next(&self, applicant: &Applicant, failed: Option<Retry>, error: &E) -> Option<Retry> {
        let retries = failed.map_or(0, |retry| retry.number);
        let read_error = || {
            let hint = || self.hint.as_ref().and_then(|hint| hint(error)).unwrap_or_default();
            (retries < self.times && self.is_transient.as_ref()?(error)).then(hint)
        };
        let hint = catch_unwind(AssertUnwindSafe(read_error)).ok()??;
        let (gate, deadline) = (applicant.gate(), applicant.origin.deadline);
        // The backoff is added to the hint, so that calls with the same hint do not return together.
        let at = Instant::now() + Some(hint).filter(|it| *it <= LONGEST_HINT)? + backoff(retries);
        deadline.is_none_or(|deadline| at < deadline).then(|| {
            tracing::debug!(gate = ?gate.name, retry = retries + 1, "retrying a call");
            Retry {
                at,
                number: retries + 1,
                gate: gate.clone(),
                deadline,
                counts: gate.retry_budget.counts(),
                patient_until: at + LONGEST_WAIT_FOR_BUDGET,
                is_paid_for: false,
            }
        })
    }
}

/// From half to all of the backoff for a call that has been retried this often.
fn backoff(retries: u32) -> Duration {
    let most = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(retries)).min(LONGEST_BACKOFF);
    most.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// One retry, from its backoff to its end. Dropped after it was paid for, it counts as failed.
pub(super) struct Retry {
    /// When to `ask_budget`.
    pub at: Instant,
    /// The first retry is 1.
    number: u32,
    gate: GateRef,
    deadline: Option<Instant>,
    /// The gate's, when this last looked.
    counts: RetryCounts,
    patient_until: Instant,
    is_paid_for: bool,
}

/// What the budget says to a retry whose time has come.
#[derive(PartialEq)]
pub(super) enum Budget {
    Granted,
    /// Ask again at the retry's new time.
    NotYet,
    RanOut,
}

impl Retry {
    /// Without budget it waits for the retries that are under way, for as long as more of them
    /// succeed than fail. So a blip loses no call, and an outage fails quickly.
    pub fn ask_budget(&mut self) -> Budget {
        let budget = &self.gate.retry_budget;
        // Read first: a retry that ends in between gives its price back before it stops counting.
        let may_be_refunded = budget.may_be_refunded();
        if budget.spend() {
            self.is_paid_for = true;
            return Budget::Granted;
        }
        let (now, before) = (Instant::now(), std::mem::replace(&mut self.counts, budget.counts()));
        let succeeded = self.counts.succeeded.wrapping_sub(before.succeeded);
        if succeeded > 0 {
            self.patient_until = now + LONGEST_WAIT_FOR_BUDGET;
        }
        self.at = now + backoff(1);
        if (may_be_refunded || budget.may_be_refunded())
            && self.counts.failed.wrapping_sub(before.failed) <= succeeded
            && self.at < self.deadline.map_or(self.patient_until, |it| it.min(self.patient_until))
        {
            return Budget::NotYet;
        }
        if self.gate.warnings.is_first(Warning::RetryBudget) {
            tracing::warn!(gate = ?self.gate.name, "the retry budget ran out, so errors stand");
        }
        Budget::RanOut
    }

    pub fn succeeded(mut self) {
        if std::mem::take(&mut self.is_paid_for) {
            self.gate.retry_budget.settle(true);
        }
    }
}

impl Drop for Retry {
    fn drop(&mut self) {
        if self.is_paid_for {
            self.gate.retry_budget.settle(false);
        }
    }
}
