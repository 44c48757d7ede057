//! A dependency at work.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use tidegate::Signal;

use crate::{Dependency, Excess, Nanos, SECOND, nanos};

/// Where a call is. An entry in `working` or `queue` for a call that is `Away` was cancelled.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Away,
    Queued,
    Working,
}

pub(crate) struct Server {
    pub is: Dependency,
    random: fastrand::Rng,
    now: Nanos,
    /// The work that a call running since the start would have had done. It falls behind the time
    /// while calls share workers.
    progress: Nanos,
    /// By the `progress` at which each is done.
    working: BinaryHeap<Reverse<(Nanos, usize)>>,
    queue: VecDeque<(usize, Nanos)>,
    /// Errors and refusals on their way back. They take no worker.
    errors: VecDeque<(Nanos, usize, Signal)>,
    places: Vec<Place>,
    busy: usize,
    queued: usize,
    /// What is used of the quota's burst.
    spent: f64,
    pub peak: usize,
}

impl Server {
    pub fn new(is: Dependency, random: fastrand::Rng) -> Self {
        Self {
            is,
            random,
            now: 0,
            progress: 0,
            working: BinaryHeap::new(),
            queue: VecDeque::new(),
            errors: VecDeque::new(),
            places: Vec::new(),
            busy: 0,
            queued: 0,
            spent: 0.0,
            peak: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.busy >= self.is.capacity
    }

    /// How many times longer than on an idle dependency work takes now.
    fn slowdown(&self) -> Option<f64> {
        let Excess::Thrash(factor) = self.is.excess else { return None };
        let excess = self.busy.checked_sub(self.is.capacity)?;
        let slowdown = self.busy as f64 / self.is.capacity as f64 / factor.powi(excess as i32);
        // Kept finite, so that no work at all still takes no time.
        Some(slowdown.min(f64::MAX))
    }

    pub fn advance(&mut self, now: Nanos) {
        let passed = now - self.now;
        self.progress += self.slowdown().map_or(passed, |by| (passed as f64 / by).round() as Nanos);
        if let Some(quota) = self.is.quota {
            self.spent = (self.spent - quota * passed as f64 / SECOND).max(0.0);
        }
        self.now = now;
    }

    pub fn accept(&mut self, call: usize, work: Nanos) {
        self.peak = self.peak.max(self.busy + self.queued + self.errors.len() + 1);
        if let Some(error) = self.error() {
            return self.errors.push_back((self.now + nanos(self.is.error_latency), call, error));
        }
        self.spent += 1.0;
        if self.places.len() <= call {
            self.places.resize(call + 1, Place::Away);
        }
        self.places[call] = Place::Queued;
        self.queued += 1;
        self.queue.push_back((call, work));
        self.start_work();
    }

    fn error(&mut self) -> Option<Signal> {
        let luck = self.random.f64();
        let refused = luck < self.is.failing + self.is.refusing
            || (self.is.excess == Excess::Refuse && self.is_full())
            || self.is.quota.is_some_and(|quota| self.spent + 1.0 > quota.max(1.0));
        if luck < self.is.failing {
            Some(Signal::Failed)
        } else {
            refused.then_some(Signal::Overloaded)
        }
    }

    /// Gives free workers to queued calls, and clears cancelled calls from the front.
    pub fn start_work(&mut self) {
        while (self.is.excess != Excess::Queue || !self.is_full())
            && let Some((call, work)) = self.queue.pop_front()
        {
            if self.places[call] == Place::Queued {
                self.places[call] = Place::Working;
                (self.queued, self.busy) = (self.queued - 1, self.busy + 1);
                self.working.push(Reverse((self.progress.saturating_add(work), call)));
            }
        }
        while self.working.peek().is_some_and(|next| self.places[next.0.1] == Place::Away) {
            self.working.pop();
        }
    }

    /// Stops work on a call. Returns whether there was any.
    pub fn remove(&mut self, call: usize) -> bool {
        match self.places.get_mut(call).map(|place| std::mem::replace(place, Place::Away)) {
            None | Some(Place::Away) => return false,
            Some(Place::Queued) => self.queued -= 1,
            Some(Place::Working) => self.busy -= 1,
        }
        self.start_work();
        true
    }

    pub fn drop_everything(&mut self) {
        for (call, place) in self.places.iter_mut().enumerate() {
            if std::mem::replace(place, Place::Away) != Place::Away {
                self.errors.push_front((self.now, call, Signal::Overloaded));
            }
        }
        (self.busy, self.queued) = (0, 0);
        self.start_work();
    }

    /// The answer that comes next if nothing else happens: when, to which call, and what.
    pub fn next_answer(&self) -> Option<(Nanos, usize, Signal)> {
        let success = self.working.peek().map(|&Reverse((done, call))| {
            let left = done.saturating_sub(self.progress);
            let left = self.slowdown().map_or(left, |by| (left as f64 * by) as Nanos);
            (self.now.saturating_add(left), call, Signal::Success)
        });
        success.into_iter().chain(self.errors.front().copied()).min_by_key(|(at, ..)| *at)
    }

    /// Sends what `next_answer` said would come.
    pub fn answer(&mut self, call: usize) {
        if !self.remove(call) {
            self.errors.pop_front();
        }
    }
}
