use std::time::{Duration, SystemTime};

use tidegate_http::retry_hint;

use crate::dependency::{headers, ms};

const NOON: &str = "Sun, 03 Jan 2027 12:00:00 GMT";

fn hint(pairs: &[(&str, &str)]) -> Option<Duration> {
    retry_hint(&headers(pairs))
}

#[test]
fn each_hint_is_read_in_its_own_unit() {
    for (name, value, millis) in [
        ("retry-after", "2", 2000),
        ("retry-after", "1.5", 1500),
        ("retry-after", " 0.001 ", 1),
        ("retry-after-ms", "250", 250),
        ("grpc-retry-pushback-ms", "40", 40),
        ("x-ratelimit-reset-requests", "500ms", 500),
        ("x-ratelimit-reset-requests", "6m0s", 360_000),
        ("x-ratelimit-reset-tokens", "2m59.56s", 179_560),
        ("x-ratelimit-reset-tokens", "7", 7000),
        ("ratelimit-reset", "3", 3000),
        ("x-ratelimit-reset", "3", 3000),
        ("x-rate-limit-reset", "0.5", 500),
        ("ratelimit", r#""default";r=0;t=30"#, 30_000),
        ("ratelimit", r#""a,b;t=1";r=0;t=2;pk=:cHsdsRa894==:, day;r=9;t=900, c;r=0;t=7"#, 7000),
        ("ratelimit", "limit=100, remaining=0, reset=5", 5000),
    ] {
        assert_eq!(hint(&[(name, value)]), Some(ms(millis)), "{name}: {value}");
    }
    assert_eq!(hint(&[("retry-after-ms", "0.5")]), Some(Duration::from_micros(500)));
}

#[test]
fn a_date_is_measured_on_the_senders_clock() {
    let ahead = ("retry-after", "Sun, 03 Jan 2027 12:00:30 GMT");
    assert_eq!(hint(&[("date", NOON), ahead]), Some(ms(30_000)));
    let past = ("retry-after", "Sun, 03 Jan 2027 11:59:00 GMT");
    assert_eq!(hint(&[("date", NOON), past]), Some(Duration::ZERO));
}

#[test]
fn a_date_without_the_senders_clock_is_never_cut_short() {
    let date = httpdate::fmt_http_date(SystemTime::now() + ms(600_000));
    let wait = hint(&[("retry-after", &date)]).unwrap();
    assert!(SystemTime::now() + wait >= httpdate::parse_http_date(&date).unwrap());
    assert!(wait <= ms(600_000));
}

#[test]
fn the_finest_readable_hint_wins() {
    assert_eq!(hint(&[("retry-after", "1"), ("retry-after-ms", "250")]), Some(ms(250)));
    assert_eq!(hint(&[("retry-after", "1"), ("retry-after-ms", "soon")]), Some(ms(1000)));
    assert_eq!(hint(&[("retry-after", "1"), ("x-ratelimit-reset-tokens", "9s")]), Some(ms(1000)));
}

#[test]
fn of_two_quotas_the_spent_one_counts() {
    let remaining = |requests, tokens| {
        hint(&[
            ("x-ratelimit-reset-requests", "6m0s"),
            ("x-ratelimit-reset-tokens", "2s"),
            ("x-ratelimit-remaining-requests", requests),
            ("x-ratelimit-remaining-tokens", tokens),
        ])
    };
    assert_eq!(remaining("0", "900"), Some(ms(360_000)));
    assert_eq!(remaining("0", "0"), Some(ms(360_000)));
    assert_eq!(remaining("12", "0"), Some(ms(2000)));
    assert_eq!(remaining("12", "900"), Some(ms(2000)));
}

#[test]
fn what_is_not_a_wait_is_no_hint() {
    for name in ["retry-after", "retry-after-ms", "x-ratelimit-reset-requests"] {
        for value in [
            "",
            "-1",
            "-0.5s",
            "NaN",
            "inf",
            "soon",
            "1,5",
            "0x10",
            "２",
            "18446744073709551615s 1000ms",
        ] {
            assert_eq!(hint(&[(name, value)]), None, "{name}: {value}");
        }
    }
}

#[test]
fn an_enormous_hint_saturates() {
    for value in ["1e400", &"9".repeat(400)] {
        assert_eq!(hint(&[("retry-after", value)]), Some(Duration::MAX));
    }
}

#[test]
fn a_unix_time_is_measured_on_the_senders_clock() {
    for name in ["ratelimit-reset", "x-ratelimit-reset", "x-rate-limit-reset"] {
        for (time, millis) in [("1798977607", 7000), ("1798977607500", 7500), ("1798977000", 0)] {
            assert_eq!(hint(&[("date", NOON), (name, time)]), Some(ms(millis)), "{name}: {time}");
        }
    }
}

#[test]
fn the_reset_of_a_quota_that_is_not_spent_is_no_hint() {
    assert_eq!(hint(&[("x-ratelimit-reset", "3000"), ("x-ratelimit-remaining", "41")]), None);
    for field in ["a;r=5;t=30", "a;r=0", "a;r=0;t=-1", "remaining=3, reset=5", "\"a;r=0;t=1"] {
        assert_eq!(hint(&[("ratelimit", field)]), None, "{field}");
    }
}

#[test]
fn a_quota_that_refills_steadily_is_waited_on_only_until_a_call_fits() {
    for (unit, limit, remaining, reset, millis) in [
        ("requests", "500", "0", "1m0s", 120),
        ("requests", "3", "0", "1m0s", 20_000),
        ("tokens", "30000", "200", "59.6s", 1000),
        ("tokens", "30000", "29900", "200ms", 200),
        // Azure's, which refills all at once.
        ("requests", "500", "0", "10", 10_000),
    ] {
        let name = |part| format!("x-ratelimit-{part}-{unit}");
        let names = [name("limit"), name("remaining"), name("reset")];
        let pairs = [(&*names[0], limit), (&names[1], remaining), (&names[2], reset)];
        assert_eq!(hint(&pairs), Some(ms(millis)), "{pairs:?}");
    }
}
