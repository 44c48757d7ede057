//! Which gates' calls count against which, after a reload.
//!
//! What runs at an upstream counts, whichever gate let it in. Two rules see to that:
//!
//! - A gate that takes over the routes of a retired one counts all of that one's calls as its own.
//! - A gate that is given more slots does not use them while another gate before the same upstream
//!   runs more than it now may.
//!
//! `withholding` then keeps that many slots free.

use std::collections::{HashMap, HashSet};

use super::{
    entry::{Entry, Id},
    plan::{RouteRef, highest_limit},
};

/// The gates before a reload, and what it does to them.
pub(super) struct Succession<'a> {
    /// With the routes that they had.
    old: &'a [Entry],
    old_by_id: HashMap<Id, &'a Entry>,
    kept: HashSet<Id>,
    upstreams_before: HashSet<&'a str>,
    upstreams_after: HashSet<String>,
}

impl<'a> Succession<'a> {
    pub fn new(old: &'a [Entry], new: &[Entry]) -> Self {
        let in_use = old.iter().filter(|entry| !entry.retired);
        Self {
            old,
            old_by_id: old.iter().map(|entry| (entry.id, entry)).collect(),
            kept: new.iter().map(|entry| entry.id).collect(),
            upstreams_before: in_use.flat_map(upstreams).collect(),
            upstreams_after: new.iter().flat_map(upstreams).map(String::from).collect(),
        }
    }

    /// The gates that get no more calls, with those that earlier reloads retired.
    pub fn retired(&self) -> impl Iterator<Item = &'a Entry> + Clone {
        self.old.iter().filter(|old| !self.kept.contains(&old.id))
    }

    /// Tells each of `entries` whose calls it must allow for. `limits` has their new limits, which
    /// have not been applied yet.
    pub fn link(&self, entries: &mut [Entry], limits: impl Iterator<Item = usize>) {
        for entry in entries.iter_mut() {
            entry.predecessors.extend(self.predecessors(entry));
        }
        let succeeded: HashSet<Id> =
            entries.iter().flat_map(|entry| &entry.predecessors).copied().collect();
        for (entry, limit) in entries.iter_mut().zip(limits) {
            let replaced = self.old.iter().filter(|old| match self.before(entry) {
                Some(before) => old.id == before.id,
                None => !old.retired && entry.predecessors.contains(&old.id),
            });
            let had = replaced.map(|old| highest_limit(&old.listed.gate.settings())).min();
            let unused = if entry.raise.awaits.is_empty() { 0 } else { entry.raise.slots };
            entry.raise.slots = limit.saturating_add(unused).saturating_sub(had.unwrap_or(0));
        }
        for index in 0..entries.len() {
            let entry = &entries[index];
            if entry.raise.slots == 0 || self.old.is_empty() {
                continue;
            }
            // A retired gate's calls are seen in its successor's figures, if it has one.
            let unclaimed = self.retired().filter(|old| !succeeded.contains(&old.id));
            let others = entries.iter().chain(unclaimed).filter(|other| {
                let served = self.before(other).into_iter().flat_map(|before| &before.covers);
                other.id != entry.id
                    && !other.outers.contains(&entry.id)
                    && served.chain(&other.covers).any(|theirs| {
                        entry.covers.iter().any(|ours| self.may_share_upstream(theirs, ours))
                    })
            });
            let others: Vec<Id> = others.map(|other| other.id).collect();
            entries[index].raise.awaits.extend(others);
        }
    }

    fn before(&self, entry: &Entry) -> Option<&'a Entry> {
        self.old_by_id.get(&entry.id).copied()
    }

    /// The retired gates that served the calls which are new to `entry`.
    fn predecessors(&self, entry: &Entry) -> HashSet<Id> {
        let before = self.before(entry);
        let ids = |wanted: &dyn Fn(&Entry) -> bool| -> Vec<Id> {
            // A gate already counts the calls of the gates within it.
            let outside = self.retired().filter(|old| !old.outers.contains(&entry.id));
            outside.filter(|old| wanted(old)).map(|old| old.id).collect()
        };
        let mut found = HashSet::new();
        if before.is_none() {
            found.extend(ids(&|old| old.name() == entry.name()));
        }
        let is_new = |route: &&RouteRef| before.is_none_or(|old| !old.covers.contains(route));
        for route in entry.covers.iter().filter(is_new) {
            let is_alike =
                |old: &RouteRef| old.calls == route.calls || self.may_share_upstream(old, route);
            match self.retired().any(|old| old.routes.contains(route)) {
                true => found.extend(ids(&|old| old.routes.contains(route))),
                false => found.extend(ids(&|old| old.routes.iter().any(is_alike))),
            }
        }
        found
    }

    /// One server can have many names. So an upstream that goes and one that comes on the same
    /// port, in the same reload, are taken to be one.
    fn may_share_upstream(&self, old: &RouteRef, new: &RouteRef) -> bool {
        let (old, new) = (old.upstream.as_str(), new.upstream.as_str());
        old == new
            || (old.rsplit(':').next() == new.rsplit(':').next()
                && !self.upstreams_after.contains(old)
                && !self.upstreams_before.contains(new))
    }
}

fn upstreams(entry: &Entry) -> impl Iterator<Item = &str> {
    entry.routes.iter().map(|route| route.upstream.as_str())
}
