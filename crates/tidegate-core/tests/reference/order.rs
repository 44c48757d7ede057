//! One gate's answers, call for call: weights, bytes, keys, priorities and a full queue.

use proptest::prelude::*;

use tidegate_core::*;

const QUEUE: usize = 6;
const MAX_BYTES: u64 = 100;
const KEY_LIMIT: usize = 3;
/// Odd, and time moves in even steps, so that no waiter's turn ties with the end of its wait.
const MAX_WAIT: Nanos = 101;

#[derive(Clone, Debug)]
enum Step {
    Arrive { weight: usize, bytes: u64, key: u8, priority: i32, waits: bool },
    Release(usize),
    Leave(usize),
    SetLimit(usize),
    Advance(Nanos),
}

/// Keys take strict turns only if their calls are alike, so calls have either weights or keys.
fn step(keyed: bool) -> impl Strategy<Value = Step> {
    let weight = prop_oneof![6 => Just(1usize), 2 => if keyed { 1..2usize } else { 2..5 }];
    let bytes = prop_oneof![6 => Just(0u64), 2 => 1..60u64, 1 => 95..105u64];
    prop_oneof![
        10 => (weight, bytes, 0..if keyed { 4u8 } else { 1 }, 0..3, prop::bool::weighted(0.85))
            .prop_map(|(weight, bytes, key, priority, waits)| Step::Arrive { weight, bytes, key, priority, waits }),
        5 => any::<usize>().prop_map(Step::Release),
        2 => any::<usize>().prop_map(Step::Leave),
        1 => (1..7usize).prop_map(Step::SetLimit),
        2 => (1..30 as Nanos).prop_map(Step::Advance),
    ]
}

type Lane = (Option<Key>, i32);

#[derive(Clone, Copy)]
struct Modelled {
    serial: usize,
    call: Call,
    expires: Nanos,
}

impl Modelled {
    fn lane(&self) -> Lane {
        (self.call.key, self.call.priority)
    }
}

#[derive(Default)]
struct Model {
    limit: usize,
    running: Vec<Modelled>,
    /// In arrival order.
    waiting: Vec<Modelled>,
    /// The lanes that have waiters, in the order of their turns.
    turns: Vec<Lane>,
    /// `None` is an admission.
    answers: Vec<(usize, Option<Reason>)>,
}

impl Model {
    fn weight(&self, counts: impl Fn(&Call) -> bool) -> usize {
        self.running.iter().filter(|one| counts(&one.call)).map(|one| one.call.weight).sum()
    }

    fn key_is_full(&self, call: &Call) -> bool {
        call.key.is_some() && self.weight(|other| other.key == call.key) + call.weight > KEY_LIMIT
    }

    fn lane_length(&self, lane: Lane) -> usize {
        self.waiting.iter().filter(|one| one.lane() == lane).count()
    }

    fn remove(&mut self, serial: usize) -> Modelled {
        let one =
            self.waiting.remove(self.waiting.iter().position(|one| one.serial == serial).unwrap());
        if self.lane_length(one.lane()) == 0 {
            self.turns.retain(|lane| *lane != one.lane());
        }
        one
    }

    fn refuse(&mut self, serial: usize, reason: Reason) {
        self.remove(serial);
        self.answers.push((serial, Some(reason)));
    }

    fn refuse_all(&mut self, reason: Reason, refused: impl Fn(&Modelled) -> bool) {
        for one in self.waiting.clone().iter().filter(|one| refused(one)) {
            self.refuse(one.serial, reason);
        }
        self.dispatch();
    }

    fn dispatch(&mut self) {
        loop {
            let heads = self
                .turns
                .iter()
                .map(|lane| *self.waiting.iter().find(|one| one.lane() == *lane).unwrap());
            let next = heads
                .filter(|one| !self.key_is_full(&one.call))
                .min_by_key(|one| -one.call.priority);
            let Some(next) =
                next.filter(|one| self.weight(|_| true) + one.call.weight <= self.limit)
            else {
                return;
            };
            self.remove(next.serial);
            if let Some(at) = self.turns.iter().position(|lane| *lane == next.lane()) {
                self.turns[at..].rotate_left(1);
            }
            self.running.push(next);
            self.answers.push((next.serial, None));
        }
    }

    /// `displaced` is the engine's choice, which is free among lanes that are equally long.
    fn arrive(&mut self, new: Modelled, waits: bool, displaced: Option<usize>) {
        let call = new.call;
        let held: u64 = self.running.iter().chain(&self.waiting).map(|one| one.call.bytes).sum();
        if call.weight > self.limit
            || call.bytes > MAX_BYTES
            || (call.key.is_some() && call.weight > KEY_LIMIT)
        {
            return self.answers.push((new.serial, Some(Reason::TooLarge)));
        }
        if held + call.bytes > MAX_BYTES {
            return self.answers.push((new.serial, Some(Reason::Bytes)));
        }
        if self.lane_length(new.lane()) == 0 {
            self.turns.push(new.lane());
        }
        self.waiting.push(new);
        self.dispatch();
        if !self.waiting.iter().any(|one| one.serial == new.serial) {
            return;
        }
        let claim = |lane: Lane| (lane.1, QUEUE + 1 - self.lane_length(lane));
        if !waits {
            self.refuse(
                new.serial,
                if self.key_is_full(&call) { Reason::KeyLimit } else { Reason::Full },
            );
        } else if self.waiting.len() > QUEUE {
            let weakest = self.turns.iter().map(|lane| claim(*lane)).min().unwrap();
            if weakest == claim(new.lane()) {
                self.refuse(new.serial, Reason::QueueFull);
            } else {
                let lane =
                    self.waiting.iter().find(|one| Some(one.serial) == displaced).unwrap().lane();
                assert_eq!(claim(lane), weakest);
                let newest = self.waiting.iter().rfind(|one| one.lane() == lane).unwrap().serial;
                self.refuse(newest, Reason::Displaced);
            }
        }
        self.dispatch();
    }
}

/// The engine, with the callers' side kept beside it.
struct Real {
    engine: Engine,
    waiting: Vec<(usize, Ticket)>,
    running: Vec<(usize, Hold)>,
    answers: Vec<(usize, Option<Reason>)>,
}

impl Real {
    fn answer(&mut self, serial: usize, answer: Result<Hold, Rejected>) {
        self.answers.push((serial, answer.as_ref().err().map(Rejected::reason)));
        self.running.extend(answer.ok().map(|hold| (serial, hold)));
    }

    fn poll_all(&mut self) {
        while let Some(Event::Answered(ticket)) = self.engine.next_event() {
            let at = self.waiting.iter().position(|(_, known)| *known == ticket).unwrap();
            let (serial, answer) =
                (self.waiting.remove(at).0, self.engine.collect(ticket).unwrap());
            self.answer(serial, answer);
        }
    }
}

fn check(steps: Vec<Step>) {
    let mut settings = Settings::default();
    settings.limit = Some(Limit::Fixed(4));
    settings.max_wait = Some(std::time::Duration::from_nanos(MAX_WAIT));
    settings.queue = Some(QUEUE);
    settings.max_bytes = Some(MAX_BYTES);
    settings.key_limit = Some(KEY_LIMIT);
    let rules = Rules::new(&settings).unwrap();
    let mut engine = Engine::new(0);
    let gate = engine.add_level("model".into(), None, rules.clone());
    let mut real = Real { engine, waiting: Vec::new(), running: Vec::new(), answers: Vec::new() };
    let mut model = Model { limit: 4, ..Model::default() };
    let (mut arrived, mut peak) = (0, 0);

    for (serial, step) in steps.into_iter().enumerate() {
        let now = real.engine.now();
        match step {
            Step::Arrive { weight, bytes, key, priority, waits } => {
                let call = Call {
                    weight,
                    bytes,
                    key: (key > 0).then(|| Key::from([key])),
                    priority,
                    ..Call::PLAIN
                };
                match real.engine.arrive(
                    gate,
                    &call,
                    Patience { max_wait: if waits { NEVER } else { 0 }, ..Patience::ENDLESS },
                ) {
                    Arrival::Admitted(hold) => real.answer(serial, Ok(hold)),
                    Arrival::Refused(rejected) => real.answer(serial, Err(rejected)),
                    Arrival::Queued(id) => real.waiting.push((serial, id)),
                }
                real.poll_all();
                let displaced =
                    real.answers.iter().find(|(_, answer)| *answer == Some(Reason::Displaced));
                let new = Modelled { serial, call, expires: now + MAX_WAIT };
                model.arrive(new, waits, displaced.map(|(serial, _)| *serial));
                arrived += 1;
            }
            Step::Release(pick) if !real.running.is_empty() => {
                let (serial, hold) = real.running.remove(pick % real.running.len());
                real.engine.release(gate, &hold, None);
                model.running.retain(|one| one.serial != serial);
                model.dispatch();
            }
            Step::Leave(pick) if !real.waiting.is_empty() => {
                let (serial, id) = real.waiting.remove(pick % real.waiting.len());
                real.engine.leave(id);
                model.remove(serial);
                model.dispatch();
            }
            Step::SetLimit(limit) => {
                real.engine.configure(gate, rules.with_limit(limit));
                model.limit = limit;
                model.refuse_all(Reason::TooLarge, |one| one.call.weight > limit);
            }
            Step::Advance(by) => {
                real.engine.advance(now + 2 * by);
                model.refuse_all(Reason::Timeout, |one| one.expires < now + 2 * by);
            }
            Step::Release(_) | Step::Leave(_) => {}
        }

        real.poll_all();
        real.answers.sort_by_key(|(serial, _)| *serial);
        model.answers.sort_by_key(|(serial, _)| *serial);
        assert_eq!(
            std::mem::take(&mut real.answers),
            std::mem::take(&mut model.answers),
            "at step {serial}"
        );
        peak = model.weight(|_| true).max(peak);
        let stats = real.engine.stats(gate);
        assert_eq!(
            (stats.in_flight, stats.queued, stats.peak),
            (model.weight(|_| true), model.waiting.len(), peak)
        );
        assert_eq!(stats.admitted + stats.rejected + stats.left + stats.queued as u64, arrived);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_engine_answers_as_the_model_does(steps in any::<bool>().prop_flat_map(|keyed| prop::collection::vec(step(keyed), 0..150))) {
        check(steps);
    }
}
