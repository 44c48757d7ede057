use std::time::Duration;

use tidegate::{Measure, Refill};
use tidegate_llm::quota_readings;

use crate::headers;

#[test]
fn openais_quotas_are_for_a_minute_unless_their_reset_shows_a_day() {
    let readings = quota_readings(&headers(&[
        ("x-ratelimit-limit-requests", "10000"),
        ("x-ratelimit-remaining-requests", "9999"),
        ("x-ratelimit-reset-requests", "8.64s"),
        ("x-ratelimit-limit-tokens", "200000"),
        ("x-ratelimit-remaining-tokens", "150000"),
        ("x-ratelimit-reset-tokens", "15s"),
        ("x-ratelimit-limit-project-tokens", "60000"),
        ("x-ratelimit-remaining-project-tokens", "10000"),
        ("x-ratelimit-reset-project-tokens", "50s"),
    ]));
    let read: Vec<_> =
        readings.iter().map(|it| (it.measure, it.limit, it.period.as_secs())).collect();
    assert_eq!(read, [(Measure::Calls, 10_000, 86_400), (Measure::Cost, 60_000, 60)]);
}

#[test]
fn anthropics_are_rounded_and_timed_by_its_own_clock() {
    let readings = quota_readings(&headers(&[
        ("date", "Tue, 01 Jan 2030 00:00:00 GMT"),
        ("anthropic-ratelimit-tokens-limit", "38000"),
        ("anthropic-ratelimit-tokens-remaining", "1000"),
        ("anthropic-ratelimit-output-tokens-limit", "8000"),
        ("anthropic-ratelimit-output-tokens-remaining", "4000"),
        ("anthropic-ratelimit-output-tokens-reset", "2030-01-01T00:00:30Z"),
    ]));
    let [output] = &readings[..] else { panic!("{readings:?}") };
    assert_eq!((output.measure, output.remaining, output.rounding), (Measure::Output, 4000, 500));
    assert_eq!(
        output.refill,
        Refill::Steady(Some(Duration::from_secs(28)..=Duration::from_secs(31)))
    );
}

#[test]
fn azures_come_back_at_once_and_nonsense_is_no_quota() {
    let read = |limit, remaining, reset| {
        let readings = quota_readings(&headers(&[
            ("x-ratelimit-limit-tokens", limit),
            ("x-ratelimit-remaining-tokens", remaining),
            ("x-ratelimit-reset-tokens", reset),
        ]));
        readings.first().map(|reading| reading.refill.clone())
    };
    assert_eq!(read("1000", "10", "42"), Some(Refill::AtOnce(Duration::from_secs(42))));
    assert_eq!(read("1000", "10", "1893456000"), Some(Refill::Steady(None)));
    assert_eq!(read("1000", "10", "NaN"), Some(Refill::Steady(None)));
    assert_eq!((read("-1", "-1", "0"), read("0", "0", "0s")), (None, None));
}
