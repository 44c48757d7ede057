//! The page's query string, read field by field over the defaults that the page itself shows.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Serialize};
use tidegate::text;

use super::words;

/// What is wrong, and the form's field that it is wrong in.
#[derive(Debug, Serialize)]
pub struct Mistake {
    pub field: Option<String>,
    pub message: String,
}

impl Mistake {
    pub fn new(field: &str, message: impl Display) -> Self {
        Self { field: Some(field.into()), message: message.to_string() }
    }
}

type Fields = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Defaults {
    scenario: Fields,
    setup: Fields,
}

/// The prefixes of the fields of the setups that can stand side by side.
pub const SETUPS: [&str; 3] = ["a", "b", "c"];

pub struct Query(Fields);

impl Query {
    pub fn new(query: &str) -> Result<Self, Mistake> {
        let Defaults { scenario: mut fields, setup } =
            serde_json::from_str(include_str!("pages/lab/presets.json")).expect("valid JSON");
        for id in SETUPS {
            fields
                .extend(setup.iter().map(|(name, value)| (format!("{id}.{name}"), value.clone())));
        }
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let message = || format!("{name:?} is not a field of the lab");
            let field = fields.get_mut(&*name);
            *field.ok_or_else(|| Mistake { field: None, message: message() })? =
                value.trim().into();
        }
        Ok(Self(fields))
    }

    pub fn required<T, E: Display>(
        &self,
        field: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Mistake> {
        self.optional(field, parse)?.ok_or_else(|| Mistake::new(field, "this needs a value"))
    }

    /// `None` if the field is empty.
    pub fn optional<T, E: Display>(
        &self,
        field: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Mistake> {
        let value = self.0.get(field).filter(|value| !value.is_empty());
        value.map(|value| parse(value).map_err(|error| Mistake::new(field, error))).transpose()
    }

    pub fn choice<T: Copy>(&self, field: &str, choices: &[(&str, T)]) -> Result<T, Mistake> {
        self.required(field, |text| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            found.map(|(_, choice)| *choice).ok_or_else(|| {
                let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
                format!("{text:?} is not one of: {}", words.join(", "))
            })
        })
    }

    pub fn switch(&self, field: &str) -> Result<bool, Mistake> {
        self.choice(field, &[("on", true), ("off", false)])
    }
}

/// A parser of whole numbers from 1 to `most`.
pub fn count(most: usize) -> impl Fn(&str) -> Result<usize, String> {
    move |text| {
        // As the page writes them: 100,000.
        let grouped = text.replace(',', "").parse().ok().filter(|n| words::number(*n) == text);
        match grouped.map_or_else(|| text::count(text), Ok).map_err(|error| error.to_string())? {
            count if (1..=most).contains(&count) => Ok(count),
            _ => Err(format!("this must be from 1 to {}", words::number(most))),
        }
    }
}

/// A parser of durations in this range.
pub fn duration(range: RangeInclusive<Duration>) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| match text::duration(text).map_err(|error| error.to_string())? {
        duration if range.contains(&duration) => Ok(duration),
        _ => Err(format!(
            "this must be from {} to {}",
            words::time(*range.start()),
            words::time(*range.end())
        )),
    }
}
