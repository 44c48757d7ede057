//! Settings as text: what is read prints as itself, and a gate that accepts it can be used.
#![no_main]

use std::{fmt::Debug, fmt::Display, str::FromStr};

use tidegate::{Abandon, Gate, Limit, Order, PolicyKind, Rate, Settings, text};

fn read<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse::<T>().ok().as_ref(), Some(&value));
    Some(value)
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut settings = Settings::default();
    settings.limit = read(input).or(Some(Limit::Fixed(2)));
    settings.rate = read::<Rate>(input);
    settings.cost_rate = settings.rate;
    settings.policy = read::<PolicyKind>(input);
    settings.order = read::<Order>(input);
    settings.on_abandon = read::<Abandon>(input);
    settings.max_wait = text::duration(input).ok();
    settings.max_bytes = text::size(input).ok();

    if let Ok(gate) = Gate::builder("fuzz").settings(settings).build() {
        let turns: Vec<_> = (0..4).map(|_| gate.request().cost(3).bytes(1).join()).collect();
        drop(turns);
        assert_eq!((gate.stats().in_flight, gate.stats().queued), (0, 0));
    }
});
