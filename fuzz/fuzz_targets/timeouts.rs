//! Timeout headers: what is passed on can be read again, and is never longer.
#![no_main]

use std::time::Instant;

use http::{HeaderMap, HeaderValue};
use tidegate_http::Deadline;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for name in ["tidegate-timeout", "grpc-timeout", "x-stainless-read-timeout"] {
        let mut headers = HeaderMap::new();
        for value in input.split(|byte| *byte == b'\n').flat_map(HeaderValue::from_bytes).take(4) {
            headers.append(name, value);
        }
        let Ok(Some(stated)) = Deadline::of(&headers) else { continue };
        let _ = stated.bound(tidegate::Gate::new(1).request()).try_acquire();

        let passed_at = Instant::now();
        stated.pass_on(&mut headers);
        let passed_on = Deadline::of(&headers).unwrap().unwrap();
        let latest = stated.answer_by().max(passed_at.into()) + passed_at.elapsed();
        assert!(passed_on.answer_by() <= latest, "{headers:?} promises more time than was stated");
    }
});
