//! What a gate tells its supplier.

use std::time::Duration;

use crate::{settings::Rate, time::Nanos};

/// The moment at which a [`Demand`] was read, by the gate's own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Look(pub(super) Nanos);

/// What the call whose turn it is lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// Slots.
    Slots,
    /// A part of a shared rate.
    Rate,
    /// Nothing that the supplier has to ask for.
    Nothing,
}

/// What a gate, or one of its keys, is using and asking for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Demand {
    /// When this was read.
    pub look: Look,
    /// The configured limit.
    pub limit: usize,
    /// The limit in force, which an adaptive limit or a grant's may have lowered.
    pub limit_in_force: usize,
    /// The configured rate and its burst.
    pub rate: Option<(Rate, u64)>,
    /// The configured cost rate and its burst.
    pub cost_rate: Option<(Rate, u64)>,
    /// Whether its calls wait.
    pub waits: bool,
    /// Whether it expects no more calls: the gate is closed or has lost its last handle, or the key
    /// has fallen idle. Once nothing is in flight, the supplier's work is done.
    pub closed: bool,

    /// The weight that is running, unseen work and withheld slots included.
    pub in_flight: usize,
    /// How long its calls must be assumed to run on if this process is lost.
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
    /// Whether a call under `shed` is waiting to hear if there is a slot for it anywhere.
    pub asking: bool,
    /// Demand that no queue shows, because its calls were not to wait.
    pub shortfall: Option<Shortfall>,
    /// Whether `try_acquire` has ever lacked slots. It can use only those granted beforehand.
    pub tried: bool,

    /// The most weight that ran since the last look.
    pub peak: usize,
    /// The calls that started since the last look.
    pub started: u64,
    /// The cost to be added to what has been granted, or taken from it, since the last look.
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

/// The calls that have lacked slots and were not to wait, since a call last started.
#[derive(Clone, Copy, Debug)]
pub struct Shortfall {
    /// How many there have been.
    pub calls: u32,
    /// The slots that the last of them needed, those in use included.
    pub slots: usize,
    /// How long ago it came.
    pub ago: Duration,
}
