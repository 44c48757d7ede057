use std::time::Duration;

use tidegate::{Abandon, Limit, Rate, Reason, Settings};
use tidegate_sim::{Arrivals, Dependency, Fate, Latency, Load, Scenario, nanos};

use crate::{
    crowds::Crowd,
    worlds::{ms, queues, refuses, secs, thrashes},
};

fn limit(limit: usize) -> Settings {
    let mut settings = Settings::default();
    settings.limit = Some(Limit::Fixed(limit));
    settings
}

fn burst(calls: usize, dependency: Dependency) -> Scenario {
    Scenario::new(Load::new(Arrivals::Burst(calls)), dependency)
}

fn endings(scenario: &Scenario) -> Vec<(Fate, Duration)> {
    let calls = scenario.run().unwrap().calls;
    calls.iter().map(|call| (call.fate, Duration::from_nanos(call.ended))).collect()
}

#[test]
fn a_seed_decides_the_whole_run() {
    let scenario = Crowd { sigma: 0.5, ..Crowd::all(4, 3.0)[5] }.scenario(100);
    assert_eq!(scenario.run(), scenario.run());
    assert_ne!(scenario.run(), Scenario { seed: 2, ..scenario }.run());
}

#[test]
fn the_gate_sees_times_finer_than_a_timer_tick() {
    let time = Duration::from_micros(1300);
    let load = Load {
        patience: Some(time * 21 / 2),
        states_deadline: true,
        ..Load::new(Arrivals::Burst(11))
    };
    let ended = endings(&Scenario::new(load, queues(1, time, 0.0)).behind(limit(1)));

    assert_eq!(ended[9], (Fate::Answered, time * 10));
    // With ticks for a clock, it could not know that half a call's time is left.
    assert_eq!(ended[10], (Fate::Rejected(Reason::Deadline), time * 10));
}

#[test]
fn the_gates_own_timers_fire_between_the_simulations_events() {
    let mut gate = limit(10);
    (gate.rate, gate.max_wait) = (Some(Rate::per_second(1)), Some(ms(1500)));
    let run = burst(2, queues(1, secs(60), 0.0)).behind(gate.clone()).run().unwrap();
    assert_eq!(run.calls[1].started, Some(nanos(secs(1))));

    (gate.rate, gate.limit) = (None, Some(Limit::Fixed(1)));
    let ended = endings(&burst(2, queues(1, secs(60), 0.0)).behind(gate));
    assert_eq!(ended[1], (Fate::Rejected(Reason::Timeout), ms(1500)));
}

#[test]
fn a_dependency_queues_refuses_or_thrashes() {
    let done = |millis| (Fate::Answered, ms(millis));
    assert_eq!(endings(&burst(2, queues(1, ms(10), 0.0))), [done(10), done(20)]);
    assert_eq!(endings(&burst(2, refuses(1, ms(10), 0.0))), [done(10), (Fate::Overloaded, ms(1))]);
    assert_eq!(endings(&burst(2, thrashes(1, ms(10), 0.0, 0.5))), [done(40), done(40)]);
}

#[test]
fn cancelling_passes_the_limit_unless_the_dependency_stops() {
    let peak = |on_abandon, stops_when_cancelled| {
        let load = Load { patience: Some(ms(15)), ..Load::new(Arrivals::Bursts(1, ms(20))) };
        let dependency = Dependency { stops_when_cancelled, ..queues(100, ms(100), 0.0) };
        let mut gate = limit(2);
        gate.on_abandon = Some(on_abandon);
        Scenario { length: secs(1), ..Scenario::new(load, dependency).behind(gate) }
            .run()
            .unwrap()
            .peak
    };
    assert_eq!(peak(Abandon::Finish, false), 2);
    assert_eq!(peak(Abandon::Cancel, false), 5);
    assert_eq!(peak(Abandon::Cancel, true), 1);
}

#[test]
fn random_arrivals_wait_as_queueing_theory_says() {
    // One server at 70% load with lognormal times, by the Pollaczek-Khinchine formula.
    let expected = 0.7 / 0.3 * 0.25_f64.exp() / 2.0 * 5e6;
    let dependency = Dependency::new(1, Latency::with_mean(ms(5), 0.5));
    let scenario = Scenario::new(Load::new(Arrivals::Poisson(140.0)), dependency).behind(limit(1));
    let calls = Scenario { length: secs(300), ..scenario }.run().unwrap().calls;

    let waited: u64 = calls.iter().filter_map(|call| Some(call.started? - call.arrived)).sum();
    let ratio = waited as f64 / calls.len() as f64 / expected;
    assert!((0.92..1.08).contains(&ratio), "{ratio}");
}

#[test]
fn slices_average_what_went_on() {
    let run = burst(3, queues(2, ms(10), 0.0)).behind(limit(2)).run().unwrap();
    let slices = run.slices(2, nanos(ms(20) * 4 / 5));

    assert_eq!((slices[0].in_flight, slices[0].queued), (26.0 / 16.0, 10.0 / 16.0));
    assert_eq!((slices[0].throughput, slices[0].delay), (125.0, Some(nanos(ms(10)))));
    assert_eq!((slices[1].in_flight, slices[1].delay), (0.25, Some(nanos(ms(20)))));
}
