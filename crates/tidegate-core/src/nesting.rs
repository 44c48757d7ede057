//! Calls that wait at a gate on behalf of calls that hold its slots.
//!
//! If every slot is held by such a call, no slot will ever come free. The engine then refuses the
//! newest such wait, which lets its parent go on and end.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use foldhash::HashSet;

use crate::{call::LevelId, tree::Tree, waiter::Ticket};

/// The slots of a running call that makes calls of its own. See [`Engine::nest`](crate::Engine::nest).
#[derive(Debug)]
pub struct Holding {
    level: LevelId,
    weight: usize,
    /// Cleared before the slots are given back, so while it is set the level exists.
    held: AtomicBool,
    /// How many waiters it is waiting for. Only the engine changes it.
    waits: AtomicUsize,
}

impl Holding {
    /// For a call that holds `weight` slots at `level`.
    pub fn new(level: LevelId, weight: usize) -> Self {
        Self { level, weight, held: AtomicBool::new(true), waits: AtomicUsize::new(0) }
    }

    /// Must be called before the slots are given back.
    pub fn release(&self) {
        self.held.store(false, SeqCst);
    }
}

#[derive(Default)]
pub(crate) struct NestedWaits {
    /// The level that each waiter asked, and the holdings of the calls that are waiting for it.
    waits: BTreeMap<Ticket, (LevelId, Vec<Arc<Holding>>)>,
    /// The weight of all those holdings, each counted once.
    weight: usize,
}

impl NestedWaits {
    pub fn add(&mut self, ticket: Ticket, level: LevelId, holdings: Vec<Arc<Holding>>) {
        for holding in &holdings {
            if holding.waits.fetch_add(1, SeqCst) == 0 {
                self.weight += holding.weight;
            }
        }
        self.waits.insert(ticket, (level, holdings));
    }

    #[inline]
    pub fn forget(&mut self, ticket: Ticket) {
        if !self.waits.is_empty()
            && let Some((_, holdings)) = self.waits.remove(&ticket)
        {
            let unblocked = holdings.iter().filter(|it| it.waits.fetch_sub(1, SeqCst) == 1);
            self.weight -= unblocked.map(|holding| holding.weight).sum::<usize>();
        }
    }

    /// Whether this much running weight could all belong to calls that are waiting.
    #[inline]
    pub fn could_hold(&self, in_flight: usize) -> bool {
        (1..=self.weight).contains(&in_flight)
    }

    /// The newest nested wait at this level, if all that the level runs is waiting there.
    pub fn newest_if_all_wait(&self, tree: &Tree, at: LevelId) -> Option<Ticket> {
        let (mut newest, mut weight, mut counted) = (None, 0, HashSet::default());
        let holds_here = |it: &&Arc<Holding>| it.held.load(SeqCst) && tree.is_within(it.level, at);
        for (ticket, (level, holdings)) in &self.waits {
            for holding in holdings.iter().filter(holds_here).filter(|_| tree.is_within(*level, at))
            {
                newest = Some(*ticket);
                weight += if counted.insert(Arc::as_ptr(holding)) { holding.weight } else { 0 };
            }
        }
        newest.filter(|_| weight == tree[at].in_flight())
    }
}
