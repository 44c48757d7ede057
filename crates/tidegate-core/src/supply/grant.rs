//! What a supplier tells its gate.

use std::time::Duration;

use super::{Look, Stretch};

/// What a gate may admit. It replaces the last grant.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Grant {
    /// The weight that may run, that of the calls already running included.
    pub slots: usize,
    /// The limit of all who share it, which the gate shows as its own if that is lower.
    pub limit: usize,
    /// How long the slots last, or `None` for until the next grant.
    pub term: Option<Term>,
    /// What the gate is to do when its calls need more slots or fewer.
    pub outlook: Outlook,
    /// New parts of the shared rates, or `None` to keep what is left of the last.
    pub rates: Option<Rates>,
}

impl Grant {
    /// `slots` out of `limit`, until the next grant. The gate asks for any more that it needs.
    pub fn new(slots: usize, limit: usize) -> Self {
        Self { slots, limit, term: None, outlook: Outlook::default(), rates: None }
    }
}

/// How long a grant lasts. The gate keeps to it even if its supplier is never run again.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    /// Both times count from this look, so that a slow answer cannot lengthen them.
    pub from: Look,
    /// After this, no call starts.
    pub admits_for: Duration,
    /// After this, running calls have lost their lease.
    pub valid_for: Duration,
}

/// What a gate is to do when its calls need more slots than it has, or fewer.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Outlook {
    /// What it does with a call that lacks a slot.
    pub on_shortage: OnShortage,
    /// Whether each slot that falls idle is news, as when another process could use it.
    pub report_idle_slots: bool,
    /// Whether slots are being kept back for want of knowledge, and not because they are in use. A
    /// gate that has none then gives the reason `store_unavailable`.
    pub suspended: bool,
}

/// What a gate does with a call that lacks a slot. Only under `shed` does this refuse anyone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnShortage {
    /// More may be had. The call is news, and under `shed` it waits for the answer.
    #[default]
    Ask,
    /// Every slot has been seen in use since this look. Calls under `shed` that were waiting then
    /// are refused, and later ones ask again. Calls that wait for their turn are no news.
    AskAgain(Look),
    /// There are no more until the next grant. The call is no news, and under `shed` it is refused.
    Refuse,
}

/// A gate's parts of the shared rates.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    /// Replaces its part of the rate of starts.
    pub starts: Option<Stretch>,
    /// Replaces its part of the cost rate.
    pub cost: Option<Stretch>,
    /// There is no more to be had for this long, which refused callers are told.
    pub none_for: Duration,
    /// A call that lacks a part is news only after this long.
    pub ask_in: Duration,
}
