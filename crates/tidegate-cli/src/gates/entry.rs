//! A gate in the process's list, and how it stands to the gates from before a reload.

use std::{
    collections::HashSet,
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use tidegate::{Gate, Settings};

use super::plan::{Role, RouteRef, stated_limit};

/// A gate and its place among the others.
#[derive(Clone)]
pub struct Listed {
    /// The gate.
    pub gate: Gate,
    /// The name of the gate that it is within.
    pub within: Option<String>,
    /// The slots that it keeps free for calls that other gates let in before a reload.
    pub withheld: usize,
    /// The address of its upstream, if it is the gate of a pool's member.
    pub member: Option<String>,
}

pub(super) type Id = u64;

#[derive(Clone)]
pub(super) struct Entry {
    pub listed: Listed,
    pub id: Id,
    /// The gates that it is within, outermost first.
    pub outers: Vec<Id>,
    /// The routes that name it.
    pub routes: HashSet<RouteRef>,
    /// Those, and the routes of the gates within it.
    pub covers: HashSet<RouteRef>,
    /// The retired gates whose calls count against its limit.
    pub predecessors: HashSet<Id>,
    pub raise: Raise,
    /// The slots of calls that an earlier process let in.
    pub inherited: usize,
    pub retired: bool,
}

/// Slots that a reload gave a gate, and that it may have taken from other gates.
#[derive(Clone, Default)]
pub(super) struct Raise {
    pub slots: usize,
    /// The gates before the same upstream that still run more than the config allows them.
    pub awaits: HashSet<Id>,
}

impl Entry {
    pub fn new(listed: Listed) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            listed,
            id: NEXT.fetch_add(1, Relaxed),
            outers: Vec::new(),
            routes: HashSet::new(),
            covers: HashSet::new(),
            predecessors: HashSet::new(),
            raise: Raise::default(),
            inherited: 0,
            retired: false,
        }
    }

    /// Whether it shares the lock of the pools and their members.
    pub fn is_pooled(&self) -> bool {
        self.covers.iter().any(|route| route.role != Role::Direct)
    }

    pub fn name(&self) -> &str {
        self.listed.gate.name()
    }
}

impl fmt::Display for Listed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (settings, stats) = (self.gate.settings(), self.gate.stats());
        match stated_limit(&settings) {
            Some(limit) => write!(f, "gate {:?}: limit {limit} per {}", stats.name, stats.scope),
            None => write!(f, "gate {:?}: no limit", stats.name),
        }?;
        f.write_str(&describe(&settings, self.within.as_deref(), self.member.as_deref()))
    }
}

/// What there is to say of a gate after its limit.
pub fn describe(settings: &Settings, within: Option<&str>, member: Option<&str>) -> String {
    let queue = settings.queue.map_or_else(|| "calls".into(), |queue| format!("up to {queue}"));
    let when_full = match (settings.policy, settings.max_wait) {
        (Some(tidegate::PolicyKind::Shed), _) => "calls are refused".into(),
        (_, Some(wait)) => format!("{queue} wait for {} at most", humantime::format_duration(wait)),
        (_, None) => format!("{queue} wait for their turn"),
    };
    let parts = [
        within.map(|outer| format!(", within {outer:?}")),
        settings.key_limit.map(|limit| format!(", {limit} per key")),
        settings.key_rate.map(|rate| format!(", rate {rate} per key")),
        settings.key_cost_rate.map(|rate| format!(", cost {rate} per key")),
        settings.rate.map(|rate| format!(", rate {rate}")),
        settings.cost_rate.map(|rate| format!(", tokens {rate}")),
        Some(member.map_or(format!("; when full, {when_full}"), |at| format!("; for {at}"))),
    ];
    parts.into_iter().flatten().collect()
}
