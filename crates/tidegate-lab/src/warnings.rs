//! What is wrong with a setup, whatever this run made of it.

use std::time::Duration;

use serde::Serialize;
use tidegate::{Limit, PolicyKind};
use tidegate_sim::Excess;

use super::{
    experiment::{Experiment, Gated},
    words::{number, time},
};

/// From this many replicas and this spread of latency, adaptive limits need a store.
const MANY_REPLICAS: usize = 10;
const WIDE_SIGMA: f64 = 0.75;

#[derive(Serialize)]
pub struct Warning {
    title: &'static str,
    detail: String,
}

pub fn of(experiment: &Experiment, gated: &Gated) -> Vec<Warning> {
    [above_capacity, multiplied, adapting_apart, long_queue]
        .iter()
        .filter_map(|check| check(experiment, gated))
        .collect()
}

fn above_capacity(experiment: &Experiment, gated: &Gated) -> Option<Warning> {
    let Some(Limit::Fixed(limit)) = gated.settings.limit else { return None };
    let limit = if gated.split { gated.total_limit()? } else { limit };
    let capacity = experiment.weakest().capacity;
    let when =
        if capacity < experiment.scenario.dependency.capacity { " at its weakest" } else { "" };
    (limit > capacity).then(|| Warning {
        title: "The limit is above the capacity.",
        detail: format!(
            "The gate holds calls to {}, but the dependency takes {}{when}.",
            number(limit),
            number(capacity)
        ),
    })
}

fn multiplied(experiment: &Experiment, gated: &Gated) -> Option<Warning> {
    let total = gated.total_limit()?;
    (gated.replicas > 1 && !gated.split).then(|| Warning {
        title: "Replicas multiply the limit.",
        detail: format!(
            "{} replicas with {} each let {} calls run, and the dependency takes {}.",
            gated.replicas,
            number(total / gated.replicas),
            number(total),
            number(experiment.weakest().capacity)
        ),
    })
}

fn adapting_apart(experiment: &Experiment, gated: &Gated) -> Option<Warning> {
    let Some(Limit::Adaptive { min, .. }) = gated.each.limit else { return None };
    let (dependency, least) = (experiment.weakest(), min.saturating_mul(gated.replicas));
    let is_noisy = dependency.latency.sigma >= WIDE_SIGMA && dependency.excess != Excess::Refuse;
    if gated.replicas > 1 && least > dependency.capacity {
        return Some(Warning {
            title: "Replicas that adapt apart cannot go low enough.",
            detail: format!(
                "Together they always let {} calls run, and the dependency takes {}. Through a \
                 store they would adapt one limit.",
                number(least),
                number(dependency.capacity)
            ),
        });
    }
    (gated.replicas >= MANY_REPLICAS && is_noisy).then(|| Warning {
        title: "Replicas that adapt apart see too few calls.",
        detail: "Calls that vary this much hide the others' load from each replica, so their \
                 limits can drift upward. Through a store they would adapt one limit."
            .into(),
    })
}

fn long_queue(experiment: &Experiment, gated: &Gated) -> Option<Warning> {
    let (dependency, settings) = (experiment.scenario.dependency, &gated.each);
    if settings.policy == Some(PolicyKind::Shed) {
        return None;
    }
    let wait = experiment.patience().into_iter().chain(settings.max_wait).min()?;
    let slots = gated.total_limit().unwrap_or(usize::MAX).min(dependency.capacity);
    let by_rate = gated.each.rate.map_or(f64::INFINITY, |rate| {
        rate.count() as f64 * gated.replicas as f64 / rate.period().as_secs_f64()
    });
    let per_second = by_rate.min(slots as f64 / dependency.latency.mean().as_secs_f64());
    // A queue that this load cannot fill harms nobody.
    let places = settings.queue?.saturating_mul(gated.replicas);
    let waiters = places.min(experiment.calls.saturating_sub(slots));
    let drain = Duration::try_from_secs_f64(waiters as f64 / per_second).unwrap_or(Duration::MAX);
    // A caller's patience must last through the call as well.
    let to_spare =
        experiment.patience().map(|patience| patience.saturating_sub(dependency.latency.mean()));
    let useful = to_spare.map_or(wait, |to_spare| to_spare.min(wait));
    (drain > wait).then(|| Warning {
        title: "The queue is longer than anyone will wait.",
        detail: format!(
            "{} waiters take {} to drain, and nobody waits over {}. With a queue of {}, the rest \
             would be told at once.",
            number(waiters),
            time(drain),
            time(wait),
            number((per_second * useful.as_secs_f64()) as usize / gated.replicas)
        ),
    })
}
