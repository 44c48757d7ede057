//! How long calls have lately held their permits.

use super::Nanos;

/// The estimates follow about this many recent calls.
const MEMORY: u32 = 16;
/// Nobody is refused on fewer samples than this.
const TRUSTED: u32 = 8;

#[derive(Default)]
pub(super) struct RecentHolds {
    samples: u32,
    mean: f64,
    /// The mean distance from the mean.
    spread: f64,
}

impl RecentHolds {
    pub fn record(&mut self, held: Nanos) {
        let error = held as f64 - self.mean;
        let step = if self.samples < MEMORY {
            self.samples += 1;
            1.0 / f64::from(self.samples)
        } else {
            1.0 / f64::from(MEMORY)
        };
        self.mean += error * step;
        if self.samples > 1 {
            // The added nanosecond keeps a constant hold from decaying this into subnormals.
            self.spread += (error.abs() + 1.0 - self.spread) * step;
        }
    }

    pub fn mean(&self) -> Option<Nanos> {
        (self.samples > 0).then_some(self.mean as Nanos)
    }

    /// A time that few calls beat. It is zero where calls differ too much to tell.
    pub fn quick(&self) -> Nanos {
        if self.samples < TRUSTED { 0 } else { (self.mean - self.spread) as Nanos }
    }
}
