//! What a gate tells its supplier.

use std::time::Duration;

use crate::{
    call::Load,
    settings::{Policy, Rate, Rules},
};

/// What the call whose turn it is lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// Leased slots.
    Slots,
    /// A part of a shared rate.
    Rate,
    /// Nothing that the supplier has to ask for.
    Nothing,
}

/// What a gate is using and asking for.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// The configured limit.
    pub limit: usize,
    /// The limit in force, which an adaptive limit or another replica's may have lowered.
    pub limit_in_force: usize,
    /// The configured rate and its burst.
    pub rate: Option<(Rate, u64)>,
    /// The configured cost rate and its burst.
    pub cost_rate: Option<(Rate, u64)>,
    /// Whether its calls wait.
    pub waits: bool,
    /// Whether the gate has been closed, or has lost its last handle.
    pub closed: bool,

    /// The weight that is running.
    pub in_flight: usize,
    /// How long a call must be assumed to run on if this replica is lost: the rule for unseen work.
    pub call_length: Duration,
    /// The waiter whose turn it is, if the gate's own limit, rates and pauses would let it start.
    pub head: Option<Head>,
    /// The weight of the last call that could have started.
    pub weight: usize,
    /// The calls that are waiting.
    pub queued: usize,
    /// Their weight.
    pub queued_weight: u64,
    /// Their cost.
    pub queued_cost: u128,
    /// The slots that a call under `shed` needed and the gate has not had since, and how long ago.
    pub unmet: Option<(usize, Duration)>,
    /// How many such calls have lacked slots since one last started.
    pub unmet_in_a_row: u32,
    /// Whether `try_acquire` has ever lacked slots.
    pub tried: bool,

    /// The most weight that ran since the last look.
    pub peak: usize,
    /// The calls that started since the last look.
    pub started: u64,
    /// The cost to be added to what has been drawn, or taken from it, since the last look.
    pub settled: i128,
}

/// The waiter whose turn it is.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// Its cost.
    pub cost: u64,
    /// What it lacks.
    pub lack: Lack,
}

impl Demand {
    /// The part that the gate knows without its supply.
    pub(crate) fn new(
        rules: &Rules,
        waiting: Load,
        limit_in_force: usize,
        in_flight: usize,
    ) -> Self {
        Self {
            limit: rules.limit,
            limit_in_force,
            rate: rules.rate.map(|pace| (pace.rate, pace.burst)),
            cost_rate: rules.cost_rate.map(|pace| (pace.rate, pace.burst)),
            waits: rules.policy != Policy::Shed,
            in_flight,
            queued: waiting.calls,
            queued_weight: waiting.weight,
            queued_cost: waiting.cost,
            ..Self::default()
        }
    }
}
