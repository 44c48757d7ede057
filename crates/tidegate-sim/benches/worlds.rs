//! Prints how the adaptive limit and `order = auto` fare in simulation, the worst of several seeds.
//!
//! `cargo bench -p tidegate-sim -- [adaptive] [random] [replicas] [start] [overload] [speed]`.
//! `SEEDS=1-5` sets other seeds. The algorithm was tuned on those under 500, so they are not the default.

#[path = "../tests/sim/crowds.rs"]
mod crowds;
#[path = "../tests/sim/deployments.rs"]
mod deployments;
#[path = "../tests/sim/worlds.rs"]
mod worlds;

use std::{ops::RangeInclusive, time::Instant};

use crowds::{Crowd, lost_share, useful_share};
use deployments::{Deployment, kinds};
use tidegate::Order;
use tidegate_sim::{Dependency, Latency, Scenario};
use worlds::{Score, ms, noisy, queues, refuses, saturated, secs, shifted, thrashes};

type Seeds = RangeInclusive<u64>;

/// The capacity, median milliseconds and sigma of the dependencies that replicas share.
const SHARED_DEPENDENCIES: [(usize, u64, f64); 4] =
    [(45, 20, 0.2), (80, 250, 0.35), (120, 1500, 0.5), (64, 6000, 1.0)];

fn main() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "1001-1005".into());
    let (first, last) = seeds.split_once('-').expect("SEEDS is a range, as in 1-5");
    let seeds = first.parse().expect("a first seed")..=last.parse().expect("a last seed");
    let wanted: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let tables: [(_, fn(&Seeds)); 6] = [
        ("adaptive", adaptive),
        ("random", random),
        ("replicas", replicas),
        ("start", start),
        ("overload", overload),
        ("speed", speed),
    ];
    for (name, table) in tables {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            table(&seeds);
            println!();
        }
    }
}

fn seeded(scenario: &Scenario, seeds: &Seeds) -> impl Iterator<Item = Scenario> {
    seeds.clone().map(|seed| Scenario { seed, ..scenario.clone() })
}

/// Forty seeds for each of these.
fn many(seeds: &Seeds) -> Seeds {
    seeds.start() * 40..=seeds.end() * 40 + 39
}

fn worst(scores: impl IntoIterator<Item = Score>) -> Score {
    let worse = |a: Score, b: Score| Score {
        throughput: a.throughput.min(b.throughput),
        latency: a.latency.max(b.latency),
        overloaded: a.overloaded.max(b.overloaded),
    };
    scores.into_iter().reduce(worse).expect("a seed")
}

fn cell(score: Score) -> String {
    marked(score, score.meets_goal())
}

fn marked(score: Score, is_at_goal: bool) -> String {
    let Score { throughput, latency, overloaded } = score;
    let miss = if is_at_goal { "" } else { " (miss)" };
    format!("{:.0} / {latency:.2} / {:.1}{miss}", throughput * 100.0, overloaded * 100.0)
}

fn adaptive(seeds: &Seeds) {
    println!("Throughput % / latency multiple / % overloaded\n");
    println!("| world | as it is | latency doubles | latency halves | 3% refused | 10% refused |");
    println!("|---|---|---|---|---|---|");
    for (name, world) in [worlds::standard(), worlds::extremes(), worlds::awkward()].concat() {
        let score = |world| worst(seeded(&world, seeds).map(|world| Score::of(&world)));
        let [same, slower, quicker] =
            [1.0, 2.0, 0.5].map(|factor| cell(score(shifted(world.clone(), factor))));
        let [few, many] =
            [0.03, 0.1].map(|share| score(noisy(world.clone(), share)).throughput * 100.0);
        println!("| {name} | {same} | {slower} | {quicker} | {few:.0} | {many:.0} |");
    }
}

/// A dependency drawn at random, which changes once to another capacity and latency.
fn random_world(seed: u64) -> (String, Scenario) {
    let mut random = fastrand::Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
    let (capacity, time) = (between(4.0, 200.0), secs(1).mul_f64(between(0.005, 20.0)));
    let later = (capacity * between(0.33, 3.0)).clamp(4.0, 200.0) as usize;
    let (later_time, sigma) = (time.mul_f64(between(0.5, 2.0)), between(0.05, 1.2));
    let error_latency = time.mul_f64(between(0.001, 0.3));
    let slow = seed.is_multiple_of(4).then(|| (between(0.02, 0.3), between(3.0, 30.0)));
    let dependency = |capacity: usize, time| {
        let kind = match seed % 3 {
            0 => queues(capacity, time, sigma),
            1 => refuses(capacity, time, sigma),
            _ => thrashes(capacity, time, sigma, 1.0 - 0.16 / capacity as f64),
        };
        let slow = slow.map(|(share, times)| (share, time.mul_f64(times)));
        Dependency {
            error_latency,
            failing: 0.02,
            latency: Latency { slow, ..kind.latency },
            ..kind
        }
    };
    let (first, second) = (dependency(capacity as usize, time), dependency(later, later_time));
    let length = secs(30_000).div_f64(first.throughput()).max(first.latency.mean() * 400);
    let name = format!(
        "{:?}, {} x {time:.1?} then {later} x {later_time:.1?}, sigma {sigma:.2}, slow {slow:.2?}",
        first.excess, first.capacity
    );
    let world = Scenario { seed, ..saturated(first, length) };
    (name, worlds::interlude(world, length / 2, length, second))
}

fn random(seeds: &Seeds) {
    let mut scores = Vec::new();
    for seed in many(seeds) {
        let (name, world) = random_world(seed);
        let score = Score::of(&world);
        if !score.meets_goal() {
            println!("{}: world {seed}, {name}", cell(score));
        }
        scores.push(score);
    }
    let met = scores.iter().filter(|score| score.meets_goal()).count();
    println!(
        "{met} of {} random worlds at goal; worst: {}",
        scores.len(),
        cell(worst(scores.clone()))
    );
}

fn replicas(seeds: &Seeds) {
    println!("Replicas before one dependency: throughput % / latency multiple / % overloaded\n");
    println!("| dependency | store, 3 | store, 10 | store, 30 | none, 3 | none, 10 | none, 30 |");
    println!("|---|---|---|---|---|---|---|");
    for (capacity, median, sigma) in SHARED_DEPENDENCIES {
        for (kind, dependency) in kinds(capacity, ms(median), sigma) {
            let cells = [true, false].map(|has_store| {
                let cells = [3, 10, 30].map(|replicas| {
                    let deployment = Deployment { replicas, has_store };
                    let world = deployment.before(dependency, if has_store { 1000 } else { 2000 });
                    let score = worst(seeded(&world, seeds).take(3).map(|world| Score::of(&world)));
                    marked(score, deployment.is_at_goal(score))
                });
                cells.join(" | ")
            });
            println!(
                "| {capacity} x {:?}, sigma {sigma}, {kind} | {} |",
                ms(median),
                cells.join(" | ")
            );
        }
    }
}

fn start(seeds: &Seeds) {
    println!("% of runs on 2 slots in which the limit stays from 1 to 4 after the 60th call\n");
    println!("| dependency | sigma 0 | 0.25 | 0.5 | 0.75 | 1 |\n|---|---|---|---|---|---|");
    for kind in 0..3 {
        let cells = [0.0, 0.25, 0.5, 0.75, 1.0].map(|sigma| {
            let world = worlds::from_cold(kinds(2, secs(2), sigma)[kind].1);
            let highest: Vec<_> = seeded(&world, &many(seeds))
                .map(|world| worlds::highest_limit_after(&world, 60))
                .collect();
            (100 * highest.iter().filter(|limit| **limit <= 4).count() / highest.len()).to_string()
        });
        println!("| {} | {} |", kinds(2, secs(2), 0.0)[kind].0, cells.join(" | "));
    }
}

fn overload(seeds: &Seeds) {
    println!("Answers in time, as % of capacity: the worst over keys and seeds\n");
    println!(
        "| limit | load | 5ms | 5ms, deadline | 60s | 60s, deadline | fifo, 5ms |\n|---|---|---|---|---|---|---|"
    );
    for capacity in [4, 16, 64] {
        for load in [1.5, 3.0, 10.0] {
            let least = |time, stated, order| {
                (Crowd::all(capacity, load).into_iter())
                    .filter(|crowd| crowd.time == time && crowd.states_deadline == stated)
                    .flat_map(|crowd| {
                        let mut scenario = crowd.scenario((4000 / capacity as u32).max(100));
                        scenario.gates[0].order = Some(order);
                        seeded(&scenario, seeds)
                            .map(|run| useful_share(&run) * 100.0)
                            .collect::<Vec<_>>()
                    })
                    .fold(f64::INFINITY, f64::min)
            };
            let cells = [(ms(5), false), (ms(5), true), (secs(60), false), (secs(60), true)]
                .map(|(time, stated)| format!("{:.0}", least(time, stated, Order::Auto)));
            let fifo = least(ms(5), false, Order::Fifo);
            println!("| {capacity} | {load}x | {} | {fifo:.0} |", cells.join(" | "));
        }
    }
    println!("\n% of a light key's calls lost beside a key at 20x its share\n");
    println!(
        "| limit | light key's load | 5ms | 5ms, varied | 60s | 60s, varied | 60s, max_wait 4min | the same, varied |\n|---|---|---|---|---|---|---|---|"
    );
    for capacity in [4, 16, 64] {
        for share in [0.1, 0.25] {
            let cases = [
                (ms(5), 0.0, None),
                (ms(5), 0.5, None),
                (secs(60), 0.0, None),
                (secs(60), 0.5, None),
                (secs(60), 0.0, Some(secs(240))),
                (secs(60), 0.5, Some(secs(240))),
            ];
            let cells = cases.map(|(time, sigma, max_wait)| {
                let lost = [false, true].into_iter().flat_map(|states_deadline| {
                    let crowd =
                        Crowd { time, sigma, states_deadline, ..Crowd::all(capacity, 10.0)[0] };
                    let mut scenario = crowd.beside_a_light_key(share, 8000 / capacity as u32);
                    scenario.gates[0].max_wait = max_wait;
                    seeded(&scenario, seeds).map(|run| lost_share(&run)).collect::<Vec<_>>()
                });
                format!("{:.2}", lost.fold(0.0, f64::max) * 100.0)
            });
            println!("| {capacity} | {share}x | {} |", cells.join(" | "));
        }
    }
}

fn speed(_: &Seeds) {
    let crowd = Crowd::all(16, 3.0)[0];
    for rounds in [21, 2084, 20_840] {
        let (scenario, began) = (crowd.scenario(rounds), Instant::now());
        let calls = scenario.run().expect("valid settings").calls.len();
        println!("{calls} calls simulated in {:.1?}", began.elapsed());
    }
}
