//! Reading one value of the file with the parser that reads its flag.

use std::{fmt::Display, net::SocketAddr, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

use super::mistake::Problem;

/// Longer than any timeout that is meant to fire, and far from where clocks overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) fn with<'de, D: Deserializer<'de>, T, E: Display>(
    input: D,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, D::Error> {
    let text = match Value::deserialize(input)? {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        _ => return Err(D::Error::invalid_type(serde::de::Unexpected::Seq, &"a single value")),
    };
    parse(text.trim()).map(Some).map_err(D::Error::custom)
}

pub(super) fn parsed<'de, D, T>(input: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    with(input, T::from_str)
}

pub(super) fn whole<'de, D: Deserializer<'de>>(input: D) -> Result<Option<i32>, D::Error> {
    with(input, |text| text.parse().map_err(|_| "write a whole number, as in 1 or -1"))
}

pub(super) fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    with(input, crate::flags::address)
}

/// A size, with or without `/s` after it.
pub(super) fn size_a_second(text: &str) -> Result<u64, String> {
    let size = text.trim().strip_suffix("/s").unwrap_or(text);
    tidegate::text::size(size).map_err(|_| "write bytes a second, as in 256 or 1KiB/s".into())
}

pub(super) fn optional_size_a_second<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<u64>, D::Error> {
    with(input, size_a_second)
}

/// A timeout that was given, or its default.
pub(super) fn timeout(
    key: &'static str,
    given: Option<Duration>,
    default: Duration,
) -> Result<Duration, Problem> {
    match given.unwrap_or(default) {
        Duration::ZERO => Err(Problem::new(key, "must be more than zero")),
        timeout => Ok(timeout.min(LONGEST)),
    }
}
