//! Many replicas behind `--limit auto`, before one dependency.

use std::time::Duration;

use tidegate_sim::{Arrivals, Dependency, Load, Scenario};

use crate::worlds::{Score, ms, queues, refuses, saturated, thrashes};

/// The three ways in which a dependency of this size and speed can show overload.
pub fn kinds(capacity: usize, median: Duration, sigma: f64) -> [(&'static str, Dependency); 3] {
    // With no time for an answer to travel, a replica refills its slot before any other can.
    let (error_latency, answer_latency) = (ms(1) + median / 400, ms(1) + median / 400);
    [
        ("queues", queues(capacity, median, sigma)),
        ("thrashes", thrashes(capacity, median, sigma, 1.0 - 0.3 / capacity as f64)),
        (
            "refuses",
            Dependency { error_latency, answer_latency, ..refuses(capacity, median, sigma) },
        ),
    ]
}

#[derive(Clone, Copy, Debug)]
pub struct Deployment {
    pub replicas: usize,
    pub has_store: bool,
}

impl Deployment {
    /// A run of this many call times, in which every replica always has work. Every third starts
    /// late, between 20% and 60% of the way in. Clocks are wrong by up to 5 ms.
    pub fn before(self, dependency: Dependency, rounds: u32) -> Scenario {
        let mut world = saturated(dependency, dependency.latency.mean() * rounds);
        let load = |replica: usize| {
            let place = replica as f64 / self.replicas as f64;
            let from = match replica % 3 {
                2 => world.length.mul_f64(0.2 + 0.4 * place),
                _ => dependency.latency.median.mul_f64(4.0 * place),
            };
            Load { from, replica: Some(replica), ..Load::new(Arrivals::Callers(300)) }
        };
        world.loads = (0..self.replicas).map(load).collect();
        world.gates = vec![world.gates[0].clone(); self.replicas];
        (world.store, world.clock_error) = (self.has_store.then_some(ms(1)), ms(5));
        world
    }

    pub fn is_at_goal(self, score: Score) -> bool {
        if self.has_store {
            score.meets_goal()
        } else {
            score.throughput >= 0.85 && score.latency <= 2.0
        }
    }
}
