//! What a gate's handles and permits share: the engine behind its lock, with its clock and timer.

use std::{
    any::Any,
    ops::{Deref, DerefMut},
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Wake, Waker},
    time::Duration,
};

use tidegate_core::{Engine, Event, Incident, Key, LevelId, Nanos, Rules, Settings, Ticket, nanos};
use tokio::time::Instant;

use crate::{
    fast::Counted,
    holders::Holders,
    retry_budget::RetryBudget,
    sync::{self, Mutex, MutexGuard},
    timer::GateTimer,
    wakers::{WakeList, Wakers},
    warnings::Warnings,
};

/// A gate and all those within it or beside it, which have one engine and one lock.
pub(crate) struct GateTree {
    state: Mutex<State>,
    /// The engine's time is the nanoseconds since this, plus one: zero marks a hold as untimed.
    epoch: Instant,
    /// The gate that the tree was made for. Only it has a fast path, and only while it is alone.
    first: OnceLock<Weak<Handle>>,
}

struct State {
    engine: Engine,
    wakers: Wakers,
    timer: GateTimer,
}

impl GateTree {
    fn new(seed: u64) -> Arc<Self> {
        Arc::new_cyclic(|tree| {
            let timer = GateTimer::new(Waker::from(Arc::new(Ring(tree.clone()))));
            let state = State { engine: Engine::new(seed), wakers: Wakers::default(), timer };
            Self { state: Mutex::new(state), epoch: Instant::now(), first: OnceLock::new() }
        })
    }

    #[inline]
    pub fn time_of(&self, instant: Instant) -> Nanos {
        nanos(instant.saturating_duration_since(self.epoch)).saturating_add(1)
    }

    #[inline]
    pub fn instant_of(&self, time: Nanos) -> Instant {
        self.epoch + Duration::from_nanos(time - 1)
    }

    /// While a loan is out, the engine must not be used before `call_in_loan`.
    #[inline(always)]
    fn lock(&self) -> Locked<'_> {
        self.locked(sync::lock(&self.state))
    }

    /// Finish changing `state` before wrapping it: moving a `Locked` that has been used is slow.
    #[inline(always)]
    fn locked<'a>(&'a self, state: MutexGuard<'a, State>) -> Locked<'a> {
        Locked { tree: self, borrower: None, state, to_wake: WakeList::default() }
    }
}

/// What the timer wakes. It does not keep the gates alive.
struct Ring(Weak<GateTree>);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let Some(tree) = self.0.upgrade() else { return };
        // Dropped after the lock, which dropping a last handle takes.
        let first = tree.first.get().and_then(Weak::upgrade);
        let mut engine = tree.lock();
        let rung = engine.state.timer.take_rung_time();
        first.iter().for_each(|first| first.call_in_loan(&mut engine));
        // With no handle left, whoever is dropping the last one calls the loan in.
        if !engine.is_lent() {
            engine.handle_timeout(rung.max(tree.time_of(Instant::now())));
        }
    }
}

/// One gate.
pub(crate) struct Core {
    pub tree: Arc<GateTree>,
    pub level: LevelId,
    pub name: Arc<str>,
    pub holders: Arc<Holders>,
    pub retry_budget: RetryBudget,
    /// What a layer above keeps for as long as the gate exists: a pool's members.
    pub attachment: OnceLock<Box<dyn Any + Send + Sync>>,
    pub warnings: Warnings,
    is_first: bool,
    /// How long one poll of a task may take before it counts as a stall, in nanoseconds, or 0 if
    /// that is not watched. It is a copy of the setting, for tasks to read without the lock.
    watch_stalls: AtomicU64,
    /// A gate keeps the one that it is within open.
    outer: Option<Arc<Handle>>,
}

impl Core {
    pub fn is_inner(&self) -> bool {
        self.outer.is_some()
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.outer
            .as_ref()
            .is_some_and(|it| std::ptr::eq::<Self>(&****it, other) || it.is_within(other))
    }

    #[inline]
    pub fn watch_stalls(&self) -> Option<Duration> {
        Some(self.watch_stalls.load(Relaxed)).filter(|limit| *limit > 0).map(Duration::from_nanos)
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        // No loan is out: this gate was either closed as the tree's first, or not alone in it.
        self.tree.lock().remove_level(self.level);
    }
}

/// A reference that keeps a gate in memory, but not open. Permits and suppliers have one.
pub(crate) type GateRef = Counted<Core>;

/// Which tree a new gate belongs to.
pub(crate) enum Placement {
    Alone { seed: u64 },
    Beside(Arc<Handle>),
    Within(Arc<Handle>),
}

/// What all the clones of a `Gate` share. When the last has gone, the gate closes.
pub(crate) struct Handle(GateRef);

impl Handle {
    pub fn new(name: &str, rules: Rules, placement: Placement) -> Arc<Self> {
        let (tree, neighbour, outer) = match placement {
            Placement::Alone { seed } => (GateTree::new(seed), None, None),
            Placement::Beside(other) => (other.tree.clone(), Some(other), None),
            Placement::Within(outer) => (outer.tree.clone(), Some(outer.clone()), Some(outer)),
        };
        let name = Arc::<str>::from(name);
        let watch_stalls = rules.settings().watch_stalls;
        let mut engine = neighbour.as_ref().map_or_else(|| tree.lock(), |other| other.lock());
        let level = engine.add_level(name.clone(), outer.as_ref().map(|it| it.level), rules);
        drop(engine);
        Self::of_level(tree, level, name, watch_stalls, outer)
    }

    /// See `Gate::part`: a part that `expects_quotas` starts slowly until an answer has stated them.
    pub fn part_of(whole: &Arc<Self>, expects_quotas: bool) -> Arc<Self> {
        let level = whole.lock().add_part(whole.level, expects_quotas);
        let (tree, name) = (whole.tree.clone(), whole.name.clone());
        Self::of_level(tree, level, name, whole.watch_stalls(), Some(whole.clone()))
    }

    fn of_level(
        tree: Arc<GateTree>,
        level: LevelId,
        name: Arc<str>,
        watch_stalls: Option<Duration>,
        outer: Option<Arc<Self>>,
    ) -> Arc<Self> {
        let watch_stalls = AtomicU64::new(watch_stalls.map_or(0, nanos));
        let holders = Holders::new(outer.as_ref().map(|outer| &*outer.holders));
        let (retry_budget, is_first) = (RetryBudget::new(), tree.first.get().is_none());
        let core = Core {
            tree,
            level,
            name,
            holders,
            retry_budget,
            warnings: Warnings::default(),
            is_first,
            watch_stalls,
            outer,
            attachment: OnceLock::new(),
        };
        let handle = Arc::new(Self(Counted::new(core)));
        handle.tree.first.get_or_init(|| Arc::downgrade(&handle));
        handle
    }
}

impl Deref for Handle {
    type Target = GateRef;

    #[inline]
    fn deref(&self) -> &GateRef {
        &self.0
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.lock().close(self.level);
    }
}

impl GateRef {
    /// The engine, with true counts and the time.
    #[inline(always)]
    pub fn lock(&self) -> Locked<'_> {
        self.lock_at(Instant::now())
    }

    /// As `lock`, for a caller that has just read the clock.
    #[inline(always)]
    pub fn lock_at(&self, instant: Instant) -> Locked<'_> {
        let now = self.tree.time_of(instant);
        let mut state = sync::lock(&self.tree.state);
        self.call_in_loan(&mut state.engine);
        state.engine.advance(now);
        self.tree.locked(state)
    }

    /// The engine, with true counts but whatever time it last saw. Start or end no call with it.
    #[inline(always)]
    pub fn lock_untimed(&self) -> Locked<'_> {
        let mut state = sync::lock(&self.tree.state);
        self.call_in_loan(&mut state.engine);
        self.tree.locked(state)
    }

    /// While a loan is out there is only one gate, so this is the one that has it.
    #[inline(always)]
    fn call_in_loan(&self, engine: &mut Engine) {
        #[inline(never)]
        fn repay(gate: &GateRef, engine: &mut Engine) {
            let left = gate.reclaim();
            engine.repay(gate.tree.time_of(Instant::now()), left);
        }
        if engine.is_lent() {
            repay(self, engine);
        }
    }

    /// As `lock_at`, unless `weight` is given and can be had from the fast path after all. The
    /// `Err` is then the reference that was taken with those slots.
    ///
    /// Whoever held the lock may have lent slots on leaving. Without this second try, two threads
    /// could go on sending each other to the lock.
    #[inline(always)]
    pub fn lock_or_take(
        &self,
        instant: Instant,
        weight: Option<usize>,
    ) -> Result<Locked<'_>, Self> {
        let now = self.tree.time_of(instant);
        let mut state = sync::lock(&self.tree.state);
        if state.engine.is_lent()
            && let Some(taken) = weight.and_then(|weight| self.take(weight))
        {
            return Err(taken);
        }
        self.call_in_loan(&mut state.engine);
        state.engine.advance(now);
        Ok(self.tree.locked(state))
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq::<Core>(&**self, &**other)
    }

    /// This gate, and then those that it is within.
    pub fn and_outer_gates(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |gate| gate.outer.as_ref().map(|outer| &outer.0))
    }

    /// Changes the rules under the lock.
    pub fn configure(&self, change: impl FnOnce(&Rules) -> Rules) {
        let mut engine = self.lock();
        let rules = change(engine.rules(self.level));
        self.watch_stalls.store(rules.settings().watch_stalls.map_or(0, nanos), Relaxed);
        engine.configure(self.level, rules);
    }

    /// Reads the rules under the lock.
    pub fn rules<T>(&self, read: impl FnOnce(&Rules) -> T) -> T {
        read(self.lock_untimed().rules(self.level))
    }

    pub fn settings(&self) -> Settings {
        self.rules(|rules| rules.settings().clone())
    }

    pub fn count(&self, incident: Incident) {
        self.lock_untimed().count(self.level, incident);
    }

    pub fn pause(&self, key: Option<Key>, length: Duration) {
        self.lock().pause(self.level, key, nanos(length));
        tracing::debug!(gate = ?self.name, ?length, one_key = key.is_some(), "paused");
    }
}

/// The tree's lock. Leaving it lends to the fast path, sets the timer and then, unlocked, wakes
/// whoever the engine's events are for.
pub(crate) struct Locked<'a> {
    tree: &'a GateTree,
    borrower: Option<&'a GateRef>,
    // Before `to_wake`, so that the lock is released before anyone is woken.
    state: MutexGuard<'a, State>,
    to_wake: WakeList,
}

impl<'a> Locked<'a> {
    /// A plain call has come by, so more are likely: the fast path is worth a loan.
    #[inline]
    pub fn lend_on_leaving(&mut self, gate: &'a GateRef) {
        self.borrower = Some(gate).filter(|gate| gate.is_first);
    }

    /// Tells the engine the time, and has it do what falls due at this very instant too.
    pub fn catch_up(&mut self) {
        let now = self.tree.time_of(Instant::now());
        self.handle_timeout(now);
    }

    /// A caller that has just read `instant` begins to wait, by whatever clock that came from.
    #[inline]
    pub fn follow_clock(&mut self, instant: Instant) {
        self.state.timer.follow_clock(instant);
    }

    /// Says whom to wake when a waiter is answered, or with `None` that it has gone.
    #[inline]
    pub fn set_waker(&mut self, ticket: Ticket, waker: Option<&Waker>) {
        self.state.wakers.set_waiter(ticket, waker, &mut self.to_wake);
    }

    pub fn wake_on(&mut self, event: Event, waker: &Waker) {
        self.state.wakers.add_watcher(event, waker);
    }
}

impl Deref for Locked<'_> {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        &self.state.engine
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.state.engine
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let State { engine, wakers, timer } = &mut *self.state;
        if let Some(gate) = self.borrower
            && let Some(loan) = engine.lend(gate.level)
        {
            gate.lend(loan);
        }
        if timer.must_be_set(engine.next_deadline()) {
            set_timer(engine, timer);
        }
        engine.publish_usage();
        while let Some(event) = engine.next_event() {
            wakers.take(event, &mut self.to_wake);
        }
    }
}

#[cold]
fn set_timer(engine: &mut Engine, timer: &mut GateTimer) {
    let now = engine.now();
    if !engine.is_lent() {
        engine.handle_timeout(now);
    }
    timer.set(now, engine.next_deadline().max(now + 1));
}
