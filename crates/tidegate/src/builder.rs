//! Building a gate.

use std::{
    ops::RangeInclusive,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use tidegate_core::{
    Abandon, Key, KeyRules, Limit, Order, Policy, Rate, Rules, SettingError, Settings, nanos,
};

use crate::{
    gate::Gate,
    shared::{Handle, Placement},
};

/// Room for any name that people choose, and a bound on what rides on every rejection.
const LONGEST_NAME: usize = 256;

/// Builds a [`Gate`]. It needs a limit or a rate, and nothing else.
///
/// ```
/// use std::time::Duration;
/// use tidegate::{Gate, Policy, Rate};
///
/// let gate = Gate::builder("pricing")
///     .limit(10)
///     .policy(Policy::Timeout(Duration::from_secs(5)))
///     .queue(500)
///     .rate(Rate::per_second(50))
///     .build()?;
/// # Ok::<(), tidegate::SettingError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    name: String,
    settings: Settings,
    parent: Option<Gate>,
    neighbour: Option<Gate>,
    seed: Option<u64>,
    time_of_day: Option<SystemTime>,
}

impl Gate {
    /// A gate named `default` that runs `limit` calls at once. Up to 1,024 more wait for up to 30 s.
    ///
    /// # Panics
    ///
    /// If `limit` is zero or over a billion. [`Gate::builder`] returns an error instead.
    #[track_caller]
    pub fn new(limit: usize) -> Self {
        match Self::builder("default").limit(limit).build() {
            Ok(gate) => gate,
            Err(error) => panic!("{error}"),
        }
    }

    /// Starts building a gate. Name it for the dependency: rejections, logs and metrics carry it.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder::new(name.into())
    }
}

impl Builder {
    fn new(name: String) -> Self {
        Self {
            name,
            settings: Settings::default(),
            parent: None,
            neighbour: None,
            seed: None,
            time_of_day: None,
        }
    }

    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Replaces all the settings made so far.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// The weight that may run at once. A call weighs 1 unless it says otherwise.
    pub fn limit(self, limit: usize) -> Self {
        self.set(|settings| settings.limit = Some(Limit::Fixed(limit)))
    }

    /// Lets the limit find itself within these bounds, from latency and each call's
    /// [`Signal`](crate::Signal).
    pub fn adaptive(self, bounds: RangeInclusive<usize>) -> Self {
        let (min, max) = bounds.into_inner();
        self.set(|settings| settings.limit = Some(Limit::Adaptive { min, max }))
    }

    /// What happens to a call that cannot start at once. By default it waits for up to 30 s, or
    /// for twice as long as most calls last if that is more, up to five minutes.
    pub fn policy(self, policy: Policy) -> Self {
        let max_wait = if let Policy::Timeout(wait) = policy { Some(wait) } else { None };
        self.set(|settings| (settings.policy, settings.max_wait) = (Some(policy.kind()), max_wait))
    }

    /// Short for `policy(Policy::Timeout(max_wait))`.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        self.policy(Policy::Timeout(max_wait))
    }

    /// The most waiters: by default 1,024, or no bound under [`Policy::Block`].
    pub fn queue(self, waiters: usize) -> Self {
        self.set(|settings| settings.queue = Some(waiters))
    }

    /// The most [`bytes`](crate::Request::bytes) that waiting and running calls may hold together.
    /// By default there is no bound.
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.set(|settings| settings.max_bytes = Some(bytes))
    }

    /// Which waiter goes next. The default is [`Order::Fifo`].
    pub fn order(self, order: Order) -> Self {
        self.set(|settings| settings.order = Some(order))
    }

    /// Paces starts evenly. A call that waits for the rate holds no slot.
    pub fn rate(self, rate: Rate) -> Self {
        self.set(|settings| settings.rate = Some(rate))
    }

    /// The starts that may come at once after a lull: by default 1, or 5 ms of the rate if that is
    /// more. With less than that, timers are too coarse to deliver a high rate in full.
    pub fn burst(self, starts: u64) -> Self {
        self.set(|settings| settings.burst = Some(starts))
    }

    /// Paces calls by their [`cost`](crate::Request::cost), as for a tokens-per-minute quota.
    ///
    /// A call starts once the calls before it have been paid for.
    pub fn cost_rate(self, rate: Rate) -> Self {
        self.set(|settings| settings.cost_rate = Some(rate))
    }

    /// The cost that may start at once after a lull. The default is as for [`burst`](Self::burst).
    pub fn cost_burst(self, cost: u64) -> Self {
        self.set(|settings| settings.cost_burst = Some(cost))
    }

    /// The weight that one [`key`](crate::Request::key) may run at once. Calls without a key are
    /// not capped.
    pub fn key_limit(self, limit: usize) -> Self {
        self.set(|settings| settings.key_limit = Some(limit))
    }

    /// Paces each key's starts, as [`rate`](Self::rate) does the gate's. A key that must wait holds
    /// up no other, and calls without a key are not paced.
    pub fn key_rate(self, rate: Rate) -> Self {
        self.set(|settings| settings.key_rate = Some(rate))
    }

    /// The starts that one key may make at once after a lull. The default is as for
    /// [`burst`](Self::burst).
    pub fn key_burst(self, starts: u64) -> Self {
        self.set(|settings| settings.key_burst = Some(starts))
    }

    /// Paces each key's calls by their cost, as [`cost_rate`](Self::cost_rate) does the gate's.
    pub fn key_cost_rate(self, rate: Rate) -> Self {
        self.set(|settings| settings.key_cost_rate = Some(rate))
    }

    /// The cost that one key may start at once after a lull. The default is as for
    /// [`burst`](Self::burst).
    pub fn key_cost_burst(self, cost: u64) -> Self {
        self.set(|settings| settings.key_cost_burst = Some(cost))
    }

    /// Gives one key a limit or rates of its own, in place of those that every key has.
    pub fn key_rules(self, key: impl Into<Key>, rules: KeyRules) -> Self {
        self.set(|settings| {
            settings.key_rules.insert(key.into(), rules);
        })
    }

    /// Stops calls while the dependency is down, and refuses them as
    /// [`Unavailable`](crate::Reason::Unavailable). It is off by default, but for a member of a pool.
    ///
    /// One call that reports [`Unreachable`](crate::Signal::Unreachable) trips it, and so do five in
    /// a row that report [`Failed`](crate::Signal::Failed). After a rest of one to five seconds one
    /// trial call goes, and if that is answered the load doubles each round up to the limit.
    pub fn breaker(self, is_on: bool) -> Self {
        self.set(|settings| settings.breaker = Some(is_on))
    }

    /// What happens to a running task or HTTP call whose caller left. The default is
    /// [`Abandon::Finish`].
    pub fn on_abandon(self, abandon: Abandon) -> Self {
        self.set(|settings| settings.on_abandon = Some(abandon))
    }

    /// How long a call may run on after its caller left. By default tasks have no cap, and HTTP
    /// calls have 10 minutes.
    pub fn call_timeout(self, timeout: Duration) -> Self {
        self.set(|settings| settings.call_timeout = Some(timeout))
    }

    /// Counts and logs each poll in which a gated task blocks its thread for over 20 ms.
    pub fn watch_stalls(self) -> Self {
        // Hundreds of times a healthy poll, and well above a scheduler's time slice.
        self.watch_stalls_over(Duration::from_millis(20))
    }

    /// [`watch_stalls`](Self::watch_stalls) with another threshold.
    pub fn watch_stalls_over(self, threshold: Duration) -> Self {
        self.set(|settings| settings.watch_stalls = Some(threshold))
    }

    /// Puts this gate inside another: a call takes its slots in both at once, or in neither.
    ///
    /// The outer gate's limit, rates, pauses, key limit and bytes apply to the call as well. Its
    /// policy, queue and order do not: a call waits by the rules of the gate that it asked.
    pub fn within(self, outer: &Gate) -> Self {
        Self { parent: Some(outer.clone()), ..self }
    }

    /// Lets this gate be a member of a [`Pool`](crate::Pool) of `other`, or of any gate that is
    /// beside or within that. They then share one lock, and nothing else.
    pub fn beside(self, other: &Gate) -> Self {
        Self { neighbour: Some(other.clone()), ..self }
    }

    /// Makes the jitter in retry hints repeatable, for tests and simulations. A gate within
    /// another uses the outermost one's.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Has the gate take this for the time at which it is built, for tests and simulations.
    ///
    /// An adaptive limit dips by the time of day. That is otherwise the system's, or the Unix epoch
    /// for a gate with a [`seed`](Self::seed).
    pub fn time_of_day(self, time: SystemTime) -> Self {
        Self { time_of_day: Some(time), ..self }
    }

    /// Builds the gate.
    ///
    /// # Errors
    ///
    /// Names the setting that is missing, out of range or at odds with another.
    pub fn build(self) -> Result<Gate, SettingError> {
        if self.name.is_empty() || self.name.len() > LONGEST_NAME {
            return Err(SettingError::new(
                "name",
                format!("must be 1 to {LONGEST_NAME} bytes long"),
            ));
        }
        let rules = Rules::new(&self.settings)?;
        let placement = match (self.parent, self.neighbour) {
            (Some(outer), _) => Placement::Within(outer.0),
            (None, Some(other)) => Placement::Beside(other.0),
            (None, None) => {
                Placement::Alone { seed: self.seed.unwrap_or_else(|| fastrand::u64(..)) }
            }
        };
        let handle = Handle::new(&self.name, rules, placement);
        let time =
            self.time_of_day.or(self.seed.map(|_| UNIX_EPOCH)).unwrap_or_else(SystemTime::now);
        let since_epoch = nanos(time.duration_since(UNIX_EPOCH).unwrap_or_default());
        handle.lock().set_time_of_day(handle.level, since_epoch);
        Ok(Gate(handle))
    }
}
