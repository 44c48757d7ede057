//! The settings that the builder, the flags and the config file share, and their validation.

mod keys;
mod rules;
#[cfg(feature = "serde")]
pub mod text;
mod values;

use std::{collections::BTreeMap, fmt, time::Duration};

pub(crate) use keys::KeyQuotas;
pub use keys::KeyRules;
pub(crate) use rules::Pace;
pub use rules::{DEFAULT_CALL_TIMEOUT, MAX_LIMIT, Rules};
pub use values::{Abandon, Limit, Order, Policy, PolicyKind, Rate};

use crate::key::Key;

/// A gate's settings as data. What is `None` takes its default; only `limit` is required,
/// unless there is a rate.
///
/// Each field is described at the `tidegate::Builder` method of the same name. With the
/// `serde` feature it reads from a config file, with durations, sizes and rates as people type them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
#[non_exhaustive]
pub struct Settings {
    /// The weight that may run at once.
    pub limit: Option<Limit>,
    /// What happens to a call that cannot start at once.
    pub policy: Option<PolicyKind>,
    /// The longest wait under the `timeout` policy.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::optional_duration"))]
    pub max_wait: Option<Duration>,
    /// The most waiters.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::optional_count"))]
    pub queue: Option<usize>,
    /// The most bytes that waiting and running calls may hold.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::optional_size"))]
    pub max_bytes: Option<u64>,
    /// Which waiter goes next.
    pub order: Option<Order>,
    /// Starts per period.
    pub rate: Option<Rate>,
    /// The starts that may come at once after a lull.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::optional_count"))]
    pub burst: Option<u64>,
    /// Cost per period.
    pub cost_rate: Option<Rate>,
    /// The cost that may start at once after a lull.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::optional_count"))]
    pub cost_burst: Option<u64>,
    /// The weight that one key may run at once.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::optional_count"))]
    pub key_limit: Option<usize>,
    /// One key's starts per period.
    pub key_rate: Option<Rate>,
    /// The starts that one key may make at once after a lull.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::optional_count"))]
    pub key_burst: Option<u64>,
    /// One key's cost per period.
    pub key_cost_rate: Option<Rate>,
    /// The cost that one key may start at once after a lull.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::optional_count"))]
    pub key_cost_burst: Option<u64>,
    /// The keys that have a limit or rates of their own.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub key_rules: BTreeMap<Key, KeyRules>,
    /// Whether calls stop while the dependency is down.
    pub breaker: Option<bool>,
    /// What happens to a running call whose caller left.
    pub on_abandon: Option<Abandon>,
    /// How long a call may run on after its caller left.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "text::optional_duration"))]
    pub call_timeout: Option<Duration>,
    /// How long one poll of a gated task may take before it counts as a stall.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub watch_stalls: Option<Duration>,
}

impl Settings {
    /// Whether any key has a limit or a rate.
    pub fn restricts_keys(&self) -> bool {
        self.key_limit.is_some()
            || self.key_rate.or(self.key_cost_rate).is_some()
            || !self.key_rules.is_empty()
    }

    /// Checks the settings without building a gate.
    pub fn validate(&self) -> Result<(), SettingError> {
        Rules::new(self).map(drop)
    }
}

/// A setting that is missing, out of range or at odds with another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingError {
    setting: &'static str,
    problem: String,
}

impl SettingError {
    /// An error of `setting`, with a `problem` that is worded to follow its name.
    pub fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }

    /// The setting's name, as in [`Settings`].
    pub fn setting(&self) -> &'static str {
        self.setting
    }

    /// What is wrong with it, worded to follow its name.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}

impl fmt::Display for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.setting, self.problem)
    }
}

impl std::error::Error for SettingError {}
