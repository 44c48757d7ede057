//! Describing a run.

use std::time::Duration;

use tidegate::Settings;

use crate::Dependency;

/// When calls are made.
#[derive(Clone, Copy, Debug)]
pub enum Arrivals {
    /// This many at once.
    Burst(usize),
    /// This many at once, again and again at this interval.
    Bursts(usize, Duration),
    /// This many a second on average, at random and however earlier calls fared.
    Poisson(f64),
    /// This many callers who always have work. One that is refused obeys the retry hint.
    Callers(usize),
}

/// Whose calls they are. Two loads never share a key.
#[derive(Clone, Copy, Debug)]
pub enum Keys {
    /// They have no key.
    None,
    /// Each has one of this many keys, at random.
    Among(u64),
    /// Each has a key of its own.
    Unique,
}

/// One group of callers.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// When they call.
    pub arrivals: Arrivals,
    /// When they begin.
    pub from: Duration,
    /// When they stop making new calls.
    pub until: Duration,
    /// How long one waits for an answer before giving up.
    pub patience: Option<Duration>,
    /// Whether they tell the gate their patience, as a deadline.
    pub states_deadline: bool,
    /// Their keys.
    pub keys: Keys,
    /// The replica that gets all their calls. Without one, the replicas get them in turn.
    pub replica: Option<usize>,
}

impl Load {
    /// Callers with no key and no end to their patience, from the start of the run to its end.
    pub fn new(arrivals: Arrivals) -> Self {
        Self {
            arrivals,
            from: Duration::ZERO,
            until: Duration::MAX,
            patience: None,
            states_deadline: false,
            keys: Keys::None,
            replica: None,
        }
    }
}

/// Something that happens to the dependency.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// From now on it is like this. Calls keep the work that they came with.
    Becomes(Dependency),
    /// It answers "overloaded" to every call that it has, all at once, and carries on.
    DropsEverything,
}

/// Callers, gates and a dependency.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The callers.
    pub loads: Vec<Load>,
    /// The dependency as it is at first.
    pub dependency: Dependency,
    /// What happens to it, and when.
    pub changes: Vec<(Duration, Change)>,
    /// One gate for each replica. With none, every call goes through.
    pub gates: Vec<Settings>,
    /// The round trip to a store through which the replicas share their limit, if they have one.
    /// The simulated store shares no rates.
    pub store: Option<Duration>,
    /// The most by which a replica's clock is fast or slow.
    pub clock_error: Duration,
    /// When the run is cut off, if calls are still under way. A day unless it is set.
    pub length: Duration,
    /// The least time between two entries in [`Run::limits`](crate::Run::limits).
    pub limit_interval: Duration,
    /// Decides everything that is random.
    pub seed: u64,
}

impl Scenario {
    /// One load on a dependency, with no gate, for up to a day. Every call is recorded, so give a
    /// steady load its [`until`](Load::until) or the run a shorter [`length`](Self::length).
    pub fn new(load: Load, dependency: Dependency) -> Self {
        Self {
            loads: vec![load],
            dependency,
            changes: Vec::new(),
            gates: Vec::new(),
            store: None,
            clock_error: Duration::ZERO,
            length: Duration::from_secs(24 * 3600),
            limit_interval: Duration::from_secs(1),
            seed: 1,
        }
    }

    /// Adds a replica with a gate of these settings.
    #[must_use]
    pub fn behind(mut self, gate: Settings) -> Self {
        self.gates.push(gate);
        self
    }

    /// The dependency as it is at this time.
    pub fn dependency_at(&self, time: Duration) -> Dependency {
        let states = self.changes.iter().filter_map(|(at, change)| match change {
            Change::Becomes(dependency) if *at <= time => Some((*at, *dependency)),
            _ => None,
        });
        states.max_by_key(|(at, _)| *at).map_or(self.dependency, |(_, dependency)| dependency)
    }
}
