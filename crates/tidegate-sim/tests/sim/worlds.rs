//! Dependencies that an adaptive limit must cope with, and how it is scored in them.

use std::time::Duration;

use tidegate::{Limit, PolicyKind, Settings};
use tidegate_sim::{
    Arrivals, Change, Dependency, Excess, Fate, Latency, Load, Run, Scenario, nanos,
};

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn queues(capacity: usize, median: Duration, sigma: f64) -> Dependency {
    Dependency::new(capacity, Latency::lognormal(median, sigma))
}

pub fn refuses(capacity: usize, median: Duration, sigma: f64) -> Dependency {
    Dependency { excess: Excess::Refuse, ..queues(capacity, median, sigma) }
}

pub fn thrashes(capacity: usize, median: Duration, sigma: f64, factor: f64) -> Dependency {
    Dependency { excess: Excess::Thrash(factor), ..queues(capacity, median, sigma) }
}

/// 400 callers who always have work, behind `--limit auto`.
pub fn saturated(dependency: Dependency, length: Duration) -> Scenario {
    let mut gate = Settings::default();
    (gate.limit, gate.policy) = (Some(Limit::AUTO), Some(PolicyKind::Block));
    Scenario { length, ..Scenario::new(Load::new(Arrivals::Callers(400)), dependency).behind(gate) }
}

/// A short run that records every change of the limit.
pub fn from_cold(dependency: Dependency) -> Scenario {
    let world = saturated(dependency, dependency.latency.mean() * 200);
    Scenario { limit_interval: Duration::ZERO, ..world }
}

/// The highest limit from the end of this many calls to the end of the run.
pub fn highest_limit_after(world: &Scenario, calls: usize) -> usize {
    let run = world.run().unwrap();
    let mut ends: Vec<_> = run.calls.iter().map(|call| call.ended).collect();
    let from = *ends.select_nth_unstable(calls - 1).1;
    let later = run.limits.iter().filter(|(at, _)| *at > from).map(|(_, limit)| *limit);
    later.chain(run.limit_at(from)).max().unwrap()
}

/// The dependency is `during` from one time to another.
pub fn interlude(
    mut world: Scenario,
    from: Duration,
    to: Duration,
    during: Dependency,
) -> Scenario {
    world
        .changes
        .extend([(from, Change::Becomes(during)), (to, Change::Becomes(world.dependency))]);
    world
}

fn edit(mut world: Scenario, from: Duration, change: impl Fn(&mut Dependency)) -> Scenario {
    world.changes.push((from, Change::Becomes(world.dependency_at(from))));
    for (at, later) in &mut world.changes {
        if let (true, Change::Becomes(dependency)) = (*at >= from, later) {
            change(dependency);
        }
    }
    world
}

/// Two fifths of the way in, the unloaded latency is multiplied by this for good.
pub fn shifted(world: Scenario, factor: f64) -> Scenario {
    let from = world.length * 2 / 5;
    edit(world, from, |Dependency { latency, .. }| {
        latency.median = latency.median.mul_f64(factor);
        latency.slow = latency.slow.map(|(share, median)| (share, median.mul_f64(factor)));
    })
}

/// This share of calls is refused whatever the load.
pub fn noisy(world: Scenario, share: f64) -> Scenario {
    edit(world, Duration::ZERO, |dependency| dependency.refusing = share)
}

pub type World = (String, Scenario);

/// Six kinds of dependency. Those with constant times also come with a little spread.
pub fn standard() -> Vec<World> {
    let model = Dependency { error_latency: ms(20), ..refuses(32, secs(8), 1.0) };
    let mut worlds = vec![
        ("steady".to_owned(), saturated(queues(20, ms(50), 0.25), secs(1200))),
        ("language model".to_owned(), saturated(model, secs(4000))),
    ];
    for sigma in [0.0, 0.1] {
        let dip = saturated(queues(60, ms(30), sigma), secs(300));
        let latency = Latency { median: ms(5), sigma, slow: Some((0.2, ms(400))) };
        let mixed = Dependency { failing: 0.1, ..Dependency::new(24, latency) };
        worlds.extend(
            [
                ("tiny", saturated(refuses(4, ms(200), sigma), secs(60))),
                ("dip", interlude(dip, secs(140), secs(220), queues(12, ms(30), sigma))),
                ("mixed", saturated(mixed, secs(300))),
                ("thrashing", saturated(thrashes(16, ms(40), sigma, 0.99), secs(300))),
            ]
            .map(|(name, world)| (format!("{name}, sigma {sigma}"), world)),
        );
    }
    worlds
}

/// Small and large, quick and slow, in each way of showing overload.
pub fn extremes() -> Vec<World> {
    let mut worlds = Vec::new();
    for (capacity, rounds) in [(4, 1000), (200, 200)] {
        for time in [ms(5), secs(20)] {
            let kinds = [
                ("queues", queues(capacity, time, 0.25)),
                ("refuses", refuses(capacity, time, 0.25)),
                ("thrashes", thrashes(capacity, time, 0.25, 1.0 - 0.16 / capacity as f64)),
            ];
            worlds.extend(kinds.map(|(kind, dependency)| {
                (format!("{capacity} x {time:?}, {kind}"), saturated(dependency, time * rounds))
            }));
        }
    }
    worlds
}

/// Quotas of calls a second, and a drop in capacity under long calls.
pub fn awkward() -> Vec<World> {
    let quota = |rate: u32, time, error_latency, length| {
        let quota = Some(f64::from(rate));
        let dependency = Dependency { quota, error_latency, ..queues(1000, time, 0.25) };
        (format!("quota of {rate}/s, {time:?}"), saturated(dependency, length))
    };
    let long = saturated(queues(60, secs(20), 0.25), secs(6000));
    vec![
        quota(100, ms(50), ms(1), secs(200)),
        quota(1000, ms(100), ms(20), secs(60)),
        quota(10, secs(2), ms(50), secs(2000)),
        (
            "dip, 20s".to_owned(),
            interlude(long, secs(2800), secs(4400), queues(12, secs(20), 0.25)),
        ),
    ]
}

#[derive(Clone, Copy, Debug)]
pub struct Score {
    /// As a share of the most that the dependency could have done.
    pub throughput: f64,
    /// Mean latency at the dependency, as a multiple of the unloaded one.
    pub latency: f64,
    /// The share of calls answered "overloaded".
    pub overloaded: f64,
}

impl Score {
    /// Of the last 80% of a run.
    pub fn of(world: &Scenario) -> Self {
        Self::between(world, &world.run().unwrap(), world.length / 5, world.length)
    }

    pub fn between(world: &Scenario, run: &Run, from: Duration, to: Duration) -> Self {
        let (mut work, mut latency, mut overloaded, mut calls) = (0.0, 0.0, 0.0, 0.0);
        let scored = nanos(from)..nanos(to);
        for call in &run.calls {
            let Some(started) = call.started.filter(|_| scored.contains(&call.ended)) else {
                continue;
            };
            calls += 1.0;
            overloaded += f64::from(call.fate == Fate::Overloaded);
            if call.fate == Fate::Answered {
                work += call.work as f64;
                latency += (call.finished - started) as f64;
            }
        }
        // Counting work, not calls, leaves out the luck of which calls were drawn.
        let step = (to - from) / 1200;
        let possible: f64 = (0..1200)
            .map(|index| world.dependency_at(from + step * index))
            .map(|is| is.throughput() * is.latency.mean().as_secs_f64() * nanos(step) as f64)
            .sum();
        Self {
            throughput: work / possible,
            latency: latency / work,
            overloaded: overloaded / calls,
        }
    }

    pub fn meets_goal(&self) -> bool {
        self.throughput >= 0.9 && self.latency <= 1.5 && self.overloaded <= 0.05
    }
}
