//! What a replica and the store say to each other, and where a gate's state is kept.
//!
//! There is one exchange: a [`Report`] goes to the script in `script/`, and a [`Reply`] comes back.
//! A report states absolute amounts and is numbered, so a lost reply or a repeated report does no
//! harm. A replica has one report outstanding at a time, and acts only on the reply to that one.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tidegate::Key;

use crate::adaptive::{AdaptiveReply, AdaptiveReport};

pub(crate) const SCRIPT: &str = concat!(
    include_str!("script/state.lua"),
    include_str!("script/recovery.lua"),
    include_str!("script/roll_call.lua"),
    include_str!("script/shares.lua"),
    include_str!("script/adaptive.lua"),
    include_str!("script/rates.lua"),
    include_str!("script/pauses.lua"),
    include_str!("script/exchange.lua"),
);

pub(crate) static SCRIPT_HASH: LazyLock<String> =
    LazyLock::new(|| redis::Script::new(SCRIPT).get_hash().to_owned());

/// Where the state of a gate, or of one of its keys, is kept. The braces put all of a gate's state
/// in one slot of a cluster.
pub(crate) struct Keys {
    /// The script's `KEYS`: the state, the gate's pauses, and for a key the gate's state too.
    pub all: Vec<String>,
    /// The name of the gate's state, which is also that of the channel on which replicas are told
    /// to report.
    pub channel: String,
}

impl Keys {
    pub fn of(gate: &str, key: Option<Key>) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'{').add(b'}').add(b'%').add(b' ');
        let gate = format!("tidegate:v1:{{{}}}", utf8_percent_encode(gate, ESCAPED));
        let pauses = format!("{gate}:pauses");
        let all = match key {
            Some(key) => vec![format!("{gate}:key:{:x}", key.to_bits()), pauses, gate.clone()],
            None => vec![gate.clone(), pauses],
        };
        Self { all, channel: gate }
    }
}

/// The script counts time in milliseconds.
pub(crate) fn to_ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// At most a year, which no clock overflows on.
pub(crate) fn from_ms(ms: f64) -> Duration {
    Duration::from_secs_f64((ms / 1e3).clamp(0.0, 365.0 * 24.0 * 3600.0))
}

/// What a replica holds and asks for.
#[derive(Serialize)]
pub(crate) struct Report<'a> {
    pub id: &'a str,
    pub seq: u64,
    /// The number of its last report that was answered.
    pub answered: u64,
    /// Whether the lease from that answer is still running, so that the store must know of it.
    pub leased: bool,
    /// Whether its last answer came on another connection, and so perhaps from another server.
    pub reconnected: bool,
    pub lease: f64,
    /// The longest lease that any replica was last known to have: how long a recovery must last.
    pub longest_lease: f64,
    /// During a recovery, the `holders` of the last reply before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holders: Option<&'a BTreeMap<String, f64>>,
    /// The `forbidden` of the last reply on this connection.
    pub forbidden: &'a BTreeMap<String, bool>,
    /// Its wall clock. A store that forbids `TIME` begins a new state's clock from this.
    pub unix_ms: f64,
    #[serde(flatten)]
    pub slots: Slots,
    /// Whether it begins a roll call.
    pub roll_call: bool,
    /// The `roll_calls` of the last reply.
    pub heard: u64,
    /// It runs nothing, and never will again.
    pub leave: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draw: Option<Draw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adaptive: Option<AdaptiveReport>,
    /// How far corrections of cost move the cost rate's timeline.
    pub settled_ms: f64,
    pub pauses: Vec<Pause>,
    pub pauses_seen: u64,
}

/// The part of a report that is about slots.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Slots {
    /// Its configured limit.
    pub limit: usize,
    /// A promise: it runs no more than this until it has the reply.
    pub held: usize,
    pub running: usize,
    /// What it has calls for.
    pub want: usize,
    /// What it would keep if nobody else had calls for them. At least `want`.
    pub spare: usize,
    /// The weight of its next call.
    pub need: usize,
    /// How long its calls must be assumed to run on if it is lost.
    pub call_ms: f64,
}

/// A request for starts from the shared rates.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Draw {
    pub calls: u64,
    /// Whether a start that lies a little ahead is of use.
    pub waits: bool,
    /// How long after its time a start may still be used.
    pub late_ms: f64,
    pub meters: Meters,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct Meters {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starts: Option<Meter>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Meter>,
}

/// The time that calls take up on one rate's timeline.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Meter {
    /// One start, or one unit of cost.
    pub unit_ms: f64,
    /// The first call.
    pub first_ms: f64,
    /// Each call after it.
    pub each_ms: f64,
    /// The length of the burst.
    pub early_ms: f64,
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Pause {
    /// The key's hash in hexadecimal, or 0 for the whole gate.
    key: String,
    pub ms: f64,
}

impl Pause {
    pub fn new(key: Option<Key>, left: Duration) -> Self {
        Self { key: format!("{:x}", key.map_or(0, Key::to_bits)), ms: to_ms(left) }
    }

    pub fn key(&self) -> Option<Key> {
        u64::from_str_radix(&self.key, 16).ok().and_then(Key::from_bits)
    }
}

/// What the store grants, and what it knows of the others.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Reply {
    /// The weight that it may run.
    pub allowed: usize,
    /// What the store counts against it: `allowed`, or what it reported if that is more.
    pub held: usize,
    /// It was allowed less than it wants, and nobody is about to give idle slots back.
    pub exhausted: bool,
    /// Another replica was allowed less than it wants.
    pub contended: bool,
    /// The number of the latest roll call.
    pub roll_calls: u64,
    /// Another replica awaits its answer to that roll call.
    pub called: bool,
    /// When to report again, if sooner than the next renewal would help.
    pub again_ms: Option<f64>,
    /// Set while `allowed` only confirms what was reported.
    pub recovering: Option<Loss>,
    /// The lowest limit among the replicas.
    pub limit: usize,
    pub highest_limit: usize,
    pub replicas: usize,
    /// Its place among the replicas, by id.
    pub rank: usize,
    pub longest_lease: f64,
    /// The replicas whose calls could outlast a lease, each with how long those could run.
    pub holders: BTreeMap<String, f64>,
    /// The commands that the store does not allow in a script.
    pub forbidden: BTreeMap<String, bool>,
    pub drawn: Option<Drawn>,
    pub adaptive: Option<AdaptiveReply>,
    pub pauses: Vec<Pause>,
    pub pauses_seen: u64,
}

/// Why the store does not trust its state.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Loss {
    /// There was none.
    Missing,
    /// A replica has reconnected to a store that will not say whether it is the same server.
    Unconfirmed,
    /// The state is a key's, and is new while its gate's is in doubt.
    Gate,
    /// The server has changed or has forgotten a report, so writes may have been lost.
    #[serde(other)]
    History,
}

/// The answer to a [`Draw`].
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Drawn {
    pub calls: u64,
    /// Where the stretches for those calls begin.
    pub starts_ms: Option<f64>,
    pub cost_ms: Option<f64>,
    /// If there were none: when a call can start, and when to ask for that start.
    pub ready_ms: f64,
    pub again_ms: f64,
}
