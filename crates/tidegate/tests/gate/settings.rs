//! Bad settings, and the words of errors.

use std::time::Duration;

use tidegate::{Gate, Policy, PolicyKind, Rate, Settings};

use crate::fixtures::*;

#[test]
#[allow(clippy::reversed_empty_ranges)]
fn a_bad_setting_is_an_error_that_names_it() {
    let mut at_odds = Gate::new(1).settings();
    (at_odds.policy, at_odds.max_wait) = (Some(PolicyKind::Shed), Some(secs(1)));
    let bad = [
        Gate::builder("").limit(1),
        Gate::builder("test"),
        builder(0),
        builder(usize::MAX),
        builder(1).adaptive(0..=4),
        builder(1).adaptive(8..=4),
        builder(1).max_wait(Duration::ZERO),
        builder(1).settings(at_odds),
        builder(1).max_bytes(0),
        builder(1).key_limit(0),
        builder(1).rate(Rate::per_second(0)),
        builder(1).cost_rate(Rate::new(1, Duration::ZERO)),
        builder(1).burst(5),
        builder(1).rate(Rate::per_second(1)).burst(0),
        builder(1).call_timeout(Duration::ZERO),
    ];
    insta::assert_snapshot!(bad.map(|builder| builder.build().unwrap_err().to_string()).join("\n"), @r"
    `name` must be 1 to 256 bytes long
    `limit` is required: how many calls can the dependency take at once?
    `limit` must be more than zero
    `limit` must be at most 1000000000
    `limit` must be more than zero
    `limit` has a minimum of 8, above its maximum of 4
    `max_wait` must be more than zero: to refuse at once use policy shed, to wait without end use block
    `max_wait` applies only to policy timeout, and the policy is shed
    `max_bytes` must be more than zero
    `key_limit` must be more than zero
    `rate` must be more than zero
    `cost_rate` must have a period of more than zero
    `burst` needs `rate` to be set
    `burst` must be more than zero
    `call_timeout` must be more than zero
    ");
}

#[test]
fn bad_settings_change_nothing_in_a_running_gate() {
    let gate = Gate::new(4);
    assert_eq!(gate.apply(&Settings::default()).unwrap_err().setting(), "limit");
    assert_eq!(gate.stats().limit, 4);
}

#[test]
fn a_rejection_says_who_refused_why_and_when_to_come_back() {
    let gate = Gate::builder("two\nlines").limit(4).policy(Policy::Shed).seed(1).build().unwrap();
    let _held = hold(&gate, 4);
    let full = gate.try_acquire().unwrap_err();
    let wait = full.retry_after().unwrap();
    assert_eq!(
        full.to_string(),
        format!(
            r#"gate "two\nlines" refused the call: every slot is in use (limit 4 per process, policy shed); retry in {wait:?}"#
        )
    );
    insta::assert_snapshot!(
        gate.request().weight(5).try_acquire().unwrap_err(),
        @r#"gate "two\nlines" refused the call: it is too large ever to fit (limit 4 per process, policy shed)"#
    );
}

#[test]
fn a_limit_of_zero_says_to_come_back() {
    let gate = Gate::new(4);
    gate.set_limit(0);
    let rejected = gate.try_acquire().unwrap_err();
    assert_eq!(
        (rejected.reason(), rejected.retry_after().is_some()),
        (tidegate::Reason::Full, true)
    );
    gate.set_limit(1);
    assert!(gate.try_acquire().is_ok());
}
