//! An engine's gates: which of them is within which, and which are members of which pools.

use std::{
    collections::BTreeSet,
    iter::successors,
    ops::{Index, IndexMut},
};

use slab::Slab;

use crate::{
    call::{Call, LevelId},
    constraint::Block,
    level::Level,
    members::{Members, Obstacle, PoolRules},
    rejected::Reason,
    time::{MILLISECOND, Nanos},
};

struct Node {
    level: Level,
    outer: Option<LevelId>,
    inner: BTreeSet<LevelId>,
    depth: usize,
    /// The pool that it is, or is within.
    pool: Option<LevelId>,
    /// The pools that it is a member of, each with its index there.
    member_of: Vec<(LevelId, usize)>,
    /// It has been removed, and stays only until its running calls and inner levels have gone.
    retired: bool,
}

#[derive(Default)]
pub(crate) struct Tree(Slab<Node>);

impl Tree {
    pub fn add(&mut self, level: Level, outer: Option<LevelId>) -> LevelId {
        let depth = outer.map_or(0, |outer| self.depth(outer) + 1);
        let pool = outer.and_then(|outer| self.pool(outer));
        let node = Node {
            level,
            outer,
            inner: BTreeSet::new(),
            depth,
            pool,
            member_of: Vec::new(),
            retired: false,
        };
        let id = LevelId::new(self.0.insert(node));
        outer.into_iter().for_each(|outer| _ = self.0[outer.index()].inner.insert(id));
        id
    }

    pub fn retire(&mut self, id: LevelId) {
        self.replace_members(id, None);
        self.0[id.index()].retired = true;
        self.prune(id);
    }

    /// Drops the retired levels on this path that nothing needs any more.
    pub fn prune(&mut self, id: LevelId) {
        let node = &self.0[id.index()];
        if node.retired
            && node.inner.is_empty()
            && node.level.in_flight() == 0
            && let Some(outer) = self.0.remove(id.index()).outer
        {
            self.0[outer.index()].inner.remove(&id);
            self.prune(outer);
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, id: LevelId) -> bool {
        self.0.contains(id.index())
    }

    #[inline]
    pub fn outer(&self, id: LevelId) -> Option<LevelId> {
        self.0[id.index()].outer
    }

    /// The gate that this level is a part of, or a part of a part of, or else the level itself.
    #[inline]
    pub fn whole(&self, id: LevelId) -> LevelId {
        self.path(id).find(|(_, level)| !level.is_part()).map_or(id, |(whole, _)| whole)
    }

    /// The parts of a level, and their parts.
    pub fn parts(&self, id: LevelId) -> Vec<LevelId> {
        let inner = self.0[id.index()].inner.iter().copied();
        let parts = inner.filter(|inner| self[*inner].is_part());
        parts.flat_map(|part| self.parts(part).into_iter().chain([part])).collect()
    }

    /// How many levels it is within.
    #[inline]
    pub fn depth(&self, id: LevelId) -> usize {
        self.0[id.index()].depth
    }

    /// A level and those that it is within, innermost first.
    #[inline]
    pub fn path(&self, id: LevelId) -> impl Iterator<Item = (LevelId, &Level)> {
        let with_node = |id: LevelId| (id, &self.0[id.index()]);
        successors(Some(with_node(id)), move |(_, node)| node.outer.map(with_node))
            .map(|(id, node)| (id, &node.level))
    }

    pub fn is_within(&self, inner: LevelId, outer: LevelId) -> bool {
        self.path(inner).any(|(id, _)| id == outer)
    }

    /// The innermost level on a path of which `test` has something to say.
    #[inline(always)]
    pub fn find_on_path<T>(
        &mut self,
        id: LevelId,
        mut test: impl FnMut(&mut Level) -> Option<T>,
    ) -> Option<(LevelId, T)> {
        let mut at = id;
        loop {
            let node = &mut self.0[at.index()];
            match test(&mut node.level) {
                Some(found) => return Some((at, found)),
                None => at = node.outer?,
            }
        }
    }

    #[inline(always)]
    pub fn along_path(&mut self, id: LevelId, mut visit: impl FnMut(LevelId, &mut Level)) {
        let mut next = Some(id);
        while let Some(id) = next {
            let node = &mut self.0[id.index()];
            visit(id, &mut node.level);
            next = node.outer;
        }
    }

    /// The innermost level on a path that has no room for the call, whoever else is waiting.
    #[inline(always)]
    pub fn blocked_by(&mut self, now: Nanos, id: LevelId, call: &Call) -> Option<(LevelId, Block)> {
        self.find_on_path(id, |it| {
            it.key_blocked_by(now, call).or_else(|| it.blocked_by(now, call))
        })
    }

    /// The pool at or around this level, if its members all stop this call for a time and some of
    /// them would take other calls. The call must then step aside, or it would hold those up.
    #[inline(always)]
    pub fn set_aside_by_members(
        &mut self,
        now: Nanos,
        id: LevelId,
        call: &Call,
    ) -> Option<(LevelId, Block)> {
        let pool = self.pool(id)?;
        Some((pool, self.block_of_members(now, pool, call)?))
    }

    #[inline(never)]
    fn block_of_members(&mut self, now: Nanos, pool: LevelId, call: &Call) -> Option<Block> {
        // Nothing wakes such a call when a member comes back or joins, so it looks again this often.
        let (mut until, mut reason) = (now.saturating_add(250 * MILLISECOND), None);
        let count = self[pool].members.as_ref()?.levels().len();
        for index in 0..count {
            let member = self[pool].members.as_ref()?.level(index);
            let Obstacle { block, stops_all } = self[member].obstacle(now, call)?;
            if block.reason != Reason::Unavailable {
                until = until.min(block.until?);
            }
            // It is a pause only if that is all that singles the call out.
            if !stops_all && reason.is_none_or(|it| it == Reason::Paused) {
                reason = Some(block.reason);
            }
        }
        Some(Block::until(reason?, until))
    }

    /// The pool that this level is, or is within.
    #[inline]
    pub fn pool(&self, id: LevelId) -> Option<LevelId> {
        self.0[id.index()].pool
    }

    /// The pools that this level is a member of, each with its index there.
    #[inline]
    pub fn member_of(&self, id: LevelId) -> &[(LevelId, usize)] {
        &self.0[id.index()].member_of
    }

    /// Makes a level a pool, or changes its members. The first time, no level may be within it yet.
    pub fn set_pool(&mut self, id: LevelId, rules: &PoolRules) {
        self.0[id.index()].pool = Some(id);
        self.replace_members(id, Some(Box::new(Members::new(rules))));
    }

    fn replace_members(&mut self, pool: LevelId, new: Option<Box<Members>>) {
        let levels = |members: &Option<Box<Members>>| -> Vec<_> {
            members.iter().flat_map(|members| members.levels()).collect()
        };
        let (old, joined) = (levels(&self[pool].members), levels(&new));
        self[pool].members = new;
        for id in &old {
            self.0[id.index()].member_of.retain(|(known, _)| *known != pool);
        }
        for (index, id) in joined.iter().enumerate() {
            self.0[id.index()].member_of.push((pool, index));
        }
        for id in old.into_iter().chain(joined) {
            let has_peers = |members: &Members, _| members.levels().len() > 1;
            let is_pooled = self.in_any_pool(id, has_peers);
            self[id].constraints.breaker.set_pooled(is_pooled);
            self.refresh_member(id);
        }
    }

    /// Whether `test` holds for any of a member's pools and its index there.
    pub fn in_any_pool(&self, id: LevelId, test: impl Fn(&Members, usize) -> bool) -> bool {
        let mut pools = self.member_of(id).iter();
        pools.any(|(pool, index)| self[*pool].members.as_ref().is_some_and(|it| test(it, *index)))
    }

    /// Tells a member's pools that it has changed.
    pub fn refresh_member(&mut self, id: LevelId) {
        let status = self[id].status();
        for nth in 0..self.member_of(id).len() {
            let (pool, index) = self.member_of(id)[nth];
            self[pool].members.iter_mut().for_each(|members| members.refresh(index, status));
        }
    }

    /// This level and those within it, without the branches in which nobody waits.
    pub fn with_waiters(&self, id: LevelId) -> Vec<LevelId> {
        let (mut found, mut unvisited) = (Vec::new(), vec![id]);
        while let Some(id) = unvisited.pop() {
            if self[id].waiting.calls > 0 {
                found.push(id);
                unvisited.extend(&self.0[id.index()].inner);
            }
        }
        found
    }
}

impl Index<LevelId> for Tree {
    type Output = Level;

    #[inline]
    fn index(&self, id: LevelId) -> &Level {
        &self.0[id.index()].level
    }
}

impl IndexMut<LevelId> for Tree {
    #[inline]
    fn index_mut(&mut self, id: LevelId) -> &mut Level {
        &mut self.0[id.index()].level
    }
}
