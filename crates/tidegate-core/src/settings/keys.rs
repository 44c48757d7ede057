//! What each key may run and start.

use foldhash::HashMap;

use super::{
    Rate, SettingError, Settings,
    rules::{Pace, nonzero, pace},
};
use crate::key::Key;

/// One key's own limit and rates. What is `None` is as for every key: the gate's `key_limit`,
/// `key_rate` or `key_cost_rate`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyRules {
    /// The weight that the key may run at once.
    pub limit: Option<usize>,
    /// Its starts per period.
    pub rate: Option<Rate>,
    /// Its cost per period.
    pub cost_rate: Option<Rate>,
}

/// [`KeyRules`], checked and with their defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyQuota {
    pub limit: usize,
    pub rate: Option<Pace>,
    pub cost_rate: Option<Pace>,
}

impl Default for KeyQuota {
    fn default() -> Self {
        Self { limit: usize::MAX, rate: None, cost_rate: None }
    }
}

impl KeyQuota {
    fn new(settings: &Settings, own: KeyRules) -> Result<Self, SettingError> {
        let limit = own.limit.or(settings.key_limit);
        nonzero("key_limit", limit)?;
        Ok(Self {
            limit: limit.unwrap_or(usize::MAX),
            rate: pace(
                ("key_rate", own.rate.or(settings.key_rate)),
                ("key_burst", settings.key_burst),
            )?,
            cost_rate: pace(
                ("key_cost_rate", own.cost_rate.or(settings.key_cost_rate)),
                ("key_cost_burst", settings.key_cost_burst),
            )?,
        })
    }

    pub fn has_rates(&self) -> bool {
        self.rate.is_some() || self.cost_rate.is_some()
    }

    /// Whether it can ever hold a call back.
    pub fn binds(&self) -> bool {
        self.limit < usize::MAX || self.has_rates()
    }
}

/// Every key's quota.
#[derive(Debug, Default)]
pub(crate) struct KeyQuotas {
    others: KeyQuota,
    listed: HashMap<Key, KeyQuota>,
}

impl KeyQuotas {
    pub(super) fn new(settings: &Settings) -> Result<Self, SettingError> {
        let others = KeyQuota::new(settings, KeyRules::default())?;
        let listed =
            settings.key_rules.iter().map(|(key, own)| Ok((*key, KeyQuota::new(settings, *own)?)));
        Ok(Self { others, listed: listed.collect::<Result<_, _>>()? })
    }

    #[inline]
    pub fn of(&self, key: Key) -> &KeyQuota {
        // An empty map does not hash.
        self.listed.get(&key).unwrap_or(&self.others)
    }

    /// Whether any key has a rate.
    pub fn has_rates(&self) -> bool {
        self.listed.values().chain([&self.others]).any(KeyQuota::has_rates)
    }
}
