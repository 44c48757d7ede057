//! A dependency at work.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::Duration,
};

use tidegate::Signal;

use crate::{Dependency, Excess, Nanos, SECOND, nanos};

/// How far a call has got. An entry in `working` or `queue` for a call that is `Away` was cancelled.
#[derive(Clone, Copy, PartialEq)]
enum CallState {
    Away,
    Queued,
    Working,
}

pub(crate) struct Workers {
    pub dependency: Dependency,
    random: fastrand::Rng,
    now: Nanos,
    /// The work that a call running since the start would have had done. It falls behind the time
    /// while calls share workers.
    progress: Nanos,
    /// By the `progress` at which each is done.
    working: BinaryHeap<Reverse<(Nanos, usize)>>,
    queue: VecDeque<(usize, Nanos)>,
    /// Answers on their way back, in the order in which they arrive. They take no worker.
    answers: VecDeque<(Nanos, usize, Signal)>,
    calls: Vec<CallState>,
    busy: usize,
    queued: usize,
    /// What is used of the quota's burst.
    spent: f64,
    pub peak: usize,
}

impl Workers {
    pub fn new(dependency: Dependency, random: fastrand::Rng) -> Self {
        Self {
            dependency,
            random,
            now: 0,
            progress: 0,
            working: BinaryHeap::new(),
            queue: VecDeque::new(),
            answers: VecDeque::new(),
            calls: Vec::new(),
            busy: 0,
            queued: 0,
            spent: 0.0,
            peak: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.busy >= self.dependency.capacity
    }

    /// How many times longer than on an idle dependency work takes now.
    fn slowdown(&self) -> Option<f64> {
        let Excess::Thrash(factor) = self.dependency.excess else { return None };
        let excess = self.busy.checked_sub(self.dependency.capacity)?;
        let slowdown =
            self.busy as f64 / self.dependency.capacity as f64 / factor.powi(excess as i32);
        // Kept finite, so that no work at all still takes no time.
        Some(slowdown.min(f64::MAX))
    }

    pub fn advance(&mut self, now: Nanos) {
        let passed = now - self.now;
        self.progress += self.slowdown().map_or(passed, |by| (passed as f64 / by).round() as Nanos);
        if let Some(quota) = self.dependency.quota {
            self.spent = (self.spent - quota * passed as f64 / SECOND).max(0.0);
        }
        self.now = now;
    }

    pub fn accept(&mut self, call: usize, work: Nanos) {
        self.peak = self.peak.max(self.busy + self.queued + self.answers.len() + 1);
        if let Some(error) = self.error() {
            return self.send(call, error, self.dependency.error_latency);
        }
        self.spent += 1.0;
        if self.calls.len() <= call {
            self.calls.resize(call + 1, CallState::Away);
        }
        self.calls[call] = CallState::Queued;
        self.queued += 1;
        self.queue.push_back((call, work));
        self.start_work();
    }

    fn error(&mut self) -> Option<Signal> {
        let luck = self.random.f64();
        let refused = luck < self.dependency.failing + self.dependency.refusing
            || (self.dependency.excess == Excess::Refuse && self.is_full())
            || self.dependency.quota.is_some_and(|quota| self.spent + 1.0 > quota.max(1.0));
        let is_failed = self.dependency.excess == Excess::Fail && self.is_full();
        if is_failed || luck < self.dependency.failing {
            Some(Signal::Failed)
        } else {
            refused.then_some(Signal::Overloaded)
        }
    }

    /// Gives free workers to queued calls, and clears cancelled calls from the front.
    pub fn start_work(&mut self) {
        while (self.dependency.excess != Excess::Queue || !self.is_full())
            && let Some((call, work)) = self.queue.pop_front()
        {
            if self.calls[call] == CallState::Queued {
                self.calls[call] = CallState::Working;
                (self.queued, self.busy) = (self.queued - 1, self.busy + 1);
                self.working.push(Reverse((self.progress.saturating_add(work), call)));
            }
        }
        while self.working.peek().is_some_and(|next| self.calls[next.0.1] == CallState::Away) {
            self.working.pop();
        }
    }

    /// Stops work on a call. Returns whether there was any.
    pub fn remove(&mut self, call: usize) -> bool {
        match self.calls.get_mut(call).map(|state| std::mem::replace(state, CallState::Away)) {
            None | Some(CallState::Away) => return false,
            Some(CallState::Queued) => self.queued -= 1,
            Some(CallState::Working) => self.busy -= 1,
        }
        self.start_work();
        true
    }

    pub fn drop_everything(&mut self) {
        for (call, state) in self.calls.iter_mut().enumerate() {
            if std::mem::replace(state, CallState::Away) != CallState::Away {
                self.answers.push_front((self.now, call, Signal::Overloaded));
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
        success.into_iter().chain(self.answers.front().copied()).min_by_key(|(at, ..)| *at)
    }

    /// Ends what `next_answer` said would come. Returns whether that has now reached its caller.
    pub fn answer(&mut self, call: usize) -> bool {
        if !self.remove(call) {
            self.answers.pop_front();
        } else if !self.dependency.answer_latency.is_zero() {
            self.send(call, Signal::Success, self.dependency.answer_latency);
            return false;
        }
        true
    }

    fn send(&mut self, call: usize, signal: Signal, latency: Duration) {
        let arrives = self.now + nanos(latency);
        let earlier = self.answers.partition_point(|(at, ..)| *at <= arrives);
        self.answers.insert(earlier, (arrives, call, signal));
    }
}
