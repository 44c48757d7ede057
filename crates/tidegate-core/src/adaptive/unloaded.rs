//! The dependency's unloaded latency, and how far solo dips can be trusted to measure it.
//!
//! Among many replicas a solo dip cannot lower the load enough, and takes the others' load for a
//! slower dependency. So once a solo dip has raised the estimate, there is no other until the
//! scheduled dips have checked it. If they find it too high, the dependency is *crowded* with other
//! replicas, and solo dips are given up for a while.

use super::{
    mean::{AGREES, Mean},
    schedule::Measurement,
    window::Window,
};

/// The checks for which a dependency counts as crowded.
const CROWDED_FOR: u32 = 32;
/// The standard errors by which a check must differ from the estimate to replace it.
const CLEAR: f64 = 2.4;
/// Those by which it must be lower to show a crowd, if nothing else has suggested one.
const SURE: f64 = 3.5;
/// The calls, for each unit of squared variation, before a check can say anything.
const FEWEST: f64 = 8.0;
/// It takes this many to lower the estimate, as a few calls are often all quick ones.
const FEWEST_TO_LOWER: f64 = 16.0;

/// How much the dependency's calls vary.
#[derive(Clone, Copy)]
pub(super) struct Variability {
    /// Latency's squared coefficient of variation.
    variation: f64,
    /// The calls that a precise mean takes.
    precise_calls: f64,
    /// Whether that is hundreds, so that a check may well be wrong by chance.
    vary_widely: bool,
}

impl Variability {
    /// As `window` has seen it, while latency had risen by the factor `rise`.
    pub fn of(window: &Window, rise: f64) -> Self {
        // A queue adds much the same wait to every call, which hides how much they vary.
        let hidden = if window.is_long() { rise.clamp(1.0, 1.5).powi(2) } else { 1.0 };
        Self {
            variation: window.variation() * hidden,
            precise_calls: window.precise_calls(),
            vary_widely: window.is_long(),
        }
    }
}

#[derive(Default)]
pub(super) struct Unloaded {
    /// It has no calls while it is not known.
    estimate: Mean,
    /// The calls of the scheduled dips since the last check. One dip may have very few.
    unchecked: Mean,
    /// Whether the scheduled dips agree with the estimate.
    is_borne_out: bool,
    /// Whether the estimate has been raised without the other replicas dipping, and not checked.
    awaits_check: bool,
    /// The checks for which the dependency still counts as crowded.
    crowded_for: u32,
}

impl Unloaded {
    /// Infinite while it is not known.
    pub fn latency(&self) -> f64 {
        if self.estimate.calls > 0.0 { self.estimate.latency } else { f64::INFINITY }
    }

    pub fn calls(&self) -> f64 {
        self.estimate.calls
    }

    /// Takes in calls that agree with the estimate. Its own count as `memory` at most.
    pub fn refine(&mut self, mean: Mean, memory: f64) {
        self.estimate.merge(mean, memory);
    }

    pub fn replace(&mut self, mean: Mean) {
        (self.estimate, self.unchecked) = (mean, Mean::default());
    }

    pub fn is_crowded(&self) -> bool {
        self.crowded_for > 0
    }

    /// Whether nothing suggests that other replicas load the dependency.
    pub fn seems_alone(&self) -> bool {
        self.is_borne_out && !self.is_crowded()
    }

    pub fn awaits_check(&self) -> bool {
        self.awaits_check
    }

    /// Holds solo dips back until the estimate has been checked.
    pub fn await_check(&mut self) {
        (self.awaits_check, self.is_borne_out) = (true, false);
    }

    /// The factor by which a scheduled dip allows for other replicas' load in the estimate.
    ///
    /// Where calls `vary_widely` a check takes many dips, so there is no time to find the right
    /// depth by degrees.
    pub fn margin(&self, vary_widely: bool) -> f64 {
        match (self.is_borne_out, self.is_crowded()) {
            (true, false) => 1.0,
            (true, true) => 1.5,
            (false, false) if !vary_widely => AGREES,
            (false, _) => 3.0,
        }
    }

    /// Takes in a scheduled dip. Returns the factor by which the estimate changed.
    pub fn check(&mut self, dip: Measurement, calls: Variability) -> f64 {
        let (before, estimate, variation) = (self.latency(), self.estimate, calls.variation);
        let error = |mean: Mean| mean.error_against(estimate, variation);
        let is_lower = |mean: Mean, errors: f64| {
            mean.calls >= FEWEST_TO_LOWER * variation
                && mean.latency < before * (1.0 - errors * error(mean)).min(1.0 / AGREES)
        };
        let mut found = self.unchecked;
        found.merge(dip.mean, f64::INFINITY);
        let is_enough = found.calls >= FEWEST * variation;
        let is_higher = found.latency > before * (CLEAR * error(found)).exp().max(AGREES);

        if let Some(lower) = [found, dip.mean].into_iter().find(|mean| is_lower(*mean, CLEAR)) {
            let is_crowded = (self.awaits_check && !calls.vary_widely)
                || self.is_crowded()
                || is_lower(lower, SURE);
            self.conclude(lower, false);
            self.crowded_for = if is_crowded { CROWDED_FOR } else { 0 };
        } else if !dip.is_drained && dip.mean.latency > AGREES * before {
            return 1.0;
        } else if dip.is_drained && is_enough && is_higher {
            // Where a solo dip can be trusted it measures better, and goes deeper if it has to.
            self.conclude(if self.is_crowded() { found } else { estimate }, false);
        } else if found.calls >= (calls.precise_calls / 2.0).min(estimate.calls) {
            self.refine(found, calls.precise_calls.max(found.calls));
            self.conclude(self.estimate, true);
        } else {
            self.unchecked = found;
            if is_enough && found.latency * AGREES >= before {
                self.awaits_check = false;
                self.is_borne_out |= !self.is_crowded();
            }
        }
        self.latency() / before
    }

    fn conclude(&mut self, estimate: Mean, is_borne_out: bool) {
        self.replace(estimate);
        (self.is_borne_out, self.awaits_check) = (is_borne_out, false);
        self.crowded_for = self.crowded_for.saturating_sub(1);
    }
}
