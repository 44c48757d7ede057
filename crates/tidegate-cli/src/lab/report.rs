//! Running an experiment, and what the page is told of it.

use std::time::Duration;

use serde::Serialize;
use tidegate::{Limit, SettingError};
use tidegate_sim::{Call, Fate, Nanos, Run, Scenario, Slice, nanos};

use super::{
    experiment::{Experiment, Gated},
    explain, snippets,
    tally::{Tally, millis, outcome},
    warnings, words,
};

/// With more calls than this, lanes are too thin to read.
const MOST_LANES: usize = 48;
const SLICES: u64 = 150;
/// A slice of a steady run holds about this many calls or more, or its chart would be all noise.
const CALLS_A_SLICE: u64 = 20;

#[derive(Serialize)]
pub struct Report {
    /// The time that every timeline and chart spans.
    span_ms: f64,
    capacity: usize,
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
    let longest = runs.iter().map(|run| run.length).max().unwrap_or(0);
    let span = experiment.duration.filter(|_| !small).map_or(longest, nanos).max(1);

    let outcome = |(setup, run): (&Option<Gated>, &Run)| {
        let (gated, tally) = (setup.as_ref(), Tally::of(run));
        Outcome {
            title: title(gated),
            why: explain::why(experiment, gated, run, &tally),
            warnings: gated.map(|gated| warnings::of(experiment, gated)).unwrap_or_default(),
            snippets: gated.map(snippets::of),
            lanes: if small { run.calls.iter().map(lane).collect() } else { Vec::new() },
            points: if small { Vec::new() } else { points(experiment, run, span) },
            tally,
        }
    };
    Ok(Report {
        span_ms: millis(span),
        capacity: experiment.scenario.dependency.capacity,
        setups: experiment.setups.iter().zip(&runs).map(outcome).collect(),
    })
}

fn title(gated: Option<&Gated>) -> String {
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
    let order = settings.order.filter(|order| *order == tidegate::Order::Fifo);
    let parts = [settings.policy.map(|policy| policy.as_str()), order.map(|order| order.as_str())];
    parts.into_iter().flatten().fold(title, |title, part| format!("{title}, {part}"))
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

fn points(experiment: &Experiment, run: &Run, span: Nanos) -> Vec<Point> {
    let scenario = &experiment.scenario;
    let width = match experiment.duration {
        Some(_) => span / (experiment.calls as u64 / CALLS_A_SLICE).clamp(12, SLICES),
        // A burst is answered in rounds. Slices that cut across them would show a false ripple.
        None => span.div_ceil(SLICES).next_multiple_of(nanos(scenario.dependency.latency.mean())),
    };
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
    let count = if experiment.duration.is_some() { span / width } else { span.div_ceil(width) };
    run.slices(count as usize, width).into_iter().map(point).collect()
}
