//! Reading when a dependency wants to be called again.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap,
    header::{AsHeaderName, DATE, RETRY_AFTER},
};

use crate::wire::{GRPC_PUSHBACK, RETRY_AFTER_MS};

/// How long a response asks its caller to wait, from the first of these that can be read:
///
/// 1. `retry-after-ms` or `grpc-retry-pushback-ms`;
/// 2. `Retry-After`, as seconds or as a date. A date is measured from the response's own `Date`,
///    so that the two clocks need not agree, and one that has passed is zero;
/// 3. `x-ratelimit-reset-requests` and `x-ratelimit-reset-tokens`, such as `6m0s`: that of the
///    quota which has run out;
/// 4. `ratelimit-reset`, in seconds.
///
/// Negative numbers are not hints. The result can be as long as [`Duration::MAX`]: cap it.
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
    let millis = |name| scaled(text(headers, name)?, 1000.0);
    (millis(RETRY_AFTER_MS).or_else(|| millis(GRPC_PUSHBACK)))
        .or_else(|| retry_after(headers))
        .or_else(|| quota_reset(headers))
        .or_else(|| seconds(text(headers, "ratelimit-reset")?))
}

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// A decimal number of seconds.
pub(crate) fn seconds(text: &str) -> Option<Duration> {
    scaled(text, 1.0)
}

fn scaled(text: &str, per_second: f64) -> Option<Duration> {
    // The first character rules out signs, `inf` and `NaN`, which Rust would read.
    let number: f64 =
        text.starts_with(|c: char| c.is_ascii_digit()).then(|| text.parse().ok())??;
    Some(Duration::try_from_secs_f64(number / per_second).unwrap_or(Duration::MAX))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let date = |name| httpdate::parse_http_date(text(headers, name)?).ok();
    seconds(text(headers, RETRY_AFTER)?).or_else(|| {
        let now = date(DATE).unwrap_or_else(SystemTime::now);
        Some(date(RETRY_AFTER)?.duration_since(now).unwrap_or_default())
    })
}

fn quota_reset(headers: &HeaderMap) -> Option<Duration> {
    let reset = |name| {
        let text = text(headers, name)?;
        seconds(text).or_else(|| tidegate::text::duration(text).ok())
    };
    let requests = reset("x-ratelimit-reset-requests");
    let tokens = reset("x-ratelimit-reset-tokens");
    let is_spent = |name| text(headers, name).is_none_or(|remaining| remaining == "0");
    let spent = Option::max(
        requests.filter(|_| is_spent("x-ratelimit-remaining-requests")),
        tokens.filter(|_| is_spent("x-ratelimit-remaining-tokens")),
    );
    // With some of both left, the call needed more tokens than remain.
    spent.or(tokens)
}
