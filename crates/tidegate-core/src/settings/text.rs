//! Settings as people type them, for flags and config files alike.
//!
//! [`Limit`], [`Rate`], [`PolicyKind`], [`Order`] and [`Abandon`] implement [`FromStr`] and
//! `Deserialize`. Durations, sizes and counts have the functions here.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, de};

use super::{Abandon, Limit, Order, PolicyKind, Rate};

/// Text that is not the kind of value that was wanted. The message shows a form that is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError(String);

impl ParseError {
    fn new(text: &str, wanted: impl fmt::Display) -> Self {
        Self(format!("{text:?} is not {wanted}"))
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ParseError {}

/// In lower case, and with plain spaces for those that come with text pasted from a page.
fn tidy(text: &str) -> String {
    text.trim().to_lowercase().replace(char::is_whitespace, " ")
}

/// Reads a whole number such as `8` or `10_000`.
pub fn count<T: TryFrom<u64>>(text: &str) -> Result<T, ParseError> {
    let number = text.trim().replace('_', "").parse::<u64>().ok();
    let count = number.and_then(|number| number.try_into().ok());
    count.ok_or_else(|| ParseError::new(text, "a count: write a whole number, as in 8 or 1000"))
}

/// Reads a duration such as `500ms`, `1.5s`, `2 min` or `1h30m`. A unit is required.
pub fn duration(text: &str) -> Result<Duration, ParseError> {
    // In lower case, `5M` is five minutes and not five months.
    let tidied = tidy(text);
    // A term at a time: given them all, humantime reads `1 30s` as 130 s, and panics at some sums.
    let same_term = |a: &u8, b: &u8| !b.is_ascii_digit() || a.is_ascii_digit() || *a == b'.';
    let terms = (tidied.as_bytes().chunk_by(same_term))
        .map(|term| humantime::parse_duration(std::str::from_utf8(term).ok()?).ok());
    terms.reduce(|sum, term| sum?.checked_add(term?)).flatten().ok_or_else(|| {
        ParseError::new(text, "a duration: write a number and a unit, as in 500ms, 30s or 2min")
    })
}

/// Reads a size in bytes such as `4096`, `64 KiB` or `1.5GB`.
pub fn size(text: &str) -> Result<u64, ParseError> {
    let size = tidy(text).replace('_', "").parse::<bytesize::ByteSize>();
    size.map(|size| size.0)
        .map_err(|_| ParseError::new(text, "a size: write it as in 4096, 64KiB or 256MB"))
}

/// Reads `8`, `auto`, or `auto:2-64` for an adaptive limit with bounds.
impl FromStr for Limit {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let number = |digits: &str| count(digits).ok();
        let limit = match tidy(text).strip_prefix("auto") {
            None => number(text).map(Self::Fixed),
            Some("") => Some(Self::AUTO),
            Some(bounds) => (bounds.trim_start().strip_prefix(':'))
                .and_then(|bounds| {
                    bounds.split_once(['-', '–']).or_else(|| bounds.split_once(".."))
                })
                .and_then(|(min, max)| {
                    Some(Self::Adaptive { min: number(min)?, max: number(max)? })
                }),
        };
        limit.ok_or_else(|| {
            ParseError::new(text, "a limit: write a whole number, auto, or bounds as in auto:2-64")
        })
    }
}

/// Reads `50/s`, `60 per minute`, `100/10s`, `0.5/s`, `90k tokens/min` or `60rpm`.
impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let wanted = match text.contains([',', '.']) {
            true => "a rate: write it with no thousands separator, as in 1500/min or 0.5/s",
            false => "a rate: write a count and a period, as in 50/s, 90k/min or 100/10s",
        };
        rate(&tidy(text)).ok_or_else(|| ParseError::new(text, wanted))
    }
}

fn rate(text: &str) -> Option<Rate> {
    let abbreviated = [("rps", "s"), ("qps", "s"), ("rpm", "min"), ("tpm", "min")]
        .into_iter()
        .find_map(|(word, period)| Some((text.strip_suffix(word)?, period)));
    let (count, period) =
        text.split_once('/').or_else(|| text.split_once(" per ")).or(abbreviated)?;
    let nouns = ["requests", "request", "reqs", "req", "r", "calls", "call", "tokens"];
    let count = nouns.iter().find_map(|noun| count.trim().strip_suffix(noun)).unwrap_or(count);
    let (count, period) = (count.trim().replace('_', ""), period.trim());
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    let period = duration(&format!("{one}{period}")).ok()?;

    let (digits, zeros) = [('k', 3), ('m', 6)]
        .into_iter()
        .find_map(|(suffix, zeros)| Some((count.strip_suffix(suffix)?, zeros)))
        .unwrap_or((&count, 0u32));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    // In much of the world 1.500 is fifteen hundred.
    if zeros == 0 && fraction.len() == 3 && !whole.trim_start_matches('0').is_empty() {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let count: u64 = format!("{whole}{fraction}").parse().ok()?;
    // What is left of a fraction stretches the period, so that 0.5/s is exactly 5/10s.
    let places = u32::try_from(fraction.len()).ok()?;
    Some(Rate::new(
        count.checked_mul(10u64.pow(zeros.saturating_sub(places)))?,
        period.checked_mul(10u32.checked_pow(places.saturating_sub(zeros))?)?,
    ))
}

macro_rules! from_word {
    ($($name:ident),+) => {$(
        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                let found = Self::ALL.iter().find(|choice| choice.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| {
                    let words: Vec<_> = Self::ALL.iter().map(|choice| choice.as_str()).collect();
                    ParseError::new(text, format_args!("one of: {}", words.join(", ")))
                })
            }
        }
    )+};
}
from_word!(PolicyKind, Order, Abandon);

/// Hands a string or a number to the parser that reads the flag, so that both fail alike.
struct Parsed<T>(fn(&str) -> Result<T, ParseError>);

impl<T> de::Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a number")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! deserialize_from_text {
    ($($name:ident),+) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                input.deserialize_any(Parsed(Self::from_str))
            }
        }
    )+};
}
deserialize_from_text!(Limit, Rate, PolicyKind, Order, Abandon);

/// [`duration`] for serde's `deserialize_with`, on an optional field.
pub fn optional_duration<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Duration>, D::Error> {
    input.deserialize_any(Parsed(duration)).map(Some)
}

/// [`size`] for serde's `deserialize_with`, on an optional field.
pub fn optional_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    input.deserialize_any(Parsed(size)).map(Some)
}

/// [`count`] for serde's `deserialize_with`, on an optional field.
pub fn optional_count<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    input.deserialize_any(Parsed(count)).map(Some)
}

#[cfg(test)]
mod tests;
