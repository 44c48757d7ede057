//! Learned quotas, against a simulated dependency that has token buckets.

use std::{collections::BTreeMap, time::Duration};

use tidegate_core::{
    Arrival, Call, Engine, Event, Hold, LevelId, Limit, Measure, Nanos, Patience, PolicyKind,
    QuotaReading, Reason, Refill, Rules, Settings, Signal,
};

const SECOND: Nanos = 1_000_000_000;
const TICK: Nanos = SECOND / 200;

fn gate(change: impl FnOnce(&mut Settings)) -> (Engine, LevelId) {
    let mut settings = Settings::default();
    settings.limit = Some(Limit::Fixed(64));
    change(&mut settings);
    let mut engine = Engine::new(0);
    let gate = engine.add_level("api".into(), None, Rules::new(&settings).unwrap());
    (engine, gate)
}

/// How the simulated dependency behaves.
#[derive(Clone, Copy, Debug)]
struct World {
    /// The seconds of refill that its bucket holds.
    depth: f64,
    /// Whether its readings speak of a minute's bucket, whatever it holds.
    hides_depth: bool,
    answers: Answers,
    /// With `Output` it charges as a call runs, refuses when in debt, and rounds its readings.
    measure: Measure,
    /// The fraction of the quota that somebody else takes, from `CHANGE` on.
    others: f64,
    /// What the limit is multiplied by at `CHANGE`.
    scaled: f64,
    replicas: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answers {
    Streamed,
    WholeWithOldReading,
    WholeWithFreshReading,
}

const CHANGE: f64 = 60.0;
const END: f64 = 240.0;
/// For calls of about 1,000, so that a second's bucket holds a dozen.
const RATE: f64 = 12_000.0;

struct Dependency {
    world: World,
    rate: f64,
    left: f64,
}

impl Dependency {
    fn capacity(&self) -> f64 {
        self.rate * self.world.depth
    }

    fn admits(&mut self, cost: f64) -> bool {
        let charge = if self.world.measure == Measure::Output { 0.0 } else { cost };
        let fits = self.left >= charge;
        self.left -= if fits { charge } else { 0.0 };
        fits
    }

    fn reading(&self) -> QuotaReading {
        let (limit, lacking) = (self.rate * 60.0, self.capacity() - self.left);
        let remaining = if self.world.hides_depth { limit - lacking } else { self.left };
        let (full_in, measure) = (lacking / self.rate, self.world.measure);
        let (unit, slack) = if measure == Measure::Output { (1000.0, 1.0) } else { (1.0, 0.0) };
        let time = |seconds: f64| Duration::from_secs_f64(seconds.max(0.0));
        QuotaReading {
            measure,
            limit: limit as u64,
            period: Duration::from_secs(60),
            remaining: ((remaining / unit).round() * unit) as u64,
            rounding: unit as u64 / 2,
            refill: Refill::Steady(Some(time(full_in - slack)..=time(full_in + slack))),
        }
    }
}

struct Running {
    replica: usize,
    hold: Hold,
    /// What the dependency charges for it in each tick, if it charges for output.
    per_tick: f64,
    reading: Option<QuotaReading>,
    was_refused: bool,
    answered_at: Nanos,
}

/// Counted from ten seconds after `CHANGE`.
#[derive(Debug)]
struct Outcome {
    refused: f64,
    used: f64,
    shares: Vec<f64>,
}

fn simulate(world: World) -> Outcome {
    let mut random = fastrand::Rng::with_seed(16);
    let mut dependency = Dependency { world, rate: RATE, left: RATE * world.depth };
    let replica = |_| {
        let (mut engine, gate) = gate(|it| it.policy = Some(PolicyKind::Block));
        let part = engine.add_part(gate, true);
        (engine, part)
    };
    let mut replicas: Vec<_> = (0..world.replicas).map(replica).collect();
    let mut running = BTreeMap::<(Nanos, u64), Running>::new();
    let (mut sent, mut refused, mut taken, mut by_others) = (0, 0, vec![0.0; world.replicas], 0.0);

    for now in (1..END as u64 * SECOND).step_by(TICK as usize) {
        let (time, tick) = (now as f64 / 1e9, TICK as f64 / 1e9);
        let is_counted = time > CHANGE + 10.0;
        dependency.rate = RATE * if time > CHANGE { world.scaled } else { 1.0 };
        let produced: f64 = running.values().map(|call| call.per_tick).sum();
        dependency.left =
            (dependency.left + dependency.rate * tick - produced).min(dependency.capacity());
        if time > CHANGE
            && random.f64() < world.others * dependency.rate * tick / 1000.0
            && dependency.left >= 1000.0
        {
            dependency.left -= 1000.0;
            by_others += if is_counted { 1000.0 } else { 0.0 };
        }

        replicas.iter_mut().for_each(|(engine, _)| engine.handle_timeout(now));
        for call in running.values_mut().filter(|call| call.answered_at <= now) {
            let Some(mut reading) = call.reading.take() else { continue };
            if world.answers == Answers::WholeWithFreshReading {
                reading = dependency.reading();
            }
            let (engine, part) = &mut replicas[call.replica];
            engine.read_quotas(*part, &call.hold, &[reading], call.was_refused);
        }
        while let Some(entry) = running.first_entry().filter(|entry| entry.key().0 <= now) {
            let Running { replica, hold, was_refused, .. } = entry.remove();
            let signal = if was_refused { Signal::Overloaded } else { Signal::Success };
            let (engine, part) = &mut replicas[replica];
            engine.release(*part, &hold, Some(signal));
        }

        for (replica, (engine, part)) in replicas.iter_mut().enumerate() {
            let mut started = Vec::new();
            while let Some(Event::Answered(ticket)) = engine.next_event() {
                started.push(engine.collect(ticket).unwrap().unwrap());
            }
            while engine.queued(*part) < 4 {
                // Most are small and a few are large, as prompts are.
                let cost = (200.0 + 3200.0 * random.f64().powi(3)) as u64;
                let output = if world.measure == Measure::Output { cost as u32 } else { 0 };
                let call = Call { cost, output, ..Call::PLAIN };
                if let Arrival::Admitted(hold) = engine.arrive(*part, &call, Patience::ENDLESS) {
                    started.push(hold);
                }
            }
            for hold in started {
                let cost = hold.cost as f64 * (0.8 + 0.4 * random.f64());
                let was_refused = !dependency.admits(cost);
                let ticks = if was_refused { 1 } else { random.u64(40..800) };
                let is_producing = world.measure == Measure::Output && !was_refused;
                let head = if world.answers == Answers::Streamed { ticks.min(30) } else { ticks };
                let call = Running {
                    replica,
                    hold,
                    per_tick: if is_producing { cost / ticks as f64 } else { 0.0 },
                    reading: Some(dependency.reading()),
                    was_refused,
                    answered_at: now + head * TICK,
                };
                running.insert((now + ticks * TICK, random.u64(..)), call);
                if is_counted {
                    (sent, refused) = (sent + 1, refused + u32::from(was_refused));
                    taken[replica] += if was_refused { 0.0 } else { cost };
                }
            }
        }
    }
    let total: f64 = taken.iter().sum();
    Outcome {
        refused: f64::from(refused) / f64::from(sent),
        used: (total + by_others) / (dependency.rate * (END - CHANGE - 10.0)),
        shares: taken.iter().map(|taken| taken / total).collect(),
    }
}

/// Every kind of dependency, with one gate before it and nothing changing.
fn worlds() -> impl Iterator<Item = World> {
    use Answers::{Streamed, WholeWithFreshReading, WholeWithOldReading};
    let buckets = [(60.0, false), (5.0, false), (1.0, false), (5.0, true), (1.0, true)];
    let answers = [Streamed, WholeWithOldReading, WholeWithFreshReading];
    buckets.into_iter().flat_map(move |(depth, hides_depth)| {
        answers.into_iter().flat_map(move |answers| {
            let (others, scaled, replicas) = (0.0, 1.0, 1);
            [Measure::Cost, Measure::Output].map(|measure| World {
                depth,
                hides_depth,
                answers,
                measure,
                others,
                scaled,
                replicas,
            })
        })
    })
}

impl World {
    /// Whether the calls that are running owe more output than the whole bucket holds.
    fn owes_more_than_it_holds(self) -> bool {
        self.measure == Measure::Output && self.depth == 1.0
    }

    fn holds(self, most_refused: f64) -> Outcome {
        let outcome = simulate(self);
        assert!(outcome.refused <= most_refused && outcome.used >= 0.9, "{outcome:?} {self:?}");
        outcome
    }
}

#[test]
fn a_backlog_uses_the_quota_and_is_not_refused() {
    worlds().for_each(|world| drop(world.holds(0.01)));
}

#[test]
fn it_follows_a_quota_that_halves() {
    for world in worlds() {
        World { scaled: 0.5, ..world }.holds(if world.owes_more_than_it_holds() {
            0.02
        } else {
            0.01
        });
    }
}

#[test]
fn it_leaves_what_somebody_else_takes() {
    worlds().for_each(|world| drop(World { others: 1.0 / 3.0, ..world }.holds(0.01)));
}

#[test]
fn three_replicas_hold_one_quota_and_share_it() {
    for world in worlds().filter(|world| !world.hides_depth && !world.owes_more_than_it_holds()) {
        let Outcome { shares, .. } = World { replicas: 3, ..world }.holds(0.01);
        let most_apart = if world.measure == Measure::Cost { 0.05 } else { 0.15 };
        assert!(
            shares.iter().all(|it| (it - 1.0 / 3.0).abs() < most_apart),
            "{shares:?} {world:?}"
        );
    }
}

fn admitted(arrival: Arrival) -> Hold {
    let Arrival::Admitted(hold) = arrival else { panic!("{arrival:?}") };
    hold
}

fn costing(cost: u64) -> Call {
    Call { cost, ..Call::PLAIN }
}

/// A part that has learned that `remaining` is left of 60,000 a minute.
fn part_with(engine: &mut Engine, gate: LevelId, remaining: u64, refill: Refill) -> LevelId {
    let part = engine.add_part(gate, true);
    let first = admitted(engine.arrive(part, &costing(1), Patience::ENDLESS));
    let (measure, period) = (Measure::Cost, Duration::from_secs(60));
    let reading = QuotaReading { measure, limit: 60_000, period, remaining, rounding: 0, refill };
    engine.read_quotas(part, &first, &[reading], false);
    engine.release(part, &first, None);
    part
}

#[test]
fn a_burst_that_the_quota_has_room_for_is_not_delayed() {
    let (mut engine, gate) = gate(|_| ());
    let part = part_with(&mut engine, gate, 59_999, Refill::Steady(None));
    for _ in 0..5 {
        admitted(engine.arrive(part, &costing(11_000), Patience::ENDLESS));
    }
    assert_eq!(engine.quotas(part)[0].remaining, 4999);
    let Arrival::Refused(late) = engine.arrive(part, &costing(50_000), Patience::ENDLESS) else {
        panic!("45 s of refill is more than the wait");
    };
    assert_eq!((late.reason(), late.gate(), late.limit()), (Reason::RateLimited, "api", 64));
    assert!(late.retry_after().unwrap() >= Duration::from_secs(45));
}

#[test]
fn a_call_above_the_whole_quota_is_left_for_the_dependency_to_judge() {
    let (mut engine, gate) = gate(|_| ());
    let part = part_with(&mut engine, gate, 60_000, Refill::Steady(None));
    admitted(engine.arrive(part, &costing(1_000_000), Patience::ENDLESS));
}

#[test]
fn a_quota_that_comes_back_at_once_is_waited_for() {
    let (mut engine, gate) = gate(|_| ());
    let part = part_with(&mut engine, gate, 100, Refill::AtOnce(Duration::from_secs(20)));
    let Arrival::Queued(ticket) = engine.arrive(part, &costing(500), Patience::ENDLESS) else {
        panic!()
    };
    engine.handle_timeout(19 * SECOND);
    assert!(engine.collect(ticket).is_none());
    engine.handle_timeout(21 * SECOND);
    assert!(engine.collect(ticket).unwrap().is_ok());
}

#[test]
fn the_start_is_careful_until_the_first_answer_unless_calls_may_not_wait() {
    for (policy, at_once) in [(PolicyKind::Timeout, 4), (PolicyKind::Shed, 10)] {
        let (mut engine, gate) = gate(|it| it.policy = Some(policy));
        let part = engine.add_part(gate, true);
        let first = admitted(engine.arrive(part, &Call::PLAIN, Patience::ENDLESS));
        (1..10).for_each(|_| drop(engine.arrive(part, &Call::PLAIN, Patience::ENDLESS)));
        assert_eq!(engine.in_flight(gate), at_once);
        engine.read_quotas(part, &first, &[], false);
        assert_eq!(engine.in_flight(gate), 10);
    }
}

#[test]
fn parts_share_their_gates_queue_and_a_backlog_holds_up_no_other() {
    let (mut engine, gate) = gate(|it| (it.queue, it.limit) = (Some(3), Some(Limit::Fixed(1))));
    let spent = part_with(&mut engine, gate, 0, Refill::Steady(None));
    let other = engine.add_part(gate, false);
    let mut arrive = |part| engine.arrive(part, &costing(1000), Patience::ENDLESS);
    let waiting: Vec<_> = (0..3).map(|_| arrive(spent)).collect();
    assert!(matches!(arrive(spent), Arrival::Refused(it) if it.reason() == Reason::QueueFull));
    admitted(arrive(other));
    assert!(matches!(arrive(other), Arrival::Queued(_)));
    let Arrival::Queued(newest) = waiting[2] else { panic!() };
    assert_eq!(engine.collect(newest).unwrap().unwrap_err().reason(), Reason::Displaced);
    assert_eq!(engine.queued(gate), 3);
}

#[test]
fn a_part_follows_its_gates_settings() {
    let (mut engine, gate) = gate(|it| it.limit = Some(Limit::Fixed(1)));
    let part = engine.add_part(gate, false);
    let mut settings = engine.rules(gate).settings().clone();
    (settings.limit, settings.policy) = (Some(Limit::Fixed(2)), Some(PolicyKind::Shed));
    engine.configure(gate, Rules::new(&settings).unwrap());
    let mut arrive = || engine.arrive(part, &Call::PLAIN, Patience::ENDLESS);
    let _running = [admitted(arrive()), admitted(arrive())];
    assert!(matches!(arrive(), Arrival::Refused(it) if it.reason() == Reason::Full));
}
