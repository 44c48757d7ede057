//! Describing what is being called.

use std::{f64::consts::TAU, time::Duration};

use crate::{Nanos, nanos};

/// How long a call takes when it has a worker to itself.
#[derive(Clone, Copy, Debug)]
pub struct Latency {
    /// The median.
    pub median: Duration,
    /// The sigma of a lognormal spread about it. At zero every call takes the same time.
    pub sigma: f64,
    /// A share of calls that have another median.
    pub slow: Option<(f64, Duration)>,
}

impl Latency {
    /// Every call takes this long.
    pub fn constant(time: Duration) -> Self {
        Self::lognormal(time, 0.0)
    }

    /// Calls vary about a median.
    pub fn lognormal(median: Duration, sigma: f64) -> Self {
        Self { median, sigma, slow: None }
    }

    /// Calls vary, and take this long on average.
    pub fn with_mean(mean: Duration, sigma: f64) -> Self {
        Self::lognormal(mean.div_f64((sigma * sigma / 2.0).exp()), sigma)
    }

    /// The mean.
    pub fn mean(&self) -> Duration {
        let (share, slow) = self.slow.unwrap_or_default();
        (self.median.mul_f64(1.0 - share) + slow.mul_f64(share))
            .mul_f64((self.sigma * self.sigma / 2.0).exp())
    }

    pub(crate) fn draw(&self, random: &mut fastrand::Rng) -> Nanos {
        let slow = self.slow.filter(|(share, _)| random.f64() < *share);
        let median = nanos(slow.map_or(self.median, |(_, median)| median));
        if self.sigma == 0.0 {
            return median;
        }
        let normal = (2.0 * exponential(random)).sqrt() * (TAU * random.f64()).cos();
        (median as f64 * (self.sigma * normal).exp()) as Nanos
    }
}

/// An exponentially distributed number with a mean of 1.
pub(crate) fn exponential(random: &mut fastrand::Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

/// What a dependency does with calls beyond its capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Excess {
    /// They wait there for a worker, in arrival order and without bound.
    Queue,
    /// It answers "overloaded".
    Refuse,
    /// It fails them, with an error that does not say why.
    Fail,
    /// All calls share the workers, and each one in excess multiplies throughput by this.
    Thrash(f64),
}

/// A simulated service.
#[derive(Clone, Copy, Debug)]
pub struct Dependency {
    /// The calls that it can work on at once.
    pub capacity: usize,
    /// How long each takes.
    pub latency: Latency,
    /// What it does with more.
    pub excess: Excess,
    /// How long an error or an "overloaded" takes to come back.
    pub error_latency: Duration,
    /// How long a success takes to come back, once its worker is free again.
    pub answer_latency: Duration,
    /// The share of calls that fail, whatever the load.
    pub failing: f64,
    /// The share of calls answered "overloaded", whatever the load.
    pub refusing: f64,
    /// A quota of calls a second, with a second's worth of burst. The rest are "overloaded".
    pub quota: Option<f64>,
    /// Whether it stops working on a call that is cancelled. Most services do not.
    pub stops_when_cancelled: bool,
}

impl Dependency {
    /// One that queues what it cannot take, and never fails.
    pub fn new(capacity: usize, latency: Latency) -> Self {
        Self {
            capacity,
            latency,
            excess: Excess::Queue,
            error_latency: Duration::from_millis(1),
            answer_latency: Duration::ZERO,
            failing: 0.0,
            refusing: 0.0,
            quota: None,
            stops_when_cancelled: false,
        }
    }

    /// The most calls a second that it can answer.
    pub fn throughput(&self) -> f64 {
        let of_workers = self.capacity as f64 / self.latency.mean().as_secs_f64();
        self.quota.map_or(of_workers, |quota| quota.min(of_workers))
    }
}
