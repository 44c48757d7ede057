//! The names of the headers that several modules use, and reading a header as text or as a time.

use std::time::Duration;

use http::{HeaderMap, HeaderName, header::AsHeaderName};

pub(crate) const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
pub(crate) const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

/// The first value of a header, without surrounding space.
pub(crate) fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// A decimal number of seconds.
pub(crate) fn seconds(text: &str) -> Option<Duration> {
    scaled(text, 1.0)
}

/// A decimal number of some unit, of which `per_second` make a second.
pub(crate) fn scaled(text: &str, per_second: f64) -> Option<Duration> {
    // The first character rules out signs, `inf` and `NaN`, which Rust would read.
    let number: f64 =
        text.starts_with(|c: char| c.is_ascii_digit()).then(|| text.parse().ok())??;
    Some(Duration::try_from_secs_f64(number / per_second).unwrap_or(Duration::MAX))
}
