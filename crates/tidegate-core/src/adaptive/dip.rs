//! A dip: a spell at a limit under the knee, in which the unloaded latency can be measured.

use super::{sample::Bounds, window::Reading};

/// The level, as a multiple of the knee, and so also the rise in latency that is aimed at.
pub(super) const HEADROOM: f64 = 1.2;
/// A dip, as a share of the level: far enough under the knee to be sure of it.
const USUAL_DEPTH: f64 = 0.63;
/// The deepest first dip. Latency may have jumped for reasons that a lower limit cannot mend.
pub(super) const DEEPEST_DIP: f64 = 0.3;

/// The limit to dip to from this `load`, at which latency had risen by the factor `rise`.
pub(super) fn dip_limit(load: f64, rise: f64, bounds: &Bounds) -> f64 {
    bounds.clamp((load * (USUAL_DEPTH * HEADROOM / rise).clamp(DEEPEST_DIP, USUAL_DEPTH)).round())
}

/// A dip that one limit takes at a time of its own choosing. It lasts for one window.
#[derive(Clone, Copy)]
pub(super) struct SoloDip {
    pub limit: f64,
    /// The reading at the load before.
    pub above: Reading,
    /// Whether that was the cruising level, and not a shallower dip.
    pub first: bool,
}

impl SoloDip {
    pub fn new(above: Reading, rise: f64, first: bool, bounds: &Bounds) -> Self {
        Self { limit: dip_limit(above.load, rise, bounds), above, first }
    }

    /// The latency that is as near to falling with the load as to not falling at all.
    pub fn midway(self) -> f64 {
        self.above.latency * (self.limit / self.above.load).sqrt()
    }
}
