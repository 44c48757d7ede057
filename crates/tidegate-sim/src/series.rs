//! A run as equal slices of time, for charts.

use std::ops::Range;

use crate::{Fate, Nanos, Run, SECOND};

/// What went on in one slice of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Slice {
    /// When it begins.
    pub from: Nanos,
    /// The mean number of calls at the dependency.
    pub in_flight: f64,
    /// The mean number of calls waiting at a gate.
    pub queued: f64,
    /// The answers a second that reached a caller in time.
    pub throughput: f64,
    /// The mean time from making a call to getting one of those answers.
    pub delay: Option<Nanos>,
}

/// Adds up how much of each slice some spans of time cover, in constant time per span.
struct Coverage {
    width: Nanos,
    /// The change in the number of open spans that each slice passes on to the next.
    opened: Vec<f64>,
    /// What those changes add within the slice itself.
    partial: Vec<f64>,
}

impl Coverage {
    fn new(slices: usize, width: Nanos) -> Self {
        Self { width, opened: vec![0.0; slices], partial: vec![0.0; slices] }
    }

    fn add(&mut self, span: Range<Nanos>) {
        for (at, change) in [(span.start, 1.0), (span.end, -1.0)] {
            let slice = (at / self.width) as usize;
            if slice < self.opened.len() {
                self.opened[slice] += change;
                self.partial[slice] +=
                    change * (1.0 - (at % self.width) as f64 / self.width as f64);
            }
        }
    }

    fn means(self) -> impl Iterator<Item = f64> {
        self.opened.into_iter().zip(self.partial).scan(0.0, |open, (opened, partial)| {
            let mean = f64::max(*open + partial, 0.0);
            *open += opened;
            Some(mean)
        })
    }
}

impl Run {
    /// The first `count` slices of this width.
    pub fn slices(&self, count: usize, width: Nanos) -> Vec<Slice> {
        let width = width.max(1);
        let (mut in_flight, mut queued) =
            (Coverage::new(count, width), Coverage::new(count, width));
        let mut answers = vec![(0.0, 0.0); count];
        for call in &self.calls {
            queued.add(call.arrived..call.started.unwrap_or(call.ended));
            if let Some(started) = call.started {
                in_flight.add(started..call.finished);
            }
            // An answer at the very end of a slice was earned in it.
            let slice = answers.get_mut((call.ended.saturating_sub(1) / width) as usize);
            if let (Fate::Answered, Some((count, delay))) = (call.fate, slice) {
                *count += 1.0;
                *delay += (call.ended - call.arrived) as f64;
            }
        }
        (in_flight.means().zip(queued.means()).zip(answers).zip(0..))
            .map(|(((in_flight, queued), (answers, delay)), index)| Slice {
                from: index * width,
                in_flight,
                queued,
                throughput: answers * SECOND / width as f64,
                delay: (answers > 0.0).then(|| (delay / answers) as Nanos),
            })
            .collect()
    }
}
