//! What a gate's handles and permits share: the engine behind its lock, and the clock.

use std::{
    ops::{Deref, DerefMut},
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    Gate, Key, Settings, Signal,
    engine::{Engine, Hold, LevelId, Nanos, Ticket, nanos},
    fast::Word,
    holders::Holders,
    settings::Rules,
    sync::{self, Arc, Mutex, MutexGuard},
    task::RetryBudget,
    wait::Watch,
};

/// A waiter whose notice was overwritten before it looked takes the lock instead.
const NOTICES: usize = if cfg!(test) { 2 } else { 64 };

/// A gate and all those within it.
pub(crate) struct Family {
    state: Mutex<State>,
    epoch: Instant,
    /// The numbers of tickets that have lately been handed their slots. See `engine::handover`.
    notices: [sync::AtomicU64; NOTICES],
}

impl Family {
    #[inline]
    fn tell_time(&self, engine: &mut Engine, instant: Instant) -> Now {
        engine.advance(nanos(instant.saturating_duration_since(self.epoch)).saturating_add(1));
        Now { instant, engine: engine.now() }
    }

    /// False says nothing.
    #[inline]
    pub fn has_handed_over(&self, ticket: Ticket) -> bool {
        self.notices[ticket.id % NOTICES].load(Acquire) == ticket.number as u64
    }
    /// For the shared timer, which touches no count and so need not reclaim a loan.
    pub fn with_watch<T>(
        &self,
        change: impl FnOnce(&mut Option<Box<Watch>>, &mut Engine) -> T,
    ) -> T {
        let mut guard = sync::lock(&self.state);
        let State { engine, watch, .. } = &mut *guard;
        let result = change(watch, engine);
        let wakes = engine.take_wakes();
        drop(guard);
        wakes.wake();
        result
    }
}

struct State {
    engine: Engine,
    watch: Option<Box<Watch>>,
    /// Gates that have lost their last handle, kept alive for their permits. See `fast`.
    orphans: Vec<Arc<Core>>,
}

/// One gate.
pub(crate) struct Core {
    pub word: Word,
    pub family: Arc<Family>,
    pub level: LevelId,
    pub name: std::sync::Arc<str>,
    pub holders: std::sync::Arc<Holders>,
    pub retry_budget: RetryBudget,
    /// A copy of the setting, or 0, for spawning to read without the lock.
    watch_stalls: AtomicU64,
    /// Outlives this gate, whose level hangs from it.
    _parent: Option<Gate>,
}

impl Core {
    pub fn new(name: &str, rules: Rules, parent: Option<Gate>, seed: Option<u64>) -> Self {
        let name = std::sync::Arc::<str>::from(name);
        let watch_stalls = AtomicU64::new(rules.settings.watch_stalls.map_or(0, nanos));
        let holders = Holders::new(parent.as_ref().map(|outer| &*outer.core().holders));
        let (family, level) = match parent.as_ref().map(Gate::core) {
            Some(outer) => (
                outer.family.clone(),
                outer.lock().add_level(name.clone(), Some(outer.level), rules),
            ),
            None => {
                let mut engine =
                    Engine::new(seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed));
                let level = engine.add_level(name.clone(), None, rules);
                let state = Mutex::new(State { engine, watch: None, orphans: Vec::new() });
                let notices = std::array::from_fn(|_| sync::AtomicU64::new(0));
                (Arc::new(Family { state, epoch: Instant::now(), notices }), level)
            }
        };
        Self {
            word: Word::new(),
            family,
            level,
            name,
            holders,
            retry_budget: RetryBudget::new(),
            watch_stalls,
            _parent: parent,
        }
    }

    /// The engine, with true counts and the time.
    pub fn lock(&self) -> Locked<'_> {
        let mut locked = self.lock_untimed();
        locked.read_clock();
        locked
    }

    /// The engine, with true counts but whatever time it last saw.
    #[inline]
    pub fn lock_untimed(&self) -> Locked<'_> {
        self.reclaim(sync::lock(&self.family.state))
    }

    /// The engine, unless `weight` can be had from the fast path after all.
    ///
    /// Whoever held the lock may have lent slots on leaving. Without this second try, two threads
    /// could go on sending each other to the lock.
    #[inline]
    pub fn lock_unless_taken(&self, weight: usize) -> Option<Locked<'_>> {
        let state = sync::lock(&self.family.state);
        (!(state.engine.is_lent(self.level) && self.word.take(weight))).then(|| self.reclaim(state))
    }

    #[inline(always)]
    fn reclaim<'a>(&'a self, mut state: MutexGuard<'a, State>) -> Locked<'a> {
        #[inline(never)]
        fn repay(core: &Core, engine: &mut Engine) {
            let unpaid = engine.repay(core.level, core.word.reclaim());
            if unpaid > 0 {
                core.family.tell_time(engine, Instant::now());
                engine.charge(core.level, unpaid);
            }
        }
        if state.engine.is_lent(self.level) {
            repay(self, &mut state.engine);
        }
        Locked { core: self, state: Some(state) }
    }

    pub fn release(&self, hold: &Hold, signal: Option<Signal>) {
        let mut engine = self.lock_untimed();
        if hold.since.is_none() && engine.may_release_untimed(self.level) {
            engine.give_back(self.level, hold);
        } else {
            engine.read_clock();
            engine.release(self.level, hold, signal);
        }
        if engine.in_flight(self.level) == 0 {
            // Never the last reference: the caller has one.
            engine.state().orphans.retain(|orphan| orphan.level != self.level);
        }
    }

    /// The last handle is going. Closed, the gate never lends again.
    pub fn orphan(this: &Arc<Self>) {
        let mut engine = this.lock_untimed();
        engine.close(this.level);
        if engine.in_flight(this.level) > 0 {
            engine.state().orphans.push(this.clone());
        }
    }

    /// Changes the rules under the lock.
    pub fn apply(&self, change: impl FnOnce(&Rules) -> Rules) {
        let mut engine = self.lock();
        let rules = change(engine.rules(self.level));
        self.watch_stalls.store(rules.settings.watch_stalls.map_or(0, nanos), Relaxed);
        engine.apply(self.level, rules);
    }

    pub fn limit(&self) -> usize {
        self.lock_untimed().rules(self.level).limit
    }

    pub fn settings(&self) -> Settings {
        self.lock_untimed().rules(self.level).settings.clone()
    }

    pub fn pause(&self, key: Option<Key>, length: Duration) {
        self.lock().pause(self.level, key, nanos(length));
        tracing::debug!(gate = ?self.name, ?length, one_key = key.is_some(), "paused");
    }

    pub fn watch_stalls(&self) -> Option<Duration> {
        Some(self.watch_stalls.load(Relaxed)).filter(|limit| *limit > 0).map(Duration::from_nanos)
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        sync::lock(&self.family.state).engine.remove_level(self.level);
    }
}

/// The lock. Leaving it lends to the fast path if it can, and then wakes tasks, unlocked.
pub(crate) struct Locked<'a> {
    core: &'a Core,
    /// `None` only while being dropped.
    state: Option<MutexGuard<'a, State>>,
}

/// One instant, on the caller's clock and on the engine's.
///
/// The two differ by more than the epoch only when a gate is shared with a runtime whose paused
/// clock has run ahead. Converting by distance from now keeps every wait its proper length.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub instant: Instant,
    pub engine: Nanos,
}

impl Now {
    pub fn left_until(self, deadline: Instant) -> Nanos {
        nanos(deadline.saturating_duration_since(self.instant))
    }

    pub fn wait_until(self, at: Nanos) -> Duration {
        Duration::from_nanos(at.saturating_sub(self.engine))
    }
}

impl Locked<'_> {
    /// Read under the lock, so that the engine's time is never older than the decision.
    #[inline]
    pub fn read_clock(&mut self) -> Now {
        self.tell_time(Instant::now())
    }

    /// For a decision that a slightly stale time cannot make wrong.
    #[inline]
    pub fn tell_time(&mut self, instant: Instant) -> Now {
        self.core.family.tell_time(self, instant)
    }

    pub fn watch(&self) -> Option<&Watch> {
        self.state.as_ref()?.watch.as_deref()
    }

    fn state(&mut self) -> &mut State {
        self.state.as_mut().expect("locked")
    }
}

impl Deref for Locked<'_> {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.state.as_ref().expect("locked").engine
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.state().engine
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let core = self.core;
        if let Some(loan) = self.lend(core.level) {
            core.word.lend(loan);
        }
        let State { engine, watch, .. } = self.state();
        // A timer takes its runtime's lock when dropped, so that waits until ours is released.
        let _unused = watch.take_if(|_| !engine.has_seated());
        if let Some((id, number)) = engine.take_handed() {
            core.family.notices[id % NOTICES].store(number as u64, Release);
        }
        let wakes = engine.take_wakes();
        self.state = None;
        wakes.wake();
    }
}
