//! Several dependencies behind one queue.

use std::{
    collections::HashSet,
    fmt,
    ops::Deref,
    sync::{Arc, Mutex},
    time::Duration,
};

use tidegate_core::{PoolRules, SettingError, nanos};

use crate::{gate::Gate, permit::Permit, sync::unpoisoned};

/// Gives each call to one of several *members*, each of which is a gate with its own settings.
///
/// Calls wait in one queue, by the policy, priorities, keys and order of the pool's gate, whose
/// limit is the total. A call is given to a member only when that member can start it, and among
/// several to the one that is least loaded for its size. A member that is down is taken out by its
/// [`breaker`](crate::Builder::breaker), so [`report`](Permit::report) how each call went.
///
/// A pool is used as a [`Gate`] is, and clones are handles to the same pool.
///
/// ```
/// use tidegate::{Gate, Pool};
///
/// let gate = Gate::builder("models").limit(100).build()?;
/// let large = Gate::builder("large").limit(8).beside(&gate).build()?;
/// let small = Gate::builder("small").limit(2).beside(&gate).build()?;
/// let pool = Pool::new(&gate);
/// pool.set_members(&[large, small], &[])?;
///
/// let permit = pool.try_acquire()?;
/// assert_eq!(permit.member().as_deref(), Some("large"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Pool(Gate);

/// What a pool has been told. It is kept with the pool's gate, so the members outlive its calls.
#[derive(Default)]
struct Membership {
    rules: PoolRules,
    gates: Vec<Gate>,
}

impl Pool {
    /// A pool for calls to `gate`, with no members yet. A gate may have several pools.
    pub fn new(gate: &Gate) -> Self {
        let pool = Self(gate.part(false));
        pool.change(|_| ());
        pool
    }

    /// The pool as a gate, for whatever takes one.
    pub fn gate(&self) -> &Gate {
        &self.0
    }

    /// Replaces the members. A `fallback` is used only while every `primary` member is down or
    /// paused. Calls that are running on a member which has left go on to their end.
    ///
    /// A member may be in several pools, and may be asked directly too. Its limit holds over all.
    ///
    /// # Errors
    ///
    /// If a member is listed twice, is within another gate, or was not built
    /// [`beside`](crate::Builder::beside) the pool's gate. Nothing has changed then.
    pub fn set_members(&self, primary: &[Gate], fallback: &[Gate]) -> Result<(), SettingError> {
        let (pool, mut listed) = (self.core(), HashSet::new());
        for member in primary.iter().chain(fallback).map(Gate::core) {
            let problem = if !Arc::ptr_eq(&member.tree, &pool.tree) {
                "was not built `beside` the pool's gate"
            } else if member.is_inner() {
                "is within another gate"
            } else if pool.is_within(member) {
                "is the pool's own gate"
            } else if !listed.insert(member.level) {
                "is listed twice"
            } else {
                continue;
            };
            return Err(SettingError::new(
                "members",
                format!("has {:?}, which {problem}", member.name),
            ));
        }
        let levels = |gates: &[Gate]| gates.iter().map(|gate| gate.core().level).collect();
        let _left = self.change(|membership| {
            (membership.rules.primary, membership.rules.fallback) =
                (levels(primary), levels(fallback));
            std::mem::replace(&mut membership.gates, [primary, fallback].concat())
        });
        Ok(())
    }

    /// Lets a call that has waited this long go to a fallback, whatever the other members' state.
    pub fn set_fallback_after(&self, wait: Option<Duration>) {
        self.change(|membership| membership.rules.fallback_after = wait.map(nanos));
    }

    /// Sends each key's calls to one member while that has room, to keep what it has cached in use.
    pub fn keep_keys(&self, is_on: bool) {
        self.change(|membership| membership.rules.keep_keys = is_on);
    }

    /// The member that this pool gave a permit's call to, unless that has since left the pool.
    pub fn member_of(&self, permit: &Permit) -> Option<Gate> {
        let level = permit
            .member_level()
            .filter(|_| Arc::ptr_eq(&permit.gate().tree, &self.core().tree))?;
        let membership = unpoisoned(self.membership().lock());
        membership.gates.iter().find(|gate| gate.core().level == level).cloned()
    }

    fn membership(&self) -> &Mutex<Membership> {
        let kept = self.core().attachment.get_or_init(|| Box::<Mutex<Membership>>::default());
        kept.downcast_ref().expect("only a pool attaches anything to its gate")
    }

    /// The membership stays locked until the engine has it, so two changes cannot cross.
    fn change<T>(&self, change: impl FnOnce(&mut Membership) -> T) -> T {
        let (pool, mut membership) = (self.core(), unpoisoned(self.membership().lock()));
        let result = change(&mut membership);
        let mut engine = pool.lock();
        engine.set_pool(pool.level, &membership.rules);
        // Before the engine's lock, whose release wakes tasks.
        drop(membership);
        result
    }
}

impl Deref for Pool {
    type Target = Gate;

    fn deref(&self) -> &Gate {
        &self.0
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.0).finish()
    }
}
