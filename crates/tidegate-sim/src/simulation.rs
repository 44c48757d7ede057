//! The event loop: callers, the real gates and the dependency.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::{Duration, UNIX_EPOCH},
};

use tidegate::{
    Abandon, Gate, Permit, PolicyKind, Rejected, SettingError, Settings, Signal, Turn, Waiter,
};
use tokio::runtime::Runtime;

use crate::{
    Arrivals, Call, Change, Fate, Keys, Nanos, Run, SECOND, Scenario, clock::Clock,
    dependency::exponential, nanos, store::Store, workers::Workers,
};

/// Stands for the store among the numbers of the calls that are woken.
const STORE: usize = usize::MAX;

/// Events at one instant happen in this order, after the dependency's answers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Change(usize),
    GiveUp(usize),
    /// A load's next arrivals are due.
    Arrive(usize),
    /// One of a load's callers has work again.
    CallAgain(usize),
}

/// What a call holds of its gate.
enum Held {
    Waiter(Waiter, Waker),
    Permit(Box<Permit>),
}

struct Simulation<'a> {
    scenario: &'a Scenario,
    clock: Clock<'a>,
    events: BinaryHeap<Reverse<(Nanos, Event)>>,
    /// Apart from the dependency's, so that the same calls arrive whatever the gate does with them.
    random: fastrand::Rng,
    workers: Workers,
    held: Vec<Option<Held>>,
    gates: Vec<Gate>,
    store: Option<Store>,
    waiting: usize,
    /// Whether a waiter could have a timer. If none can, the runtime need never be turned.
    has_timers: bool,
    limit_due: Nanos,
    run: Run,
}

impl Scenario {
    /// Runs it on this thread, until every call has ended or [`length`](Self::length) is reached.
    ///
    /// # Errors
    ///
    /// If a gate's settings are not valid.
    ///
    /// # Panics
    ///
    /// If called from async code: a run has a runtime of its own.
    pub fn run(&self) -> Result<Run, SettingError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .expect("a runtime without I/O or threads needs nothing from the system");
        let _clock = runtime.enter();
        Ok(Simulation::new(self, &runtime)?.run())
    }
}

/// The replicas' gates, made at a time of day that the seed decides.
fn build_gates(scenario: &Scenario) -> Result<Vec<Gate>, SettingError> {
    let mut random = fastrand::Rng::with_seed(!scenario.seed);
    let earliest = UNIX_EPOCH + Duration::from_nanos(random.u64(..1 << 60));
    let gate = |(settings, seed): (&Settings, u64)| {
        Gate::builder("simulated")
            .settings(settings.clone())
            .seed(scenario.seed ^ seed)
            .time_of_day(earliest + scenario.clock_error.mul_f64(2.0 * random.f64()))
            .build()
    };
    scenario.gates.iter().zip(0..).map(gate).collect()
}

impl<'a> Simulation<'a> {
    fn new(scenario: &'a Scenario, runtime: &'a Runtime) -> Result<Self, SettingError> {
        let mut random = fastrand::Rng::with_seed(scenario.seed);
        let workers = Workers::new(scenario.dependency, random.fork());
        let (clock, gates) = (Clock::new(runtime), build_gates(scenario)?);
        let store =
            scenario.store.map(|round_trip| Store::new(&gates, round_trip, clock.waker(STORE)));
        let timed = |gate: &Settings| gate.policy != Some(PolicyKind::Block) || gate.rate.is_some();
        let changes = scenario.changes.iter().enumerate();
        let loads = scenario.loads.iter().enumerate();
        Ok(Self {
            scenario,
            clock,
            events: (changes.map(|(index, (at, _))| (nanos(*at), Event::Change(index))))
                .chain(loads.map(|(index, load)| (nanos(load.from), Event::Arrive(index))))
                .map(Reverse)
                .collect(),
            random,
            workers,
            held: Vec::new(),
            gates,
            store,
            waiting: 0,
            has_timers: scenario.gates.iter().any(timed)
                || scenario.loads.iter().any(|load| load.states_deadline),
            limit_due: 0,
            run: Run { calls: Vec::new(), limits: Vec::new(), peak: 0, length: 0 },
        })
    }

    fn run(mut self) -> Run {
        let end = nanos(self.scenario.length);
        loop {
            while let Some(call) = self.clock.woken() {
                self.poll(call);
            }
            self.note_limit();
            let answer = self.workers.next_answer();
            let event_at = self.events.peek().map_or(Nanos::MAX, |next| next.0.0);
            let next = answer.map_or(event_at, |(at, ..)| at.min(event_at));
            let exchange_at = self.store.as_ref().map_or(Nanos::MAX, Store::due);
            let next = next.min(exchange_at);
            if self.has_timers
                && self.waiting > 0
                && let Some(call) = self.clock.run_timers(next.min(end))
            {
                self.workers.advance(self.clock.now());
                self.poll(call);
                continue;
            }
            if next > end {
                break;
            }
            self.clock.jump(next);
            self.workers.advance(next);
            if let Some((_, call, signal)) = answer.filter(|(at, ..)| *at == next) {
                self.answer(call, signal);
            } else if let Some(store) = self.store.as_mut().filter(|_| exchange_at == next) {
                store.exchange(next);
            } else if let Some(Reverse((_, event))) = self.events.pop() {
                self.handle(event);
            }
        }
        let length = self.run.calls.iter().map(|call| call.ended.max(call.finished)).max();
        Run { peak: self.workers.peak, length: length.unwrap_or(0), ..self.run }
    }

    fn schedule(&mut self, after: Nanos, event: Event) {
        self.events.push(Reverse((self.clock.now().saturating_add(after), event)));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Change(index) => match self.scenario.changes[index].1 {
                Change::Becomes(dependency) => {
                    self.workers.dependency = dependency;
                    self.workers.start_work();
                }
                Change::DropsEverything => self.workers.drop_everything(),
            },
            Event::GiveUp(call) => self.give_up(call),
            Event::Arrive(load) | Event::CallAgain(load)
                if self.clock.now() >= nanos(self.scenario.loads[load].until) => {}
            Event::CallAgain(load) => self.call(load),
            Event::Arrive(load) => {
                let (calls, again) = match self.scenario.loads[load].arrivals {
                    Arrivals::Burst(calls) | Arrivals::Callers(calls) => (calls, None),
                    Arrivals::Bursts(calls, every) => (calls, Some(nanos(every))),
                    Arrivals::Poisson(rate) => {
                        (1, Some((exponential(&mut self.random) * SECOND / rate) as Nanos))
                    }
                };
                (0..calls).for_each(|_| self.call(load));
                if let Some(after) = again {
                    self.schedule(after, event);
                }
            }
        }
    }

    fn call(&mut self, load: usize) {
        let (id, callers) = (self.run.calls.len(), &self.scenario.loads[load]);
        self.run.calls.push(Call {
            load,
            arrived: self.clock.now(),
            started: None,
            ended: nanos(self.scenario.length),
            finished: 0,
            work: self.workers.dependency.latency.draw(&mut self.random),
            over_capacity: false,
            fate: Fate::Unfinished,
        });
        self.held.push(None);
        if let Some(patience) = callers.patience {
            self.schedule(nanos(patience), Event::GiveUp(id));
        }
        let key = match callers.keys {
            Keys::None => None,
            Keys::Among(keys) => Some(self.random.u64(..keys)),
            Keys::Unique => Some(id as u64),
        };
        let Some(replica) = self.replica_of(id) else { return self.start(id) };
        let mut request = self.gates[replica].request();
        if let Some(key) = key {
            request = request.key((u128::from(key) << 64 | load as u128).to_le_bytes());
        }
        if let Some(patience) = callers.patience.filter(|_| callers.states_deadline) {
            request = request.timeout(patience);
        }
        match request.join() {
            Ok(Turn::Now(permit)) => self.decided(id, Ok(permit)),
            Err(rejected) => self.decided(id, Err(rejected)),
            Ok(Turn::Later(waiter)) => {
                self.held[id] = Some(Held::Waiter(waiter, self.clock.waker(id)));
                self.waiting += 1;
                self.poll(id);
            }
        }
    }

    /// There is none if the scenario has no gates.
    fn replica_of(&self, id: usize) -> Option<usize> {
        let chosen = self.scenario.loads[self.run.calls[id].load].replica;
        chosen.unwrap_or(id).checked_rem(self.gates.len())
    }

    fn poll(&mut self, id: usize) {
        if let Some(store) = self.store.as_mut().filter(|_| id == STORE) {
            store.notify(self.clock.now());
        } else if let Some(Held::Waiter(waiter, waker)) = &mut self.held[id]
            && let Poll::Ready(decision) = Pin::new(waiter).poll(&mut Context::from_waker(waker))
        {
            self.held[id] = None;
            self.waiting -= 1;
            self.decided(id, decision);
        }
    }

    fn decided(&mut self, id: usize, decision: Result<Permit, Rejected>) {
        match decision {
            Ok(permit) => {
                self.held[id] = Some(Held::Permit(Box::new(permit)));
                self.start(id);
            }
            Err(rejected) => {
                let back_after = rejected.retry_after().map_or(Nanos::MAX, nanos);
                self.end(id, Fate::Rejected(rejected.reason()), back_after);
            }
        }
    }

    fn start(&mut self, id: usize) {
        let call = &mut self.run.calls[id];
        call.started = Some(self.clock.now());
        call.finished = call.ended;
        call.over_capacity = self.workers.is_full();
        self.workers.accept(id, call.work);
    }

    fn answer(&mut self, id: usize, signal: Signal) {
        if !self.workers.answer(id) {
            return;
        }
        self.run.calls[id].finished = self.clock.now();
        if let Some(Held::Permit(permit)) = self.held[id].take() {
            permit.report(signal);
        }
        let fate = match signal {
            Signal::Success => Fate::Answered,
            Signal::Overloaded => Fate::Overloaded,
            _ => Fate::Failed,
        };
        self.end(id, fate, 0);
    }

    fn give_up(&mut self, id: usize) {
        if self.run.calls[id].fate != Fate::Unfinished {
            return;
        }
        self.end(id, Fate::GaveUp, 0);
        let gate = self.replica_of(id).map(|replica| &self.scenario.gates[replica]);
        if self.run.calls[id].started.is_none() {
            self.held[id] = None;
            self.waiting -= 1;
        } else if gate.is_none_or(|gate| gate.on_abandon == Some(Abandon::Cancel)) {
            self.held[id] = None;
            if self.workers.dependency.stops_when_cancelled && self.workers.remove(id) {
                self.run.calls[id].finished = self.clock.now();
            }
        }
    }

    /// Tells the caller, unless it has left.
    fn end(&mut self, id: usize, fate: Fate, back_after: Nanos) {
        let call = &mut self.run.calls[id];
        if call.fate == Fate::Unfinished {
            (call.fate, call.ended) = (fate, self.clock.now());
            let load = call.load;
            if matches!(self.scenario.loads[load].arrivals, Arrivals::Callers(_)) {
                self.schedule(back_after, Event::CallAgain(load));
            }
        }
    }

    fn note_limit(&mut self) {
        let now = self.clock.now();
        if now < self.limit_due || self.gates.is_empty() {
            return;
        }
        self.limit_due = now.saturating_add(nanos(self.scenario.limit_interval));
        let apart = || self.gates.iter().map(|gate| gate.stats().limit).sum();
        let limit = self.store.as_ref().map_or_else(apart, Store::limit);
        if self.run.limit_at(now) != Some(limit) {
            self.run.limits.push((now, limit));
        }
    }
}
