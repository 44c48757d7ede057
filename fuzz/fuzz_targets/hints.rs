//! Retry hints: each line is the value of the next header.
#![no_main]

use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use tidegate_http::retry_hint;

const NAMES: [&str; 9] = [
    "retry-after",
    "date",
    "retry-after-ms",
    "grpc-retry-pushback-ms",
    "x-ratelimit-reset-requests",
    "x-ratelimit-remaining-requests",
    "x-ratelimit-reset-tokens",
    "x-ratelimit-remaining-tokens",
    "ratelimit-reset",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut all = HeaderMap::new();
    for (name, line) in NAMES.into_iter().zip(input.split(|byte| *byte == b'\n')) {
        let Ok(value) = HeaderValue::from_bytes(line) else { continue };
        all.insert(name, value.clone());
        let mut alone = HeaderMap::new();
        alone.insert(name, value);
        let hint = retry_hint(&alone);

        assert!(hint.is_none() || !line.starts_with(b"-"), "a negative hint was read");
        let digits = str::from_utf8(line).ok().filter(|text| !text.starts_with('+'));
        if let (Some(hint), Some(Ok(count))) = (hint, digits.map(str::parse::<u32>)) {
            let unit = Duration::from_millis(if name.ends_with("-ms") { 1 } else { 1000 });
            assert!(hint >= unit * count, "{hint:?} is rounded down");
            assert!(hint <= unit * count + Duration::from_micros(1), "{hint:?} is too long");
        }
    }
    retry_hint(&all);
});
