//! The `[keys.NAME]` tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::Error};
use tidegate::{Key, KeyRules, Limit, Rate, Settings, text};
use tidegate_proxy::{KnownBy, Tenant, Tenants};
use toml::{Spanned, Value, de::DeValue};

use super::{
    kind::Kind,
    mistake::{Flaw, Problem},
    section::Section,
    value,
};

/// The callers that the file names.
#[derive(Default)]
pub(super) struct Listing {
    pub tenants: Tenants,
    /// Of those that have a limit or rates of their own.
    pub rules: BTreeMap<Key, KeyRules>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct TenantKeys {
    #[serde(deserialize_with = "one_or_more")]
    value: Option<Vec<String>>,
    #[serde(deserialize_with = "one_or_more")]
    credential: Option<Vec<String>>,
    #[serde(deserialize_with = "share")]
    share: Option<f64>,
    #[serde(deserialize_with = "value::whole")]
    priority: Option<i32>,
    #[serde(deserialize_with = "text::optional_count")]
    limit: Option<usize>,
    rate: Option<Rate>,
    cost_rate: Option<Rate>,
}

fn one_or_more<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<String>>, D::Error> {
    let text = |value| match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Integer(number) => Some(number.to_string()),
        _ => None,
    };
    let all: Option<Vec<_>> = match Value::deserialize(input)? {
        Value::Array(values) => values.into_iter().map(text).collect(),
        value => text(value).map(|text| vec![text]),
    };
    let is_sound = |text: &String| !text.is_empty() && !text.contains(char::is_control);
    let all = all.filter(|all| !all.is_empty() && all.iter().all(is_sound));
    all.map(Some)
        .ok_or_else(|| D::Error::custom("write one line of text in quotes, or a list of such"))
}

fn share<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    value::with(input, |text| {
        let share = text.parse().ok().filter(|share| (0.001..=1000.0).contains(share));
        share.ok_or(
            "write a weight from 0.001 to 1000: a key with 2 gets twice what one with 1 gets",
        )
    })
}

pub(super) fn read(keys: &Spanned<DeValue<'_>>) -> Result<Listing, Flaw> {
    let mut listing = Listing::default();
    for (name, value) in Section::new(keys, Kind::Key.form())?.entries() {
        if name.get_ref().is_empty() || name.get_ref().contains(char::is_control) {
            return Err(Flaw::new(name.span(), "a key's name must be one line of text"));
        }
        let section = Kind::Key.open(value)?;
        listing.add(name.get_ref(), section.read()?).map_err(|problem| section.locate(problem))?;
    }
    Ok(listing)
}

impl Listing {
    fn add(&mut self, name: &str, keys: TenantKeys) -> Result<(), Problem> {
        let TenantKeys { value, credential, share, priority, limit, rate, cost_rate } = keys;
        let (setting, known_by) = match (value, credential) {
            (Some(_), Some(_)) => {
                return Err(Problem::new(
                    "value",
                    "would let anyone pass for a key that has a `credential`",
                ));
            }
            (None, Some(all)) if all.iter().any(|it| it.eq_ignore_ascii_case("bearer")) => {
                return Err(Problem::new("credential", "has nothing after Bearer"));
            }
            (None, Some(all)) => ("credential", KnownBy::Credentials(all)),
            (values, None) => {
                ("value", KnownBy::Values(values.unwrap_or_else(|| vec![name.into()])))
            }
        };
        // They are a gate's settings of the same names, and are checked as those are.
        let mut like_a_gate = Settings::default();
        like_a_gate.limit = Some(Limit::Fixed(limit.unwrap_or(1)));
        (like_a_gate.rate, like_a_gate.cost_rate) = (rate, cost_rate);
        like_a_gate.validate()?;

        let (name, share, tally) = (name.into(), share.unwrap_or(1.0), Default::default());
        let tenant = Tenant { name, known_by, share, priority, tally };
        let rules =
            Some(KeyRules { limit, rate, cost_rate }).filter(|it| *it != KeyRules::default());
        self.rules.extend(rules.map(|rules| (tenant.key(), rules)));
        self.tenants
            .add(tenant)
            .map_err(|other| Problem::new(setting, format!("is also that of key {other:?}")))
    }
}
