//! Settings, checked and with their defaults filled in.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{KeyQuotas, KeyRules, Limit, Order, Policy, PolicyKind, Rate, SettingError, Settings};
use crate::{
    key::Key,
    time::{Nanos, nanos},
};

/// The highest limit, which is also that of a gate that has only a rate. The sum of two such
/// weights fits a 32-bit `usize`.
pub const MAX_LIMIT: usize = 1_000_000_000;

/// Under the 60 s at which most HTTP clients and load balancers give up.
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(30);
/// The longest that the model APIs let one call run.
pub const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(600);
/// Takes a burst far larger than common limits, in a few megabytes.
const DEFAULT_QUEUE: usize = 1024;
/// Timers tick once a millisecond and fire late under load. A burst of this much of the rate lets
/// a late timer catch up.
const DEFAULT_BURST: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pace {
    pub rate: Rate,
    pub burst: u64,
}

/// [`Settings`], checked and with their defaults filled in.
#[derive(Clone, Debug)]
pub struct Rules {
    /// The configured maximum.
    pub(crate) limit: usize,
    /// Set if the limit is adaptive.
    pub(crate) adaptive_min: Option<usize>,
    pub(crate) policy: Policy,
    pub(crate) queue: usize,
    pub(crate) max_bytes: u64,
    pub(crate) order: Order,
    pub(crate) rate: Option<Pace>,
    pub(crate) cost_rate: Option<Pace>,
    pub(crate) keys: Arc<KeyQuotas>,
    /// What these were made from.
    pub(crate) settings: Settings,
}

impl Rules {
    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// Names the setting that is missing, out of range or at odds with another.
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        let only_paced = settings.rate.or(settings.cost_rate).map(|_| Limit::Fixed(MAX_LIMIT));
        let (adaptive_min, limit) = limit(settings.limit.or(only_paced))?;
        let policy = policy(settings)?;
        nonzero("max_bytes", settings.max_bytes)?;
        nonzero("call_timeout", settings.call_timeout)?;
        nonzero("watch_stalls", settings.watch_stalls)?;
        let default_queue = if policy == Policy::Block { usize::MAX } else { DEFAULT_QUEUE };
        Ok(Self {
            limit,
            adaptive_min,
            policy,
            queue: settings.queue.unwrap_or(default_queue),
            max_bytes: settings.max_bytes.unwrap_or(u64::MAX),
            order: settings.order.unwrap_or(Order::Fifo),
            rate: pace(("rate", settings.rate), ("burst", settings.burst))?,
            cost_rate: pace(
                ("cost_rate", settings.cost_rate),
                ("cost_burst", settings.cost_burst),
            )?,
            keys: Arc::new(KeyQuotas::new(settings)?),
            settings: settings.clone(),
        })
    }

    /// What these were made from.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The configured limit, which is the maximum of an adaptive one.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The longest that unseen work holds a slot: `call_timeout`, or ten minutes if that is not set.
    pub fn call_timeout(&self) -> Nanos {
        nanos(self.settings.call_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT))
    }

    /// The rules for a part of this gate: how calls wait, and nothing that the gate itself holds
    /// them to. The limit is there for judging an overload, and never binds before the gate's.
    pub(crate) fn for_part(&self) -> Self {
        let Settings { policy, max_wait, queue, order, on_abandon, call_timeout, .. } =
            self.settings;
        let limit = Some(Limit::Fixed(self.limit.max(1)));
        let rest = Settings { limit, on_abandon, call_timeout, ..Settings::default() };
        Self::new(&Settings { policy, max_wait, queue, order, ..rest }).expect("all were checked")
    }

    /// The same with other [`key_rules`](Settings::key_rules).
    ///
    /// # Errors
    ///
    /// If one of them has a limit or a rate of zero.
    pub fn with_key_rules(&self, key_rules: BTreeMap<Key, KeyRules>) -> Result<Self, SettingError> {
        let settings = Settings { key_rules, ..self.settings.clone() };
        Ok(Self { keys: Arc::new(KeyQuotas::new(&settings)?), settings, ..self.clone() })
    }

    /// The same with another limit, which may be zero. An adaptive limit stays adaptive below it.
    pub fn with_limit(&self, limit: usize) -> Self {
        let mut rules = self.clone();
        rules.limit = limit.min(MAX_LIMIT);
        rules.settings.limit = Some(match rules.adaptive_min {
            Some(min) => Limit::Adaptive { min: min.min(rules.limit), max: rules.limit },
            None => Limit::Fixed(rules.limit),
        });
        rules
    }
}

pub(super) fn nonzero<T: Default + PartialEq>(
    name: &'static str,
    value: Option<T>,
) -> Result<(), SettingError> {
    if value == Some(T::default()) {
        return Err(SettingError::new(name, "must be more than zero"));
    }
    Ok(())
}

fn limit(limit: Option<Limit>) -> Result<(Option<usize>, usize), SettingError> {
    let wrong = |problem: String| Err(SettingError::new("limit", problem));
    let (min, max) = match limit {
        None => {
            return wrong("is required: how many calls can the dependency take at once?".into());
        }
        Some(Limit::Fixed(limit)) => (None, limit),
        Some(Limit::Adaptive { min, max }) => (Some(min), max),
    };
    nonzero("limit", min.or(Some(max)))?;
    match min {
        Some(min) if min > max => {
            wrong(format!("has a minimum of {min}, above its maximum of {max}"))
        }
        _ if max > MAX_LIMIT => wrong(format!("must be at most {MAX_LIMIT}")),
        _ => Ok((min, max)),
    }
}

fn policy(settings: &Settings) -> Result<Policy, SettingError> {
    match (settings.policy.unwrap_or(PolicyKind::Timeout), settings.max_wait) {
        (PolicyKind::Timeout, Some(Duration::ZERO)) => Err(SettingError::new(
            "max_wait",
            "must be more than zero: to refuse at once use policy shed, to wait without end use block",
        )),
        (PolicyKind::Timeout, wait) => Ok(Policy::Timeout(wait.unwrap_or(DEFAULT_MAX_WAIT))),
        (kind, Some(_)) => Err(SettingError::new(
            "max_wait",
            format!("applies only to policy timeout, and the policy is {kind}"),
        )),
        (PolicyKind::Shed, None) => Ok(Policy::Shed),
        (PolicyKind::Block, None) => Ok(Policy::Block),
    }
}

pub(super) fn pace(
    (rate_name, rate): (&'static str, Option<Rate>),
    (burst_name, burst): (&'static str, Option<u64>),
) -> Result<Option<Pace>, SettingError> {
    nonzero(burst_name, burst)?;
    let Some(rate) = rate else {
        return match burst {
            Some(_) => Err(SettingError::new(burst_name, format!("needs `{rate_name}` to be set"))),
            None => Ok(None),
        };
    };
    nonzero(rate_name, Some(rate.count()))?;
    if rate.period().is_zero() {
        return Err(SettingError::new(rate_name, "must have a period of more than zero"));
    }
    let in_default = u128::from(rate.count()) * DEFAULT_BURST.as_nanos() / rate.period().as_nanos();
    let burst = burst.unwrap_or(u64::try_from(in_default).unwrap_or(u64::MAX).max(1));
    Ok(Some(Pace { rate, burst }))
}
