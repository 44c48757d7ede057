//! The limit that latency teaches.
//!
//! Up to a dependency's knee, latency is flat. Past it, latency rises in proportion to the calls in
//! flight. So the knee is the load divided by the rise in latency, and the limit *cruises* a little
//! above it, where the dependency always has a next call and any change shows at once.
//!
//! That takes the unloaded latency. It is neither a minimum, which one quick call would poison, nor
//! a moving average, which would absorb the overload. It is measured: first on the [`Ramp`] up, and
//! then in *dips* below the knee. There are two kinds of dip.
//!
//! - A *scheduled* dip comes when the [`Schedule`] says, so that all replicas take it together.
//! - A [`SoloDip`] comes at once when latency does something that the load does not explain.
//!
//! A limit for a whole deployment has no schedule, since each of its dips is everyone's.

use std::mem::take;

use super::{
    dip::{DEEPEST_DIP, HEADROOM, SoloDip, dip_limit},
    mean::{AGREES, Mean, agree},
    ramp::{Ramp, RampStep, START},
    sample::{Bounds, Observation},
    schedule::{DipEvent, Measurement, Schedule},
    unloaded::{Unloaded, Variability},
    window::{Reading, Window},
};
use crate::time::Nanos;

/// A rise below this could be chance: the knee has not been reached.
const FLAT: f64 = 1.1;
/// A rise above this is not corrected by degrees, but looked into.
const JUMP: f64 = 1.6;
/// Without a schedule, the windows between dips: doubled by each that finds nothing new, from the
/// one to the other.
const SHORTEST_REST: f64 = 8.0;
const LONGEST_REST: f64 = 32.0;
/// A replica joins one in this many scheduled dips if it seems to be alone, and one in this many if
/// a ceiling or the maximum holds it back. It joins them all while latency is well over its aim.
const DIPS_ALONE: u64 = 4;
const DIPS_HELD_BACK: u64 = 8;
/// The windows for which the level may creep up before the ramp's unloaded latency is doubted.
const MOST_CREPT: u32 = 3;
/// A level that few calls reach is not lowered under this, which takes a burst of ordinary size.
const ROOM_FOR_A_BURST: f64 = 16.0;

pub(super) struct Knee {
    level: f64,
    /// The first search, until it is over.
    ramp: Option<Ramp>,
    /// The solo dip that is under way.
    dip: Option<SoloDip>,
    schedule: Schedule,
    /// False for a deployment, whose schedule is never given a pace.
    is_scheduled: bool,
    window: Window,
    /// The last reading at the level.
    last: Option<Reading>,
    /// While it is not known, the next window is taken for it.
    unloaded: Unloaded,
    /// Whether it comes from too few of the ramp's calls, and the next window is to replace it.
    is_provisional: bool,
    /// The highest level since the last dip.
    highest: f64,
    /// What the level is multiplied by if latency is flat again.
    growth: f64,
    /// The windows under pressure from one dip to the next, and how many have passed.
    rest: f64,
    rested: f64,
    /// Whether the last window showed a jump. One alone may be a hiccup.
    jumped: bool,
    /// The windows since the ramp that have raised the level by degrees, if none has lowered it.
    crept: Option<u32>,
}

impl Knee {
    pub fn for_replica() -> Self {
        Self {
            level: START,
            ramp: Some(Ramp::default()),
            dip: None,
            schedule: Schedule::new(),
            is_scheduled: true,
            window: Window::new(true),
            last: None,
            unloaded: Unloaded::default(),
            is_provisional: false,
            highest: 0.0,
            growth: 2.0,
            rest: SHORTEST_REST,
            rested: 0.0,
            jumped: false,
            crept: Some(0),
        }
    }

    /// It goes on from the `level` that another has found.
    pub fn for_deployment(level: Option<f64>) -> Self {
        let mut knee =
            Self { is_scheduled: false, window: Window::new(false), ..Self::for_replica() };
        if let Some(level) = level {
            // The first window may be past the knee, so a dip follows it at once.
            knee = Self { level, ramp: None, growth: FLAT, rested: SHORTEST_REST, ..knee };
            knee.aim_window();
        }
        knee
    }

    pub fn set_origin(&mut self, origin: Nanos) {
        self.schedule.set_origin(origin);
    }

    /// The limit between dips.
    pub fn level(&self) -> f64 {
        self.level
    }

    pub fn limit(&self) -> f64 {
        self.own_limit().min(self.schedule.limit().unwrap_or(f64::INFINITY))
    }

    /// Discards the calls so far, and all that start before `from`.
    pub fn begin_window(&mut self, from: Nanos) {
        self.window.restart(from);
        if let Some(ramp) = &mut self.ramp {
            ramp.begin_window();
        }
    }

    fn own_limit(&self) -> f64 {
        self.dip.map_or(self.level, |dip| dip.limit)
    }

    /// Takes in a call, whose latency counts if it `succeeded`. Returns whether the limit may
    /// have changed.
    #[inline]
    pub fn observe(&mut self, call: &Observation, succeeded: bool, bounds: &Bounds) -> bool {
        if !self.schedule.is_quiet(call.sample.now) {
            return self.observe_in_scheduled_dip(call, succeeded, bounds);
        }
        self.measure(call, succeeded, bounds)
    }

    #[inline]
    fn measure(&mut self, call: &Observation, measured: bool, bounds: &Bounds) -> bool {
        let counts = measured && self.window.includes(&call.sample);
        if let Some(ramp) = self.ramp.as_mut().filter(|_| counts) {
            ramp.add(call.sample.latency());
        }
        self.window.add(call, counts) && self.read_window(call, bounds)
    }

    #[inline(never)]
    fn observe_in_scheduled_dip(
        &mut self,
        call: &Observation,
        succeeded: bool,
        bounds: &Bounds,
    ) -> bool {
        let counts = succeeded && !self.schedule.disturbed(&call.sample);
        let event = self.schedule.observe(&call.sample, succeeded);
        match event {
            Some(DipEvent::Due(number)) => {
                let limit = self.scheduled_limit(number, bounds);
                self.schedule.join(call.sample.now, limit);
            }
            Some(DipEvent::Measured(dip)) => self.end_scheduled_dip(call.takes_effect, dip, bounds),
            Some(DipEvent::Over) | None => {}
        }
        self.measure(call, counts, bounds) || event.is_some()
    }

    #[inline(never)]
    fn read_window(&mut self, call: &Observation, bounds: &Bounds) -> bool {
        let Some(reading) = self.window.read(call) else { return false };
        self.level = bounds.clamp(self.level);
        let (before, now) = (self.own_limit(), call.sample.now);
        if let Some(dip) = self.dip.take() {
            self.end_solo_dip(dip, reading, bounds);
        } else {
            self.last = Some(reading);
            if self.is_scheduled {
                let usual = reading.latency.min(HEADROOM * FLAT * self.unloaded.latency());
                self.schedule.set_pace(now, reading.latency, usual, self.window.variation());
            }
            match self.ramp.take() {
                Some(ramp) => self.climb(ramp, reading, bounds),
                None => self.cruise(reading, bounds),
            }
        }
        self.level = bounds.clamp(self.level);
        // Many windows of quick calls could pass before a deployment's change took effect.
        let is_late = (call.takes_effect - now) as f64 > reading.latency / 2.0;
        if is_late || !agree(before, self.own_limit()) {
            self.begin_window(call.takes_effect);
        }
        self.aim_window();
        true
    }

    fn aim_window(&mut self) {
        let unloaded = self.unloaded.latency();
        let alarm = match (self.dip, self.last) {
            _ if self.ramp.is_some() => f64::INFINITY,
            // Past this, the window is not merely correcting the ramp's few calls.
            (None, Some(last)) if self.is_provisional => {
                let error = (self.window.variation() / self.unloaded.calls()).sqrt();
                AGREES * last.latency.max(unloaded * (2.0 * error).exp())
            }
            (None, _) => JUMP * unloaded,
            // A long dip is cut short once it is clearly not helping.
            (Some(dip), _) if self.window.is_long() => dip.midway().max(AGREES * AGREES * unloaded),
            (Some(_), _) => f64::INFINITY,
        };
        self.window.aim(alarm, self.ramp.is_some());
    }

    fn climb(&mut self, mut ramp: Ramp, reading: Reading, bounds: &Bounds) {
        let (step, is_long) = (ramp.step(self.level, reading), self.window.is_long());
        // Calls that vary widely are all taken, as picking the flat windows would pick quick calls.
        if matches!(step, RampStep::To { flat, .. } if flat || is_long) {
            self.unloaded.refine(reading.mean(), self.window.precise_calls());
        }
        let under_ceiling = self.is_under_ceiling(reading);
        let is_held_back = under_ceiling || (reading.filled && self.level >= bounds.max);
        match step {
            RampStep::To { level, .. } if !is_held_back => {
                (self.level, self.ramp) = (level, Some(ramp))
            }
            // Calls have become slower under a light load, so the comparison begins again.
            RampStep::Rose if !reading.filled && reading.load <= self.level / 2.0 => {
                self.unloaded.replace(reading.mean());
                self.ramp = Some(Ramp::default());
            }
            // The last flat level is measured in full, and the next one tried is half way back up.
            RampStep::Rose if reading.filled && is_long && !under_ceiling => {
                (self.level, self.growth) = (reading.load / 2.0, 1.5);
            }
            RampStep::Rose if reading.filled && !is_long => {
                let rise = (reading.latency / self.unloaded.latency()).clamp(HEADROOM, 2.0);
                (self.level, self.growth) = (HEADROOM * reading.load / rise, HEADROOM);
            }
            RampStep::To { .. } | RampStep::Rose => {}
        }
        self.is_provisional = self.ramp.is_none() && is_long;
    }

    fn cruise(&mut self, reading: Reading, bounds: &Bounds) {
        let (before, was_provisional) = (self.unloaded.latency(), take(&mut self.is_provisional));
        // Load never makes calls quicker, so the dependency has changed.
        let quicker = reading.latency * AGREES * AGREES < before;
        if quicker || (was_provisional && !reading.rough) {
            self.unloaded.replace(reading.mean());
            self.doubt_if_raised(JUMP * before);
        }
        let rise = reading.latency / self.unloaded.latency();
        self.highest = self.highest.max(self.level);
        // A dependency that refuses before it slows down leaves little for a dip to find.
        let under_ceiling = self.is_under_ceiling(reading);
        if reading.pressed && !self.is_scheduled {
            self.rested += if under_ceiling { 0.25 } else { 1.0 };
        }
        let jumped_before = std::mem::replace(&mut self.jumped, rise > JUMP);
        if self.jumped && !jumped_before {
            return;
        }
        // A level that keeps falling to no effect is chasing a latency that is no longer to be had.
        let sinking = self.level * HEADROOM * FLAT < self.highest;
        let has_changed = quicker && before.is_finite() && !was_provisional;
        // One that keeps creeping up with no effect has too low an unloaded latency from the ramp.
        let is_under_aim = reading.filled
            && !under_ceiling
            && !self.window.is_long()
            && rise < self.aimed_rise(self.level);
        self.crept =
            self.crept.filter(|_| is_under_aim).map(|crept| crept + u32::from(rise >= FLAT));
        let in_doubt =
            has_changed || sinking || self.crept >= Some(MOST_CREPT) || self.rested >= self.rest;
        let may_dip = !self.unloaded.awaits_check() && !self.unloaded.is_crowded();

        if self.jumped && !reading.filled && reading.load < self.level / 2.0 {
            // So few calls are hardly the cause, and a dip would turn them away. Only close in.
            self.level = (self.level / 2.0).max(ROOM_FOR_A_BURST.min(self.level));
            self.highest = self.level;
        } else if may_dip && (self.jumped || (in_doubt && reading.pressed)) {
            let rise = if under_ceiling { 1.0 } else { rise };
            self.dip = Some(SoloDip::new(reading, rise, true, bounds));
            self.crept = None;
            // The calls of a scheduled dip may date from before whatever has changed.
            self.schedule.stop_measuring();
        } else if reading.filled && rise < FLAT {
            self.grow(reading);
        } else if self.jumped || (reading.filled && !under_ceiling) {
            let from = if self.jumped { self.level.min(reading.load) } else { self.level };
            let step = (self.aimed_rise(from) / rise).sqrt();
            self.level = (from * step).max(DEEPEST_DIP * self.highest);
            self.growth = self.growth.sqrt().max(FLAT);
        }
    }

    /// Among many replicas latency looks flat to some by chance, so there growth speeds up slowly.
    fn grow(&mut self, reading: Reading) {
        let growth = if self.unloaded.awaits_check() { FLAT } else { self.growth };
        let wanted = (self.level * growth).max(self.level + 0.5);
        self.level = wanted.min(2.0 * reading.load).max(self.level);
        self.growth = growth.powf(if self.unloaded.is_crowded() { 1.25 } else { 2.0 }).min(2.0);
    }

    /// The rise in latency at which this `level` would stay as it is. All replicas see the same
    /// latency, so to let a small level put up with more than a large one evens out their shares.
    fn aimed_rise(&self, level: f64) -> f64 {
        if self.is_scheduled { 1.12 + 0.3 / level.sqrt() } else { HEADROOM }
    }

    fn is_under_ceiling(&self, reading: Reading) -> bool {
        reading.filled && reading.load * HEADROOM < self.level.round()
    }

    /// Has the unloaded latency checked if it is now over `most`, since other replicas' load may be why.
    fn doubt_if_raised(&mut self, most: f64) {
        if self.is_scheduled && self.unloaded.latency() > most {
            self.unloaded.await_check();
        }
    }

    /// The limit for the scheduled dip with this `number`, if it is worth joining.
    fn scheduled_limit(&self, number: u64, bounds: &Bounds) -> Option<f64> {
        let last = self.last.filter(|_| self.unloaded.calls() > 0.0 && self.dip.is_none())?;
        let rise = last.latency / self.unloaded.latency();
        let held_back = self.is_under_ceiling(last) || self.level >= bounds.max;
        let (every, margin) = match (held_back, self.unloaded.seems_alone()) {
            (true, _) => (DIPS_HELD_BACK, 1.0),
            (false, true) => (DIPS_ALONE, 1.0),
            (false, false) => (1, self.unloaded.margin(self.window.is_long())),
        };
        let load = if held_back || !last.filled { last.load.min(self.level) } else { self.level };
        (rise > HEADROOM * AGREES || (last.pressed && number.is_multiple_of(every)))
            .then(|| dip_limit(load, rise * margin, bounds))
    }

    fn end_scheduled_dip(&mut self, now: Nanos, mut dip: Measurement, bounds: &Bounds) {
        let Some(last) = self.last else { return };
        // If latency fell with the load, it might have fallen further.
        dip.is_drained &= dip.mean.latency * AGREES * FLAT > last.latency;
        let rise = last.latency / self.unloaded.latency();
        let change = self.unloaded.check(dip, Variability::of(&self.window, rise));

        if change * AGREES < 1.0 && (self.unloaded.is_crowded() || self.ramp.is_some()) {
            // The level was set for a latency that had other replicas' load in it.
            self.level = bounds.clamp(self.level * change.max(DEEPEST_DIP));
            (self.ramp, self.dip, self.growth, self.is_provisional) = (None, None, FLAT, false);
            self.begin_window(now);
        } else if change > AGREES * AGREES {
            // The level has been falling for a rise in latency that no load caused.
            self.level = (self.level * change).min(self.highest).max(self.level);
            self.begin_window(now);
        }
        if self.dip.is_none() && change != 1.0 {
            self.highest = 0.0;
        }
        self.aim_window();
    }

    fn end_solo_dip(&mut self, dip: SoloDip, reading: Reading, bounds: &Bounds) {
        let (SoloDip { limit, above, first }, before) = (dip, self.unloaded.latency());
        let confirmed = agree(reading.latency, before);
        let near = confirmed || agree(reading.latency, before * AGREES);
        // It fell with the load, so this may still be past the knee.
        if !near && reading.latency < dip.midway() && limit > bounds.min {
            self.dip = Some(SoloDip::new(reading, reading.latency / before, false, bounds));
            return;
        }
        if confirmed {
            self.unloaded.refine(reading.mean(), reading.calls);
        } else {
            self.unloaded.replace(reading.mean());
        }
        self.doubt_if_raised(before * FLAT.sqrt());
        let rise = above.latency / self.unloaded.latency();
        if reading.rough {
            self.unloaded.replace(Mean::default());
        }
        let knee = (above.load / rise.max(1.0)).max(limit);
        // If the dip did not help, the load was not the cause, and the level goes back.
        (self.level, self.growth) = if reading.rough {
            // The next window is taken for the unloaded latency, so it goes without the headroom.
            (self.highest / HEADROOM, HEADROOM)
        } else if first && rise < FLAT {
            (self.highest, self.growth)
        } else {
            (HEADROOM * knee, HEADROOM)
        };
        self.rest = if confirmed { (self.rest * 2.0).min(LONGEST_REST) } else { SHORTEST_REST };
        (self.rested, self.highest, self.jumped) = (0.0, 0.0, false);
    }
}
