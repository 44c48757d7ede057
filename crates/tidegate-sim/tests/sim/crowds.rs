//! More calls than a dependency can take, from callers who give up, under the proxy's defaults.

use std::time::Duration;

use tidegate::{Limit, Order, Settings};
use tidegate_sim::{Arrivals, Dependency, Fate, Keys, Latency, Load, Scenario, nanos};

/// Callers give up after this many mean service times.
const PATIENCE: u32 = 5;

#[derive(Clone, Copy, Debug)]
pub struct Crowd {
    pub capacity: usize,
    /// The load, as a multiple of what the dependency can answer.
    pub load: f64,
    pub time: Duration,
    pub sigma: f64,
    pub states_deadline: bool,
    pub keys: Keys,
}

impl Crowd {
    /// Every combination at one load.
    pub fn all(capacity: usize, load: f64) -> Vec<Self> {
        let mut all = Vec::new();
        for time in [Duration::from_millis(5), Duration::from_secs(60)] {
            for sigma in [0.0, 0.5] {
                for states_deadline in [false, true] {
                    for keys in [Keys::None, Keys::Among(20), Keys::Unique] {
                        all.push(Self { capacity, load, time, sigma, states_deadline, keys });
                    }
                }
            }
        }
        all
    }

    /// A run of this many service times.
    pub fn scenario(self, rounds: u32) -> Scenario {
        let dependency = Dependency::new(self.capacity, Latency::with_mean(self.time, self.sigma));
        let load = Load {
            patience: Some(self.time * PATIENCE),
            states_deadline: self.states_deadline,
            keys: self.keys,
            ..Load::new(Arrivals::Poisson(self.load * dependency.throughput()))
        };
        let mut gate = Settings::default();
        (gate.limit, gate.order) = (Some(Limit::Fixed(self.capacity)), Some(Order::Auto));
        Scenario { length: self.time * rounds, ..Scenario::new(load, dependency).behind(gate) }
    }

    /// As `scenario`, but the load is one key's, and a second key asks for this share of capacity.
    pub fn beside_a_light_key(self, share: f64, rounds: u32) -> Scenario {
        let mut scenario = Self { keys: Keys::Among(1), ..self }.scenario(rounds);
        let arrivals = Arrivals::Poisson(share * scenario.dependency.throughput());
        scenario.loads.push(Load { arrivals, ..scenario.loads[0] });
        scenario
    }
}

/// The share of the dependency's capacity that went to answers in time, over the whole run.
pub fn useful_share(scenario: &Scenario) -> f64 {
    let run = scenario.run().unwrap();
    assert!(run.peak <= scenario.dependency.capacity);
    let answered = run.calls.iter().filter(|call| call.fate == Fate::Answered).count();
    answered as f64 / (scenario.dependency.throughput() * nanos(scenario.length) as f64 / 1e9)
}

/// The share of the last load's calls that got no answer in time.
pub fn lost_share(scenario: &Scenario) -> f64 {
    let run = scenario.run().unwrap();
    let light = scenario.loads.len() - 1;
    let ended = run.calls.iter().filter(|call| call.load == light && call.fate != Fate::Unfinished);
    let lost = ended.clone().filter(|call| call.fate != Fate::Answered).count();
    lost as f64 / ended.count() as f64
}
