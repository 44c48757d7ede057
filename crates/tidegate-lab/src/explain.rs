//! Why a run came out as it did, in sentences made from its own figures.

use std::time::Duration;

use tidegate::{Abandon, Order, Reason};
use tidegate_sim::{Excess, Fate, Run};

use super::{
    experiment::{Experiment, Gated},
    tally::Tally,
    words::{count, number, time},
};

/// The first sentences account for the rejections.
pub fn why(
    experiment: &Experiment,
    gated: Option<&Gated>,
    run: &Run,
    tally: &Tally,
) -> Vec<String> {
    let mut why = Vec::new();
    match gated {
        None => why.push("Nothing was rejected, because nothing stood in the way.".into()),
        Some(gated) => {
            why.extend(Reason::ALL.iter().filter_map(|reason| rejections(gated, tally, *reason)));
            why.extend(waits(gated, run, tally));
            why.extend(adaptation(experiment, gated, run));
        }
    }
    why.push(pressure(experiment, tally));
    why.extend(departures(experiment, gated, tally));
    let unfinished = tally.ended(Fate::Unfinished);
    if unfinished > 0 {
        why.push(format!("{} had still not ended after a day.", count(unfinished, "call")));
    }
    why
}

fn rejections(gated: &Gated, tally: &Tally, reason: Reason) -> Option<String> {
    let rejected = Some(tally.ended(Fate::Rejected(reason))).filter(|rejected| *rejected > 0)?;
    let (calls, each) = (count(rejected, "call"), &gated.each);
    let whose = if gated.replicas > 1 { "their replica's" } else { "the" };
    Some(match reason {
        Reason::Full => format!(
            "{calls} found {whose} limit reached, and the shed policy rejects at once rather than wait."
        ),
        Reason::QueueFull => {
            format!("{calls} found {whose} queue full, with {} waiting.", number(each.queue?))
        }
        Reason::Timeout => format!(
            "{calls} waited the longest allowed, {}, and no permit came free for them.",
            time(each.max_wait?)
        ),
        Reason::Deadline => format!(
            "{calls} could not have finished by the caller's deadline, so the gate did not start them."
        ),
        Reason::RateLimited => {
            format!("{calls} could not start in time under {whose} rate of {}.", each.rate?)
        }
        other => format!("{calls} were rejected as {other}."),
    })
}

fn waits(gated: &Gated, run: &Run, tally: &Tally) -> Option<String> {
    let opening = if tally.rejected_by_reason.is_empty() { "Nothing was rejected. " } else { "" };
    if tally.waited == 0 {
        let ample = tally.admitted == tally.calls;
        let why =
            if ample { "There was a permit free for every call." } else { "Calls could wait." };
        return (!opening.is_empty()).then(|| format!("{opening}{why}"));
    }
    let mut sentence = format!(
        "{opening}{} waited at the gate and then ran; the longest wait was {}.",
        count(tally.waited, "call"),
        time(Duration::from_nanos(tally.longest_wait))
    );
    let starts = run.calls.iter().step_by(gated.replicas).filter_map(|call| call.started);
    if gated.each.order == Some(Order::Auto) && !starts.is_sorted() {
        sentence += " Seeing callers give up, the gate served the newest first.";
    }
    Some(sentence)
}

fn adaptation(experiment: &Experiment, gated: &Gated, run: &Run) -> Option<String> {
    let limits = run.limits.iter().map(|(_, limit)| *limit);
    let (lowest, highest) = (limits.clone().min()?, limits.max()?);
    let refuses = experiment.scenario.dependency.excess == Excess::Refuse;
    let how = if refuses {
        "It falls when the dependency refuses calls, and tries a step up after each calm spell."
    } else {
        "It rests a little above the capacity, on purpose, and dips to measure unloaded latency."
    };
    (gated.total_limit().is_none() && lowest < highest).then(|| {
        let apart = if gated.replicas > 1 && !refuses {
            " The replicas all dip at the same times, by the clock."
        } else {
            ""
        };
        format!(
            "The limit started low, and moved between {} and {}. {how}{apart}",
            number(lowest),
            number(highest)
        )
    })
}

fn pressure(experiment: &Experiment, tally: &Tally) -> String {
    let (peak, dependency) = (count(tally.peak, "call"), experiment.weakest());
    if tally.over_capacity == 0 {
        return format!("The dependency had at most {peak} at once, and was never over capacity.");
    }
    let result = match dependency.excess {
        Excess::Queue => "queued there, where no policy applies",
        Excess::Refuse | Excess::Fail => "got an error",
        Excess::Thrash(_) => "slowed every other call down",
    };
    format!(
        "The dependency had up to {peak} at once. {} arrived when it was full, and {result}.",
        count(tally.over_capacity, "call")
    )
}

fn departures(experiment: &Experiment, gated: Option<&Gated>, tally: &Tally) -> Vec<String> {
    let mut sentences = Vec::new();
    let waiting = tally.ended(Fate::GaveUp) - tally.abandoned;
    if waiting > 0 {
        let callers = count(waiting, "caller");
        sentences
            .push(format!("{callers} gave up at the gate, which cost the dependency nothing."));
    }
    if tally.abandoned > 0 {
        let cancels = gated.is_none_or(|gated| gated.each.on_abandon == Some(Abandon::Cancel));
        let result = match (cancels, experiment.scenario.dependency.stops_when_cancelled) {
            (true, true) => "The dependency stopped working on those.",
            (true, false) if gated.is_some() => {
                "Their permits came back while the dependency worked on, so the limit did not hold."
            }
            _ => "The dependency finished that work for nobody.",
        };
        let callers = count(tally.abandoned, "caller");
        sentences.push(format!("{callers} gave up after the call had started. {result}"));
    }
    sentences
}
