//! A tree of gates with rates, pauses and a pool, whose time moves only as its timer would move it.
//!
//! The model says when a call fits. No call may start that does not, none may wait that does, and
//! the engine's next deadline may be no later than the first instant at which either would change.

use std::time::Duration;

use proptest::prelude::*;
use tidegate_core::*;

/// A unit of time so long that the lateness which a rate forgives cannot matter.
const TICK: Nanos = 1_000_000_000;
const MAX_WAIT: Nanos = 25 * TICK;
const KEY_LIMIT: usize = 2;

/// Each gate's outer gate, limit, and ticks between starts.
const GATES: [(Option<usize>, usize, Nanos); 7] = [
    (None, 5, 0),
    (Some(0), 2, 0),
    (Some(0), 3, 3),
    (Some(2), 1, 0),
    (Some(0), MAX_LIMIT, 0),
    (None, 1, 0),
    (None, 2, 4),
];
const POOL: usize = 4;
const MEMBERS: [usize; 2] = [5, 6];

#[derive(Clone, Debug)]
enum Step {
    Arrive { gate: usize, key: u8, priority: i32 },
    Release(usize),
    Leave(usize),
    Pause { gate: usize, key: u8, ticks: Nanos },
    Wait(Nanos),
}

fn step() -> impl Strategy<Value = Step> {
    let gate = || 0..GATES.len();
    prop_oneof![
        10 => (gate(), 0..4u8, 0..2).prop_map(|(gate, key, priority)| Step::Arrive { gate, key, priority }),
        6 => any::<usize>().prop_map(Step::Release),
        1 => any::<usize>().prop_map(Step::Leave),
        1 => (gate(), 0..4u8, 1..30 as Nanos).prop_map(|(gate, key, ticks)| Step::Pause { gate, key, ticks }),
        4 => (1..12 as Nanos).prop_map(Step::Wait),
    ]
}

fn path(gate: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(gate), |gate| GATES[*gate].0)
}

#[derive(Clone, Copy)]
struct Asked {
    gate: usize,
    call: Call,
    arrived: Nanos,
}

struct World {
    engine: Engine,
    ids: Vec<LevelId>,
    /// In arrival order.
    waiting: Vec<(Ticket, Asked)>,
    /// Each with the gates whose slots it holds, the one that it asked first.
    running: Vec<(Vec<usize>, Hold)>,
    last_start: [Option<Nanos>; GATES.len()],
    /// The gate, the key, the end and the length of the ramp.
    pauses: Vec<(usize, Option<Key>, Nanos, Nanos)>,
}

impl World {
    fn new() -> Self {
        let (mut engine, mut ids) = (Engine::new(0), Vec::new());
        for (outer, limit, gap) in GATES {
            let mut settings = Settings::default();
            settings.limit = Some(Limit::Fixed(limit));
            settings.max_wait = Some(Duration::from_nanos(MAX_WAIT));
            settings.key_limit = Some(KEY_LIMIT);
            settings.rate = (gap > 0).then(|| Rate::new(1, Duration::from_nanos(gap * TICK)));
            let rules = Rules::new(&settings).unwrap();
            ids.push(engine.add_level("model".into(), outer.map(|at| ids[at]), rules));
        }
        let mut pool = PoolRules::default();
        pool.primary = MEMBERS.map(|member| ids[member]).into();
        engine.set_pool(ids[POOL], &pool);
        let (waiting, running, pauses) = (Vec::new(), Vec::new(), Vec::new());
        Self { engine, ids, waiting, running, last_start: [None; GATES.len()], pauses }
    }

    /// Whether one gate has room at `now`. `slack` is how early a rate may be.
    fn has_room(&self, gate: usize, key: Option<Key>, now: Nanos, slack: Nanos) -> bool {
        let (_, limit, gap) = GATES[gate];
        let running = |of: Option<Key>| {
            let here = self.running.iter().filter(|(gates, _)| gates.contains(&gate));
            here.filter(|(_, hold)| of.is_none() || hold.key == of).count()
        };
        let allows = |&(at, of, until, ramp): &(usize, Option<Key>, Nanos, Nanos)| {
            let most = if of.is_some() { limit.min(KEY_LIMIT) } else { limit };
            let is_other = at != gate || (of.is_some() && of != key);
            is_other || now >= until + ramp * running(of).min(most) as Nanos / most as Nanos
        };
        running(None) < limit
            && (key.is_none() || running(key) < KEY_LIMIT)
            && self.last_start[gate].is_none_or(|last| now + slack >= last + gap * TICK)
            && self.pauses.iter().all(allows)
    }

    fn fits(&self, asked: &Asked, now: Nanos) -> bool {
        let has_room = |gate| self.has_room(gate, asked.call.key, now, 0);
        path(asked.gate).all(has_room) && (asked.gate != POOL || MEMBERS.into_iter().any(has_room))
    }

    fn answer(&mut self, asked: Asked, answer: Result<Hold, Rejected>) {
        let now = self.engine.now();
        match answer {
            Ok(hold) => {
                let member =
                    hold.member.map(|id| self.ids.iter().position(|it| *it == id).unwrap());
                assert_eq!(member.is_some(), asked.gate == POOL);
                let gates: Vec<_> = path(asked.gate).chain(member).collect();
                for &gate in &gates {
                    assert!(self.has_room(gate, hold.key, now, TICK / 10), "it did not fit {gate}");
                    self.last_start[gate] = Some(now);
                }
                self.running.push((gates, hold));
            }
            Err(why) if why.reason() == Reason::Timeout => {
                assert_eq!(now, asked.arrived + MAX_WAIT)
            }
            Err(why) => {
                assert!(matches!(why.reason(), Reason::Paused | Reason::RateLimited), "{why}")
            }
        }
    }

    fn take_answers(&mut self) {
        while let Some(Event::Answered(ticket)) = self.engine.next_event() {
            let at = self.waiting.iter().position(|(known, _)| *known == ticket).unwrap();
            let (asked, answer) = (self.waiting.remove(at).1, self.engine.collect(ticket).unwrap());
            let lane = |it: &Asked| (it.gate, it.call.key, it.call.priority);
            let passed = self.waiting[..at].iter().any(|(_, older)| lane(older) == lane(&asked));
            assert!(answer.is_err() || !passed, "it passed an older call of its own lane");
            self.answer(asked, answer);
        }
    }

    /// Nobody is still waiting at `now` who could start or whose wait is over.
    fn check_waiters(&self, now: Nanos) {
        // A pool's first waiter holds up the others, though a member may have room for their keys.
        let pool_is_held_up =
            self.waiting.iter().any(|(_, it)| it.gate == POOL && !self.fits(it, now));
        for (_, asked) in &self.waiting {
            let is_excused = asked.gate == POOL && pool_is_held_up;
            assert!(
                is_excused || !self.fits(asked, now),
                "a call waits that fits gate {}",
                asked.gate
            );
            assert!(now < asked.arrived + MAX_WAIT, "a wait has outlasted its time");
        }
    }

    fn wait_until(&mut self, end: Nanos) {
        while let due = self.engine.next_deadline()
            && due <= end
        {
            self.check_waiters(due - 1);
            self.engine.handle_timeout(due);
            self.take_answers();
        }
        self.engine.advance(end);
    }

    fn take(&mut self, step: Step) {
        let (now, key_of) = (self.engine.now(), |key: u8| (key > 0).then(|| Key::from(key)));
        match step {
            Step::Arrive { gate, key, priority } => {
                let call = Call { key: key_of(key), priority, ..Call::PLAIN };
                let asked = Asked { gate, call, arrived: now };
                match self.engine.arrive(self.ids[gate], &call, Patience::ENDLESS) {
                    Arrival::Admitted(hold) => self.answer(asked, Ok(hold)),
                    Arrival::Refused(why) => self.answer(asked, Err(why)),
                    Arrival::Queued(ticket) => self.waiting.push((ticket, asked)),
                }
            }
            Step::Release(pick) if !self.running.is_empty() => {
                let (gates, hold) = self.running.remove(pick % self.running.len());
                self.engine.release(self.ids[gates[0]], &hold, None);
            }
            Step::Leave(pick) if !self.waiting.is_empty() => {
                self.engine.leave(self.waiting.remove(pick % self.waiting.len()).0);
            }
            Step::Pause { gate, key, ticks } => {
                let (key, until) = (key_of(key), now + ticks * TICK);
                self.pauses.retain(|it| (it.0, it.1) != (gate, key) || it.2 >= until);
                if !self.pauses.iter().any(|it| (it.0, it.1) == (gate, key)) {
                    self.pauses.push((gate, key, until, (ticks * TICK / 4).min(TICK)));
                }
                self.engine.pause(self.ids[gate], key, ticks * TICK);
            }
            Step::Wait(ticks) => self.wait_until(now + ticks * TICK),
            Step::Release(_) | Step::Leave(_) => {}
        }
        self.take_answers();
        self.check_waiters(self.engine.now());
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_call_starts_early_and_none_waits_for_nothing(steps in prop::collection::vec(step(), 0..200)) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.take(step));
        world.wait_until(world.engine.now() + MAX_WAIT);
        assert_eq!(world.engine.next_deadline(), NEVER);
        assert!(world.waiting.is_empty());
    }
}
