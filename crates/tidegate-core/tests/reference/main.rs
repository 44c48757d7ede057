//! The engine against models that are plain enough to be read as its specification.
//!
//! Both are told of answers only by the engine's events, so a lost wake-up shows as a difference.

mod order;
mod wake_ups;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}
