//! The adaptive limit, which finds a dependency's capacity from how its calls end.
//!
//! A `Search` does the learning. A gate on its own runs one on its own calls. Gates that share a
//! store only record their calls, and one replica runs a [`DeploymentLimit`] on those of all.

mod ceiling;
mod deployment;
mod dip;
mod experiment;
mod failures;
mod knee;
mod mean;
mod ramp;
mod recorder;
mod sample;
mod schedule;
mod search;
mod unloaded;
mod window;

pub(crate) use self::sample::Sample;
pub use self::{
    deployment::{DeploymentLimit, Relayed},
    recorder::{AdaptiveDemand, Samples},
};
use self::{
    recorder::Recorder,
    sample::{Bounds, Observation},
    search::Search,
};
use crate::time::Nanos;

/// One gate's adaptive limit.
pub(crate) struct Adaptive {
    search: Search,
    /// Set while the limit is the deployment's. The search then rests.
    recorder: Option<Recorder>,
}

impl Adaptive {
    pub fn new(min: usize, max: usize) -> Self {
        Self { search: Search::for_replica(Bounds::new(min, max)), recorder: None }
    }

    /// Keeps what has been learnt.
    pub fn set_bounds(&mut self, min: usize, max: usize) {
        self.search.set_bounds(Bounds::new(min, max));
    }

    /// Says how long after the Unix epoch the engine's time was zero. Replicas that agree on the
    /// time of day dip together.
    pub fn set_origin(&mut self, origin: Nanos) {
        self.search.set_origin(origin);
    }

    /// There is none while the deployment's limit applies, since the store enforces that one.
    #[inline]
    pub fn limit(&self) -> usize {
        if self.recorder.is_some() { usize::MAX } else { self.search.limit() }
    }

    /// Learns from a call that has just ended. Returns whether the store should hear of it.
    #[inline]
    pub fn observe(&mut self, sample: Sample) -> bool {
        if let Some(recorder) = &mut self.recorder {
            return recorder.record(sample);
        }
        let filled = sample.fills(self.search.limit());
        self.search.observe(&Observation { sample, filled, takes_effect: sample.now });
        false
    }

    /// Gives up this gate's own limit, and records its calls for the deployment's instead.
    pub fn follow_deployment(&mut self) {
        self.recorder.get_or_insert_default();
    }

    pub fn demand(&self) -> AdaptiveDemand {
        let recorder = self.recorder.as_ref();
        AdaptiveDemand {
            min: self.search.bounds().min as usize,
            follows_deployment: recorder.is_some(),
            has_samples: recorder.is_some_and(|recorder| !recorder.is_empty()),
            is_urgent: recorder.is_some_and(Recorder::is_urgent),
        }
    }

    /// The calls that have ended since it was last asked.
    pub fn take_samples(&mut self, now: Nanos) -> Samples {
        self.recorder.as_mut().map(|recorder| recorder.take(now)).unwrap_or_default()
    }
}
