//! The first search for the knee.
//!
//! The level starts so low that its latency is probably the unloaded one, and doubles until latency
//! clearly rises. A doubling past the knee has a large effect, so a few calls are enough for each
//! step, and a small dependency is found in tens of calls. If a rise may be chance, the level steps
//! back and tries again.
//!
//! So few calls have no useful mean, which a single slow one decides. The steps are compared by
//! the logarithms of their latencies instead.

use super::window::Reading;

/// Two slots is the smallest common size of a model server. A start above a dependency's capacity
/// would take the wait there for part of its unloaded latency.
pub(super) const START: f64 = 2.0;
/// A smaller rise than this many doublings, which is 12%, is never taken for the knee.
const LEAST_RISE: f64 = 0.165;
/// The standard errors by which latency must rise for that to be suspected, to be sure, and to be
/// sure after a single try. To stop too soon is costly, since later steps take many more calls.
const SUSPECT: f64 = 1.1;
const SURE: f64 = 3.0;
const SURE_AT_ONCE: f64 = 4.5;
/// A rise that is still only suspected after this many tries is too small to stop for.
const TRIES: u32 = 5;

/// The base 2 logarithms of some latencies.
#[derive(Clone, Copy, Default)]
struct Logarithms {
    calls: f64,
    sum: f64,
    squares: f64,
}

impl Logarithms {
    /// The number of calls after which older ones begin to be forgotten.
    const MEMORY: f64 = 256.0;

    /// Right to 1% of the latency, at a fraction of the cost of [`f64::log2`].
    #[inline]
    fn add(&mut self, latency: f64) {
        let bits = latency.to_bits();
        let fraction = f64::from_bits((bits << 12 >> 12) | 1_f64.to_bits()) - 1.0;
        let logarithm =
            f64::from((bits >> 52) as i32 - 1023) + fraction * (1.346 - 0.346 * fraction);
        self.calls += 1.0;
        self.sum += logarithm;
        self.squares += logarithm * logarithm;
    }

    fn merge(&mut self, newer: Self) {
        let kept = (Self::MEMORY / self.calls).min(1.0);
        self.calls = self.calls * kept + newer.calls;
        self.sum = self.sum * kept + newer.sum;
        self.squares = self.squares * kept + newer.squares;
    }

    fn mean(self) -> f64 {
        self.sum / self.calls
    }

    /// The sum of the squared distances from the mean.
    fn spread(self) -> f64 {
        (self.squares - self.sum * self.mean()).max(0.0)
    }

    /// How far the mean is above the `other`'s, and the standard error of that.
    fn rise_over(self, other: Self) -> (f64, f64) {
        let variance = (self.spread() + other.spread()) / (self.calls + other.calls - 2.0);
        (self.mean() - other.mean(), (variance / self.calls + variance / other.calls).sqrt())
    }
}

pub(super) enum RampStep {
    /// The search goes on at this level. `flat` says that the reading showed the unloaded latency.
    To { level: f64, flat: bool },
    /// The search is over, since latency has risen.
    Rose,
}

#[derive(Default)]
pub(super) struct Ramp {
    /// The calls of the window that is being measured.
    window: Logarithms,
    /// Those of the levels at which latency was flat.
    flat: Logarithms,
    /// Those of the level at which a rise is suspected, and how often it has been tried.
    suspect: Logarithms,
    tries: u32,
    /// Whether the level has stepped back from there.
    stepped_back: bool,
}

impl Ramp {
    /// Takes in the latency of a call that the window has counted.
    #[inline]
    pub fn add(&mut self, latency: f64) {
        self.window.add(latency);
    }

    pub fn begin_window(&mut self) {
        self.window = Logarithms::default();
    }

    /// Judges the window that has just been read at `level`.
    pub fn step(&mut self, level: f64, reading: Reading) -> RampStep {
        let window = std::mem::take(&mut self.window);
        let next = if reading.filled { (2.0 * level.min(reading.load)).max(level) } else { level };
        if self.flat.calls == 0.0 || std::mem::take(&mut self.stepped_back) {
            self.flat.merge(window);
            return RampStep::To { level: next, flat: true };
        }
        self.suspect.merge(window);
        self.tries += 1;
        let (rise, error) = self.suspect.rise_over(self.flat);
        let sure = if self.tries == 1 { SURE_AT_ONCE } else { SURE };
        if rise > LEAST_RISE.max(sure * error) {
            return RampStep::Rose;
        }
        if rise > LEAST_RISE.max(SUSPECT * error) && self.tries < TRIES {
            // The next window goes to whichever of the two has had fewer calls.
            self.stepped_back = reading.filled && self.flat.calls < self.suspect.calls;
            return RampStep::To {
                level: if self.stepped_back { level / 2.0 } else { level },
                flat: false,
            };
        }
        let suspect = std::mem::take(&mut self.suspect);
        let flat = rise <= (SUSPECT * error).max(LEAST_RISE / 2.0);
        if flat {
            self.flat.merge(suspect);
        }
        self.tries = 0;
        RampStep::To { level: next, flat }
    }
}
