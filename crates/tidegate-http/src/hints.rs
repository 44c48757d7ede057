//! Reading from a response's headers when a dependency wants to be called again.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{
    HeaderMap,
    header::{DATE, RETRY_AFTER},
};
use sfv::{BareItem, Dictionary, List, ListEntry, Parser};
use tidegate_core::problem::RETRY_AFTER_MS;

use crate::header::{GRPC_PUSHBACK, scaled, seconds, text};

/// The headers that say when a quota's window ends, each with the one that says what is left of it.
const RESETS: [(&str, &str); 3] = [
    ("ratelimit-reset", "ratelimit-remaining"),
    ("x-ratelimit-reset", "x-ratelimit-remaining"),
    ("x-rate-limit-reset", "x-rate-limit-remaining"),
];

/// As a wait this is 31 years, and as a Unix time it is in 2001, so a larger number is a time.
const EARLIEST_UNIX_TIME: Duration = Duration::from_secs(1_000_000_000);

/// How long a response asks its caller to wait, from the first of these that can be read:
///
/// 1. `retry-after-ms` or `grpc-retry-pushback-ms`;
/// 2. `Retry-After`, as seconds or as a date;
/// 3. OpenAI's `x-ratelimit-reset-requests` and `x-ratelimit-reset-tokens`. These say when a quota
///    is full again, so the wait is only the part of that time in which it regains one call;
/// 4. the IETF's `RateLimit` field, as in `"daily";r=0;t=30`;
/// 5. `RateLimit-Reset`, `X-RateLimit-Reset` or `X-Rate-Limit-Reset`, as seconds, or as a Unix time
///    in seconds or milliseconds.
///
/// The last two do not count if they say that some of the quota is left. A date or time is measured
/// from the response's own `Date`, so that the two clocks need not agree, and one that has passed is
/// zero. Negative numbers are not hints. The result can be as long as [`Duration::MAX`]: cap it.
///
/// ```
/// use std::time::Duration;
///
/// let mut headers = http::HeaderMap::new();
/// headers.insert("retry-after", "1.5".parse()?);
/// assert_eq!(tidegate_http::retry_hint(&headers), Some(Duration::from_millis(1500)));
/// # Ok::<(), http::header::InvalidHeaderValue>(())
/// ```
pub fn retry_hint(headers: &HeaderMap) -> Option<Duration> {
    stated_wait(headers)
        .or_else(|| tidegate_llm::quota_wait(headers))
        .or_else(|| ratelimit_field(headers))
        .or_else(|| RESETS.into_iter().find_map(|(reset, left)| window_end(headers, reset, left)))
}

/// A wait that is stated outright, and not worked out from a quota.
pub(crate) fn stated_wait(headers: &HeaderMap) -> Option<Duration> {
    let millis = |name| scaled(text(headers, name)?, 1000.0);
    millis(RETRY_AFTER_MS).or_else(|| millis(GRPC_PUSHBACK)).or_else(|| {
        let value = text(headers, RETRY_AFTER)?;
        seconds(value).or_else(|| {
            let date = httpdate::parse_http_date(value).ok()?;
            Some(until(date.duration_since(UNIX_EPOCH).ok()?, headers))
        })
    })
}

/// Whether the headers ask for a wait or say that a quota is spent. GitHub refuses with 403, and
/// sends its reset time with every other 403 too.
pub(crate) fn says_slow_down(headers: &HeaderMap) -> bool {
    stated_wait(headers).is_some()
        || ratelimit_field(headers).is_some()
        || RESETS.into_iter().any(|(_, left)| text(headers, left) == Some("0"))
}

/// The time from when the response was made until `unix_time`.
fn until(unix_time: Duration, headers: &HeaderMap) -> Duration {
    let date = text(headers, DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    let now = date.unwrap_or_else(SystemTime::now).duration_since(UNIX_EPOCH);
    unix_time.saturating_sub(now.unwrap_or_default())
}

fn window_end(headers: &HeaderMap, reset: &str, left: &str) -> Option<Duration> {
    if text(headers, left).and_then(seconds).is_some_and(|left| !left.is_zero()) {
        return None;
    }
    Some(match seconds(text(headers, reset)?)? {
        millis if millis >= EARLIEST_UNIX_TIME * 1000 => until(millis / 1000, headers),
        time if time >= EARLIEST_UNIX_TIME => until(time, headers),
        wait => wait,
    })
}

/// The latest reset among the policies that are spent.
fn ratelimit_field(headers: &HeaderMap) -> Option<Duration> {
    let number = |item: &BareItem| u64::try_from(i64::from(item.as_integer()?)).ok();
    let if_spent = |left: Option<&BareItem>, reset: Option<&BareItem>| {
        (number(left?)? == 0).then(|| number(reset?))?
    };
    let policies = |line| {
        let list: List = Parser::new(line).parse().ok()?;
        let reset = |entry: &ListEntry| match entry {
            ListEntry::Item(policy) => if_spent(policy.params.get("r"), policy.params.get("t")),
            ListEntry::InnerList(_) => None,
        };
        list.iter().filter_map(reset).max()
    };
    // Draft 7's form, `limit=100, remaining=0, reset=5`, which express-rate-limit still offers.
    let members = |line| {
        let members: Dictionary = Parser::new(line).parse().ok()?;
        let member = |name: &str| match members.get(name)? {
            ListEntry::Item(item) => Some(&item.bare_item),
            ListEntry::InnerList(_) => None,
        };
        if_spent(member("remaining"), member("reset"))
    };
    let lines = headers.get_all("ratelimit").iter();
    lines.filter_map(|line| policies(line).or_else(|| members(line))).max().map(Duration::from_secs)
}
