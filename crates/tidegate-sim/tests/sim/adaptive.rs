use std::time::Duration;

use tidegate::{Gate, Limit, PolicyKind, Signal};
use tidegate_sim::{Arrivals, Change, Dependency, Excess, Fate, Load, Run, Scenario, nanos};

use crate::worlds::{
    Score, World, awkward, extremes, from_cold, highest_limit_after, interlude, ms, noisy, queues,
    refuses, saturated, secs, shifted, standard, thrashes,
};

/// Keeps a debug build quick. The benchmark runs every world in full.
fn shortened(worlds: Vec<World>) -> impl Iterator<Item = World> {
    worlds.into_iter().map(|(name, mut world)| {
        let calls = world.dependency.throughput() * world.length.as_secs_f64();
        let share = if calls > 100_000.0 { 30_000.0 / calls } else { 1.0 };
        world.length = world.length.mul_f64(share);
        world.changes.iter_mut().for_each(|(at, _)| *at = at.mul_f64(share));
        (name, world)
    })
}

fn assert_at_goal(worlds: impl IntoIterator<Item = World>) {
    for (name, world) in worlds {
        let score = Score::of(&world);
        assert!(score.meets_goal(), "{name}: {score:?}");
    }
}

/// The limits in force from one time to another.
fn limits(run: &Run, from: Duration, to: Duration) -> Vec<usize> {
    let changes = run.limits.iter().filter(|(at, _)| (nanos(from)..nanos(to)).contains(at));
    run.limit_at(nanos(from)).into_iter().chain(changes.map(|(_, limit)| *limit)).collect()
}

fn with_load(world: Scenario, arrivals: Arrivals) -> Scenario {
    Scenario { loads: vec![Load::new(arrivals)], ..world }
}

#[test]
fn it_finds_the_capacity_of_each_kind_of_dependency() {
    assert_at_goal(shortened(standard()));
}

#[test]
fn it_follows_a_lasting_rise_in_latency() {
    assert_at_goal(shortened(standard()).map(|(name, world)| (name, shifted(world, 2.0))));
}

#[test]
fn it_follows_a_lasting_fall_in_latency() {
    assert_at_goal(shortened(standard()).map(|(name, world)| (name, shifted(world, 0.5))));
}

#[test]
fn unrelated_refusals_cost_no_throughput() {
    for (name, world) in shortened(standard()) {
        let score = Score::of(&noisy(world, 0.03));
        assert!(score.throughput >= 0.9, "{name}: {score:?}");
    }
}

#[test]
fn it_works_from_4_slots_to_200_and_from_5_ms_to_20_s() {
    assert_at_goal(extremes());
}

#[test]
fn it_stays_within_a_quota_and_follows_a_drop_under_long_calls() {
    assert_at_goal(awkward());
}

#[test]
fn it_does_not_grow_while_callers_are_idle() {
    let world = with_load(saturated(queues(100, ms(50), 0.25), secs(600)), Arrivals::Poisson(20.0));
    let run = world.run().unwrap();
    assert_eq!(run.limits[0], (0, 2));
    assert!(run.limits.iter().all(|(_, limit)| *limit <= 2 * run.peak), "{:?}", run.limits);
    assert!(run.peak < 12);
}

#[test]
fn on_two_slots_it_is_within_twice_the_capacity_after_sixty_calls() {
    for sigma in [0.0, 0.3] {
        let time = secs(2);
        for dependency in
            [queues(2, time, sigma), refuses(2, time, sigma), thrashes(2, time, sigma, 0.9)]
        {
            for seed in 0..10 {
                let highest = highest_limit_after(&Scenario { seed, ..from_cold(dependency) }, 60);
                assert!(highest <= 4, "{highest} on seed {seed}, {dependency:?}");
            }
        }
    }
}

#[test]
fn a_hiccup_while_it_first_grows_does_not_leave_it_low() {
    let (usual, slow) = (queues(40, ms(100), 0.25), queues(40, ms(300), 0.25));
    for seed in 0..20 {
        let world =
            Scenario { seed, ..interlude(saturated(usual, secs(15)), ms(1000), ms(1200), slow) };
        let score = Score::between(&world, &world.run().unwrap(), secs(10), secs(15));
        assert!(score.meets_goal(), "seed {seed}: {score:?}");
    }
}

#[test]
fn failures_that_come_and_go_with_the_load_count_as_overload() {
    for (error_latency, failing) in
        [(Duration::from_micros(50), 0.0), (ms(1), 0.0), (ms(50), 0.0), (ms(1), 0.1)]
    {
        for (sigma, store) in [(0.0, None), (0.5, None), (0.5, Some(ms(1)))] {
            let dependency = Dependency {
                excess: Excess::Fail,
                error_latency,
                failing,
                ..queues(8, ms(50), sigma)
            };
            let world = Scenario { store, length: secs(20), ..from_cold(dependency) };
            let run = world.run().unwrap();

            let highest = limits(&run, secs(5), secs(20)).into_iter().max().unwrap();
            let score = Score::between(&world, &run, secs(5), secs(20));
            assert!(highest <= 16 && score.throughput >= 0.8, "{highest}, {score:?}: {world:?}");
        }
    }
}

#[test]
fn failures_that_come_whatever_the_load_cost_no_throughput() {
    for failing in [0.02, 0.2, 0.5] {
        let dependency = Dependency { failing, ..queues(20, ms(50), 0.25) };
        let score = Score::of(&saturated(dependency, secs(60)));
        assert!(score.meets_goal(), "{failing}: {score:?}");
    }
}

#[test]
fn bursts_of_failures_that_the_load_does_not_cause_cost_little() {
    let dependency = queues(20, ms(50), 0.25);
    let bursts = (1..40).map(|burst| secs(3 * burst));
    let world = bursts.fold(saturated(dependency, secs(120)), |world, from| {
        interlude(world, from, from + ms(700), Dependency { failing: 0.6, ..dependency })
    });
    let score = Score::of(&world);
    assert!(score.meets_goal(), "{score:?}");
}

#[test]
fn bursts_get_the_whole_capacity_and_no_more() {
    for dependency in [queues(40, ms(50), 0.25), refuses(40, ms(50), 0.25)] {
        let world = with_load(saturated(dependency, secs(500)), Arrivals::Bursts(300, secs(5)));
        let mut ideal = world.clone();
        ideal.gates[0].limit = Some(Limit::Fixed(40));
        let mean_time = |world: &Scenario| {
            let calls = world.run().unwrap().calls;
            let answered = calls[6000..].iter().filter(|call| call.fate == Fate::Answered);
            answered.clone().map(|call| call.ended - call.arrived).sum::<u64>()
                / answered.count() as u64
        };
        let score = Score::of(&world);
        assert!(score.latency <= 1.5 && score.overloaded <= 0.05, "{score:?}");
        assert!(mean_time(&world) * 9 <= mean_time(&ideal) * 10);
    }
}

#[test]
fn a_long_overload_with_fast_errors_does_not_raise_it_and_a_lull_rejects_nobody() {
    let dependency = Dependency { failing: 0.1, ..queues(20, ms(400), 0.25) };
    let (overload, capacity) = (secs(1800), dependency.throughput() / 0.9);
    let mut world = saturated(dependency, secs(2400));
    world.gates[0].policy = Some(PolicyKind::Shed);
    world.loads = vec![
        Load { until: overload, ..Load::new(Arrivals::Poisson(1.3 * capacity)) },
        Load { from: overload + secs(2), ..Load::new(Arrivals::Poisson(0.3 * capacity)) },
    ];
    let run = world.run().unwrap();

    let mean = |from: u64| {
        (from..from + 500).filter_map(|at| run.limit_at(nanos(secs(at)))).sum::<usize>() / 500
    };
    assert!(mean(1300) <= mean(100) + 1, "from {} to {}", mean(100), mean(1300));
    assert!(Score::between(&world, &run, secs(1300), overload).meets_goal());
    let mut light = run.calls.iter().filter(|call| call.load == 1);
    assert!(light.all(|call| call.started.is_some()));
}

#[test]
fn an_outage_of_errors_neither_raises_it_nor_leaves_it_low() {
    let dependency = queues(20, ms(50), 0.25);
    let broken = Dependency { failing: 1.0, ..dependency };
    let world = interlude(saturated(dependency, secs(30)), secs(10), secs(13), broken);
    let run = Scenario { limit_interval: ms(10), ..world.clone() }.run().unwrap();

    let before = limits(&run, secs(8), secs(10)).into_iter().max().unwrap();
    assert!(limits(&run, secs(10), secs(13)).iter().all(|limit| *limit <= before));
    assert!(Score::between(&world, &run, secs(13), secs(30)).meets_goal());
}

#[test]
fn it_probes_an_outage_with_one_call_and_is_back_within_twenty_rounds() {
    for (time, error_latency) in [(ms(50), ms(1)), (secs(20), ms(200))] {
        for dependency in [queues(50, time, 0.25), refuses(50, time, 0.25)] {
            let dependency = Dependency { error_latency, ..dependency };
            let down = Dependency { refusing: 1.0, ..dependency };
            let world = interlude(saturated(dependency, time * 200), time * 100, time * 120, down);
            let run = Scenario { limit_interval: time / 4, ..world.clone() }.run().unwrap();

            assert_eq!(limits(&run, time * 105, time * 120), [1]);
            let score = Score::between(&world, &run, time * 140, time * 200);
            assert!(score.meets_goal(), "{dependency:?}: {score:?}");
        }
    }
}

#[test]
fn calls_that_fail_together_cost_one_cut() {
    let mut world = saturated(queues(100, ms(50), 0.25), secs(10));
    world.changes.push((secs(5), Change::DropsEverything));
    let run = Scenario { limit_interval: Duration::ZERO, ..world.clone() }.run().unwrap();

    assert!(run.calls.iter().filter(|call| call.fate == Fate::Overloaded).count() >= 100);
    let lowest = limits(&run, secs(5), ms(5200)).into_iter().min().unwrap();
    assert!(lowest >= 80, "{lowest}");
    assert!(Score::between(&world, &run, ms(5200), secs(10)).meets_goal());
}

#[test]
fn it_keeps_to_its_bounds() {
    for (capacity, expected) in [(2, 6), (100, 12)] {
        let mut world = saturated(refuses(capacity, ms(50), 0.25), secs(10));
        world.gates[0].limit = Some(Limit::Adaptive { min: 6, max: 12 });
        let run = Scenario { limit_interval: Duration::ZERO, ..world }.run().unwrap();

        assert!(run.limits.iter().all(|(_, limit)| (6..=12).contains(limit)));
        assert!(run.limits.iter().any(|(_, limit)| *limit == expected));
    }
}

#[test]
fn no_mix_of_weights_signals_and_times_takes_it_out_of_bounds() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let signals = [Signal::Success, Signal::Overloaded, Signal::Failed];
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (min, max) = (random.usize(1..8), random.usize(8..64));
            let gate = Gate::builder("any").adaptive(min..=max).build().unwrap();
            let (mut held, mut trouble, mut longest) = (Vec::new(), 0.0, 0);
            for _ in 0..3000 {
                if random.u32(..200) == 0 {
                    (trouble, longest) = (random.f64().powi(3), 1 << random.u32(..40) >> 1);
                }
                while let Ok(permit) = gate.request().weight(random.usize(1..4)).try_acquire() {
                    held.push(permit);
                }
                tokio::time::advance(Duration::from_nanos(random.u64(..=longest))).await;
                let permit = held.swap_remove(random.usize(..held.len()));
                let signal = if random.f64() < trouble { random.usize(1..4) } else { 0 };
                if let Some(signal) = signals.get(signal) {
                    permit.report(*signal);
                }
                assert!((min..=max).contains(&gate.stats().limit), "seed {seed}");
            }
        }
    });
}
