//! An engine's gates, and which of them is within which.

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
    time::Nanos,
};

struct Node {
    level: Level,
    outer: Option<LevelId>,
    inner: BTreeSet<LevelId>,
    depth: usize,
    /// It has been removed, and stays only until its running calls and inner levels have gone.
    retired: bool,
}

#[derive(Default)]
pub(crate) struct Tree(Slab<Node>);

impl Tree {
    pub fn add(&mut self, level: Level, outer: Option<LevelId>) -> LevelId {
        let depth = outer.map_or(0, |outer| self.depth(outer) + 1);
        let node = Node { level, outer, inner: BTreeSet::new(), depth, retired: false };
        let id = LevelId(self.0.insert(node));
        outer.into_iter().for_each(|outer| _ = self.0[outer.0].inner.insert(id));
        id
    }

    pub fn retire(&mut self, id: LevelId) {
        self.0[id.0].retired = true;
        self.prune(id);
    }

    /// Drops the retired levels on this path that nothing needs any more.
    pub fn prune(&mut self, id: LevelId) {
        let node = &self.0[id.0];
        if node.retired
            && node.inner.is_empty()
            && node.level.in_flight() == 0
            && let Some(outer) = self.0.remove(id.0).outer
        {
            self.0[outer.0].inner.remove(&id);
            self.prune(outer);
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, id: LevelId) -> bool {
        self.0.contains(id.0)
    }

    #[inline]
    pub fn outer(&self, id: LevelId) -> Option<LevelId> {
        self.0[id.0].outer
    }

    /// The level that this one is a part of, or else itself.
    #[inline]
    pub fn whole(&self, id: LevelId) -> LevelId {
        self.outer(id).filter(|_| self[id].constraints.quotas.is_some()).unwrap_or(id)
    }

    /// The parts of a level.
    pub fn parts(&self, id: LevelId) -> impl Iterator<Item = LevelId> {
        self.0[id.0].inner.iter().copied().filter(move |inner| self.whole(*inner) == id)
    }

    /// How many levels it is within.
    #[inline]
    pub fn depth(&self, id: LevelId) -> usize {
        self.0[id.0].depth
    }

    /// A level and those that it is within, innermost first.
    #[inline]
    pub fn path(&self, id: LevelId) -> impl Iterator<Item = (LevelId, &Level)> {
        let with_node = |id: LevelId| (id, &self.0[id.0]);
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
            let node = &mut self.0[at.0];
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
            let node = &mut self.0[id.0];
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

    /// This level and those within it, without the branches in which nobody waits.
    pub fn with_waiters(&self, id: LevelId) -> Vec<LevelId> {
        let (mut found, mut unvisited) = (Vec::new(), vec![id]);
        while let Some(id) = unvisited.pop() {
            if self[id].waiting.calls > 0 {
                found.push(id);
                unvisited.extend(&self.0[id.0].inner);
            }
        }
        found
    }
}

impl Index<LevelId> for Tree {
    type Output = Level;

    #[inline]
    fn index(&self, id: LevelId) -> &Level {
        &self.0[id.0].level
    }
}

impl IndexMut<LevelId> for Tree {
    #[inline]
    fn index_mut(&mut self, id: LevelId) -> &mut Level {
        &mut self.0[id.0].level
    }
}
