//! Running an experiment, and what the page is told of it.

use std::time::Duration;

use serde::Serialize;
use tidegate::{Limit, PolicyKind, SettingError};
use tidegate_sim::{Call, Fate, Nanos, Run, Scenario, Slice, nanos};

use super::{
    experiment::{Experiment, Gated},
    explain, snippets,
    tally::{Tally, millis, outcome},
    warnings, words,
};

/// With more calls than this, lanes are too thin to read.
const MOST_LANES: usize = 48;
const SLICES: u64 = 60;
/// A slice of a steady run holds about this many calls or more, or its chart would be all noise.
const CALLS_A_SLICE: u64 = 20;

#[derive(Serialize)]
pub struct Report {
    /// The time that every timeline and chart spans.
    span_ms: f64,
    setups: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    title: String,
    #[serde(flatten)]
    tally: Tally,
    why: Vec<String>,
    warnings: Vec<warnings::Warning>,
    snippets: Option<snippets::Snippets>,
    lanes: Vec<Lane>,
    points: Vec<Point>,
}

/// One call. Its times are in milliseconds.
#[derive(Serialize)]
struct Lane {
    arrived: f64,
    started: Option<f64>,
    ended: f64,
    finished: f64,
    over_capacity: bool,
    outcome: &'static str,
    reason: Option<&'static str>,
}

#[derive(Serialize)]
struct Point {
    at_ms: f64,
    in_flight: f32,
    capacity: usize,
    limit: Option<usize>,
    queued: f32,
    delay_ms: Option<f64>,
    throughput: f32,
    /// The answers a second that the dependency could give.
    possible: f32,
}

pub fn of(experiment: &Experiment) -> Result<Report, SettingError> {
    let run = |setup: &Option<Gated>| {
        let gates = setup.iter().flat_map(|gated| vec![gated.each.clone(); gated.replicas]);
        Scenario { gates: gates.collect(), ..experiment.scenario.clone() }.run()
    };
    let runs = experiment.setups.iter().map(run).collect::<Result<Vec<_>, _>>()?;
    let small = runs.iter().all(|run| run.calls.len() <= MOST_LANES);
    let longest = runs.iter().map(|run| run.length).fold(1, Nanos::max);
    let (slices, width) = slicing(experiment, longest);

    let outcome = |(setup, run): (&Option<Gated>, &Run)| {
        let (gated, tally) = (setup.as_ref(), Tally::of(run));
        Outcome {
            title: title(experiment, gated),
            why: explain::why(experiment, gated, run, &tally),
            warnings: gated.map(|gated| warnings::of(experiment, gated)).unwrap_or_default(),
            snippets: gated.map(snippets::of),
            lanes: if small { run.calls.iter().map(lane).collect() } else { Vec::new() },
            points: if small {
                Vec::new()
            } else {
                points(&experiment.scenario, run, slices, width)
            },
            tally,
        }
    };
    Ok(Report {
        span_ms: millis(if small { longest } else { slices * width }),
        setups: experiment.setups.iter().zip(&runs).map(outcome).collect(),
    })
}

fn title(experiment: &Experiment, gated: Option<&Gated>) -> String {
    let Some(Gated { settings, replicas, split, .. }) = gated else { return "No gate".into() };
    let mut title = match settings.limit {
        Some(Limit::Fixed(limit)) => format!("Limit {}", words::number(limit)),
        _ => "Adaptive limit".into(),
    };
    match (replicas, split) {
        (1, _) => {}
        (_, true) => title += &format!(" split among {replicas}"),
        (_, false) => title += &format!(" on each of {replicas}"),
    }
    title += &match (settings.max_wait, settings.policy) {
        (Some(wait), _) => format!(", timeout {}", words::time(wait)),
        (None, policy) => policy.map(|policy| format!(", {policy}")).unwrap_or_default(),
    };
    // The order matters only among waiters who may give up.
    let matters = experiment.patience().is_some() && settings.policy != Some(PolicyKind::Shed);
    if let Some(order) = settings.order.filter(|_| matters) {
        title += &format!(", order {order}");
    }
    title
}

fn lane(call: &Call) -> Lane {
    Lane {
        arrived: millis(call.arrived),
        started: call.started.map(millis),
        ended: millis(call.ended),
        finished: millis(call.finished),
        over_capacity: call.over_capacity,
        outcome: outcome(call.fate),
        reason: if let Fate::Rejected(reason) = call.fate { Some(reason.as_str()) } else { None },
    }
}

/// How many slices the charts have, and their width. `longest` is the time that the runs took.
fn slicing(experiment: &Experiment, longest: Nanos) -> (u64, Nanos) {
    if let Some(duration) = experiment.duration {
        let count = (experiment.calls as u64 / CALLS_A_SLICE).clamp(12, SLICES);
        return (count, nanos(duration) / count);
    }
    // A burst is answered in rounds. Slices that cut across them would show a false ripple.
    let round = nanos(experiment.scenario.dependency.latency.mean());
    let width = longest.div_ceil(SLICES).next_multiple_of(round);
    (longest.div_ceil(width), width)
}

fn points(scenario: &Scenario, run: &Run, count: u64, width: Nanos) -> Vec<Point> {
    let point = |slice: Slice| {
        let middle = slice.from + width / 2;
        let dependency = scenario.dependency_at(Duration::from_nanos(middle));
        Point {
            at_ms: millis(slice.from),
            in_flight: slice.in_flight as f32,
            capacity: dependency.capacity,
            limit: run.limit_at(middle),
            queued: slice.queued as f32,
            delay_ms: slice.delay.map(millis),
            throughput: slice.throughput as f32,
            possible: dependency.throughput() as f32,
        }
    };
    run.slices(count as usize, width).into_iter().map(point).collect()
}
