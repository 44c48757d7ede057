use proptest::prelude::*;

use super::*;

fn assert_reads<T: PartialEq + fmt::Debug>(
    parse: fn(&str) -> Result<T, ParseError>,
    value: T,
    spellings: &[&str],
) {
    for text in spellings {
        assert_eq!(parse(text).as_ref(), Ok(&value), "{text:?}");
    }
}

fn assert_refuses<T: fmt::Debug>(parse: fn(&str) -> Result<T, ParseError>, texts: &[&str]) {
    for text in texts {
        let message = parse(text).expect_err(text).to_string();
        assert!(message.starts_with(&format!("{text:?} is not ")), "{message}");
    }
}

#[test]
fn durations_are_read_as_typed() {
    let spellings =
        ["90s", " 90 s\r", "90\u{a0}sec", "90 Seconds", "1.5min", "1m30s", "1M 30S", "90000ms"];
    assert_reads(duration, Duration::from_secs(90), &spellings);
    assert_reads(duration, Duration::ZERO, &["0", "0s"]);
    assert_refuses(
        duration,
        &["", "30", "-1s", "1,5s", "1 30s", "1:30", "s", "99999999999999999999h"],
    );
}

#[test]
fn a_sum_past_the_longest_duration_is_refused() {
    assert_reads(duration, Duration::MAX, &["18446744073709551615s 999999999ns"]);
    assert_refuses(duration, &["18446744073709551615s 1000ms", "18446744073709551615.5s 0.5s"]);
}

#[test]
fn sizes_tell_powers_of_two_from_powers_of_ten() {
    assert_reads(size, 65_536, &["65536", "65_536", "64KiB", "64 kib", "64Ki", "64\u{a0}KiB"]);
    assert_reads(size, 1_500_000, &["1.5MB", "1.5 mb", "1500k"]);
    assert_refuses(size, &["", "-1", "1,5MB", "65,536", "64 pages"]);
}

#[test]
fn counts_are_whole_and_fit() {
    assert_reads(count::<u32>, 1000, &["1000", " 1_000 ", "+1000"]);
    assert_refuses(count::<u32>, &["", "-1", "1,000", "1.000", "1e3", "4294967296"]);
}

#[test]
fn limits_are_fixed_or_adaptive() {
    assert_reads(Limit::from_str, Limit::Fixed(8), &["8", " 8 "]);
    assert_reads(Limit::from_str, Limit::AUTO, &["auto", "Auto "]);
    let bounds = ["auto:2-64", "auto : 2 - 64", "auto:2..64", "auto:2–64"];
    assert_reads(Limit::from_str, Limit::Adaptive { min: 2, max: 64 }, &bounds);
    assert_refuses(Limit::from_str, &["", "8.5", "-8", "auto:64", "automatic", "2-64"]);
}

#[test]
fn rates_are_read_as_quotas_state_them() {
    let sixty = ["60/min", "60/m", "60 / Minute", "60 per minute", "60rpm", "60 RPM", "60r/m"];
    assert_reads(Rate::from_str, Rate::per_minute(60), &sixty);
    let large = ["1500000/min", "1_500_000/min", "1.5M/min", "1500k tokens per min", "1.5m TPM"];
    assert_reads(Rate::from_str, Rate::per_minute(1_500_000), &large);
    assert_reads(
        Rate::from_str,
        Rate::per_second(50),
        &["50/s", "50 requests/sec", "50.0/s", "50qps"],
    );
    assert_reads(
        Rate::from_str,
        Rate::new(5, Duration::from_secs(10)),
        &["5/10s", "0.5/s", "0.500/s"],
    );
    assert_refuses(
        Rate::from_str,
        &["", "50", "/s", "50/", "50/10", "-5/s", "1,500/min", "1.500/min"],
    );
}

#[test]
fn a_wrong_word_is_told_the_right_ones() {
    assert_reads(PolicyKind::from_str, PolicyKind::Shed, &["shed", " SHED "]);
    let refusal = "drop".parse::<PolicyKind>().unwrap_err().to_string();
    assert_eq!(refusal, r#""drop" is not one of: shed, timeout, block"#);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_printed_reads_back(count: u64, nanos: u64, min: usize, max: usize) {
        let (rate, limit) = (Rate::new(count, Duration::from_nanos(nanos)), Limit::Adaptive { min, max });
        prop_assert_eq!(rate.to_string().parse(), Ok(rate));
        prop_assert_eq!(limit.to_string().parse(), Ok(limit));
    }
}
