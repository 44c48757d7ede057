//! The headers in which OpenAI, Azure and Anthropic state their quotas.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, header::DATE};
use tidegate::{Measure, QuotaReading, Refill};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// The wait when a token quota refuses a call whose size we do not know. A quota for a minute
/// regains a sixtieth in this time, and a larger call is told its exact wait in the body.
const TOKEN_WAIT: Duration = SECOND;

/// The quotas as the headers name them, and what each counts.
const UNITS: [(&str, Measure); 5] = [
    ("requests", Measure::Calls),
    ("tokens", Measure::Cost),
    ("project-tokens", Measure::Cost),
    ("input-tokens", Measure::Input),
    ("output-tokens", Measure::Output),
];

/// The three headers of one quota.
#[derive(Clone, Copy, Default)]
struct Stated<'a> {
    limit: Option<u64>,
    remaining: Option<u64>,
    reset: Option<&'a str>,
    is_anthropic: bool,
}

/// By `UNITS`.
fn stated(headers: &HeaderMap) -> [Stated<'_>; 5] {
    let mut all = [Stated::default(); 5];
    for (name, value) in headers {
        let openai = name.as_str().strip_prefix("x-ratelimit-").and_then(|it| it.split_once('-'));
        let anthropic = || name.as_str().strip_prefix("anthropic-ratelimit-")?.rsplit_once('-');
        let Some((part, unit)) = openai.or_else(|| anthropic().map(|(unit, part)| (part, unit)))
        else {
            continue;
        };
        let (Some(index), Ok(text)) = (UNITS.iter().position(|it| it.0 == unit), value.to_str())
        else {
            continue;
        };
        let (quota, text) = (&mut all[index], text.trim());
        quota.is_anthropic = openai.is_none();
        match part {
            "limit" => quota.limit = text.parse().ok().filter(|limit| *limit > 0),
            "remaining" => quota.remaining = text.parse().ok(),
            "reset" => quota.reset = Some(text),
            _ => {}
        }
    }
    all
}

/// What an answer's headers say of its quotas, with at most one reading for each measure.
pub fn quota_readings(headers: &HeaderMap) -> Vec<QuotaReading> {
    let now = std::cell::LazyCell::new(|| {
        let date = headers.get(DATE).and_then(|date| date.to_str().ok());
        date.and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or_else(SystemTime::now)
    });
    let all = stated(headers);
    let [requests, tokens, project, input, output] =
        std::array::from_fn(|index| all[index].reading(UNITS[index].1, || *now));
    // Anthropic's `tokens` only repeats whichever of its other quotas is tightest.
    let tokens = tokens.filter(|_| input.is_none() && output.is_none());
    let tightest = tokens.into_iter().chain(project).min_by_key(|quota| quota.remaining);
    [requests, tightest, input, output].into_iter().flatten().collect()
}

/// The wait after a 429 that OpenAI's `x-ratelimit-*-requests` and `x-ratelimit-*-tokens` imply.
pub fn quota_wait(headers: &HeaderMap) -> Option<Duration> {
    let [requests, tokens, ..] = stated(headers);
    let if_spent = |quota: Stated<'_>, at_least| {
        quota.wait(at_least).filter(|_| quota.remaining.is_none_or(|left| left == 0))
    };
    // With some of both left, the call needed more tokens than remain.
    if_spent(requests, Duration::ZERO).max(if_spent(tokens, TOKEN_WAIT)).or(tokens.wait(TOKEN_WAIT))
}

impl Stated<'_> {
    /// The time until it is full, and whether it refills steadily. Azure writes a bare number, and
    /// refills its quota all at once.
    fn reset(self) -> Option<(Duration, bool)> {
        let text = self.reset?;
        match text.parse() {
            Ok(seconds) => Some((Duration::try_from_secs_f64(seconds).ok()?, false)),
            Err(_) => Some((tidegate::text::duration(text).ok()?, true)),
        }
    }

    /// The time until it has regained one unit, or `at_least`, but never past its being full.
    fn wait(self, at_least: Duration) -> Option<Duration> {
        let (reset, is_steady) = self.reset()?;
        let limit = self.limit.filter(|_| is_steady);
        let used = limit.map_or(1, |limit| limit.saturating_sub(self.remaining.unwrap_or(0)));
        Some((reset / used.clamp(1, u32::MAX.into()) as u32).max(at_least).min(reset))
    }

    fn reading(self, measure: Measure, now: impl Fn() -> SystemTime) -> Option<QuotaReading> {
        let (limit, remaining) = (self.limit?, self.remaining?);
        let (mut period, mut rounding) = (MINUTE, 0);
        let refill = if self.is_anthropic {
            rounding = if measure != Measure::Calls && remaining % 1000 == 0 { 500 } else { 0 };
            // Both that time and `Date` are in whole seconds.
            let full_at = self.reset.and_then(|text| humantime::parse_rfc3339(text).ok());
            let full_in = full_at.map(|at| at.duration_since(now()).unwrap_or_default());
            Refill::Steady(full_in.map(|time| time.saturating_sub(2 * SECOND)..=time + SECOND))
        } else {
            match self.reset() {
                Some((reset, true)) => {
                    period = period_of(limit.saturating_sub(remaining), limit, reset);
                    Refill::Steady(Some(reset..=reset))
                }
                // A longer time is not a wait, but a date of some kind.
                Some((reset, false)) if reset <= DAY => Refill::AtOnce(reset),
                _ => Refill::Steady(None),
            }
        };
        Some(QuotaReading { measure, limit, period, remaining, rounding, refill })
    }
}

/// No header says whether a limit is for a minute or a day, but the time to regain `used` does.
fn period_of(used: u64, limit: u64, reset: Duration) -> Duration {
    let whole = reset.as_secs_f64() * limit as f64 / used as f64;
    if used > 0 && reset > SECOND && whole > DAY.as_secs_f64() / 4.0 { DAY } else { MINUTE }
}
