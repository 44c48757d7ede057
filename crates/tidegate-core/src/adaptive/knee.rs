//! The limit that latency teaches.
//!
//! Up to a dependency's knee, latency is flat. Past it, latency rises in proportion to the calls in
//! flight. So the knee is the load divided by the rise in latency, and the limit *cruises* a little
//! above it, where the dependency always has a next call and any change shows at once.
//!
//! That takes the unloaded latency. It is neither a minimum, which one quick call would poison, nor
//! a moving average, which would absorb the overload. It is measured, in a *dip* below the knee:
//! now and then, and whenever latency does something that the load does not explain.

use super::{
    Bounds, Sample,
    window::{Reading, Window},
};

/// Takes a burst of ordinary size at once, and is four doublings from the default maximum.
const START: f64 = 16.0;
/// The level, as a multiple of the knee, and so also the rise in latency that is aimed at.
const HEADROOM: f64 = 1.2;
/// A rise below this could be chance: the knee has not been reached.
const FLAT: f64 = 1.1;
/// A rise above this is not corrected by degrees, but looked into.
const JUMP: f64 = 1.6;
/// A dip, as a share of the level: far enough under the knee to be sure of it.
const DIP: f64 = 0.63;
/// The deepest first dip. Latency may have jumped for reasons that a lower limit cannot mend.
const DEEPEST_DIP: f64 = 0.3;
/// Two measurements of the unloaded latency that are within this factor agree.
const AGREES: f64 = 1.15;
/// The windows between dips: doubled by each that finds nothing new, from the one to the other.
const SHORTEST_REST: f64 = 8.0;
const LONGEST_REST: f64 = 32.0;

#[derive(Clone, Copy)]
struct Dip {
    limit: f64,
    /// The reading at the load before.
    above: Reading,
    /// Whether that was the cruising level, and not a shallower dip.
    first: bool,
}

impl Dip {
    /// The latency that is as near to falling with the load as to not falling at all.
    fn midway(self) -> f64 {
        self.above.latency * (self.limit / self.above.load).sqrt()
    }
}

pub(super) struct Knee {
    level: f64,
    dip: Option<Dip>,
    window: Window,
    /// Infinite while it is not known. The next window is then taken for it.
    unloaded: f64,
    /// The highest level since the last dip.
    highest: f64,
    /// What the level is multiplied by if latency is flat again.
    growth: f64,
    /// The windows under pressure from one dip to the next, and how many have passed.
    rest: f64,
    rested: f64,
    /// Whether the last window showed a jump. One alone may be a hiccup.
    jumped: bool,
}

fn agree(a: f64, b: f64) -> bool {
    a.max(b) < AGREES * a.min(b)
}

impl Knee {
    pub fn new() -> Self {
        Self {
            level: START,
            dip: None,
            window: Window::new(),
            unloaded: f64::INFINITY,
            highest: 0.0,
            growth: 2.0,
            rest: SHORTEST_REST,
            rested: 0.0,
            jumped: false,
        }
    }

    /// The limit between dips.
    pub fn level(&self) -> f64 {
        self.level
    }

    pub fn limit(&self) -> f64 {
        self.dip.map_or(self.level, |dip| dip.limit)
    }

    /// `limit` is the one in force, which a ceiling may hold below this one.
    pub fn observe(&mut self, sample: &Sample, limit: usize, bounds: Bounds) {
        let unloaded = self.unloaded;
        let alarm = match self.dip {
            None => JUMP * unloaded,
            // A long dip is cut short once it is clearly not helping.
            Some(dip) if self.window.is_long() => dip.midway().max(AGREES * AGREES * unloaded),
            Some(_) => f64::INFINITY,
        };
        let Some(reading) = self.window.add(sample, limit, alarm) else { return };
        self.level = bounds.clamp(self.level);
        let before = self.limit();
        match self.dip.take() {
            Some(dip) => self.end_dip(dip, reading, unloaded, bounds),
            None => self.cruise(reading, unloaded, bounds),
        }
        self.level = bounds.clamp(self.level);
        if !agree(before, self.limit()) {
            self.window.restart(sample.now);
        }
    }

    fn cruise(&mut self, reading: Reading, unloaded: f64, bounds: Bounds) {
        // Load never makes calls quicker, so the dependency has changed.
        let quicker = reading.latency * AGREES * AGREES < unloaded;
        let was_known = unloaded.is_finite();
        let unloaded = if quicker { reading.latency } else { unloaded };
        self.unloaded = unloaded;
        let rise = reading.latency / unloaded;
        self.highest = self.highest.max(self.level);
        // A dependency that refuses before it slows down leaves little for a dip to find.
        let under_ceiling = reading.filled && reading.load * HEADROOM < self.level;
        if reading.pressed {
            self.rested += if under_ceiling { 0.25 } else { 1.0 };
        }
        let jumped_before = std::mem::replace(&mut self.jumped, rise > JUMP);
        if self.jumped && !jumped_before {
            return;
        }
        // A level that keeps falling to no effect is chasing a latency that is no longer to be had.
        let sinking = self.level * HEADROOM * FLAT < self.highest;
        let in_doubt = (quicker && was_known) || sinking || self.rested >= self.rest;

        if self.jumped && !reading.filled && reading.load < self.level / 2.0 {
            // So few calls are hardly the cause, and a dip would turn them away. Only close in.
            self.level = (self.level / 2.0).max(START.min(self.level));
            self.highest = self.level;
        } else if self.jumped || (in_doubt && reading.pressed) {
            self.begin_dip(reading, if under_ceiling { 1.0 } else { rise }, true, bounds);
        } else if reading.filled && rise < FLAT {
            let wanted = (self.level * self.growth).max(self.level + 0.5);
            self.level = wanted.min(2.0 * reading.load).max(self.level);
            self.growth = (self.growth * self.growth).min(2.0);
        } else if reading.filled && !under_ceiling {
            self.level *= (HEADROOM / rise).sqrt();
            self.growth = self.growth.sqrt().max(FLAT);
        }
    }

    fn begin_dip(&mut self, above: Reading, rise: f64, first: bool, bounds: Bounds) {
        let depth = (DIP * HEADROOM / rise).clamp(DEEPEST_DIP, DIP);
        let limit = bounds.clamp((above.load * depth).round());
        self.dip = Some(Dip { limit, above, first });
    }

    fn end_dip(&mut self, dip: Dip, reading: Reading, unloaded: f64, bounds: Bounds) {
        let Dip { limit, above, first } = dip;
        let confirmed = agree(reading.latency, unloaded);
        let near = confirmed || agree(reading.latency, unloaded * AGREES);
        // It fell with the load, so this may still be past the knee.
        if !near && reading.latency < dip.midway() && limit > bounds.min {
            return self.begin_dip(reading, reading.latency / unloaded, false, bounds);
        }
        let unloaded = if confirmed { (unloaded + reading.latency) / 2.0 } else { reading.latency };
        self.unloaded = if reading.rough { f64::INFINITY } else { unloaded };
        let rise = above.latency / unloaded;
        let knee = (above.load / rise.max(1.0)).max(limit);
        // If the dip did not help, the load was not the cause, and the level goes back.
        (self.level, self.growth) = if reading.rough {
            (self.highest, FLAT)
        } else if first && rise < FLAT {
            (self.highest, self.growth)
        } else {
            (HEADROOM * knee, HEADROOM)
        };
        self.rest = if confirmed { (self.rest * 2.0).min(LONGEST_REST) } else { SHORTEST_REST };
        (self.rested, self.highest, self.jumped) = (0.0, 0.0, false);
    }
}
