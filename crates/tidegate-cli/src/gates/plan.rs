//! Making the list of gates match a config, at start-up and at each reload.
//!
//! A gate is kept, with its calls, counts and rate, if it has the same name, is within the same
//! gates, and hands no route or upstream to another. Otherwise it is retired: it gets no new calls,
//! and whichever gates take over its routes owe it the slots that it still uses. See `handover`.

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::Context;
use tidegate::{Gate, Settings};

use super::{Gates, Listed, handover};
use crate::logs;

/// A gate that a config asks for.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Its name.
    pub name: String,
    /// The gate that it is within, which comes earlier among the plans.
    pub within: Option<String>,
    /// Its settings over all replicas.
    pub settings: Settings,
    /// Whether replicas share its limit.
    pub shared: bool,
    /// The ways in that name it.
    pub doors: HashSet<Door>,
}

impl Plan {
    /// A gate that replicas share, with no doors yet.
    pub fn new(name: &str, settings: Settings, within: Option<&str>) -> Self {
        let (name, within) = (name.into(), within.map(String::from));
        Self { name, within, settings, shared: true, doors: HashSet::new() }
    }
}

/// A way through a gate. Both parts are only ever compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Door {
    /// Which calls come this way.
    pub route: String,
    /// Where they go.
    pub upstream: String,
}

pub(super) type Id = u64;

#[derive(Clone)]
pub(super) struct Entry {
    pub listed: Listed,
    pub id: Id,
    /// The gates that it is within, outermost first.
    pub outers: Vec<Id>,
    doors: HashSet<Door>,
    /// Its doors and those of the gates within it.
    covers: HashSet<Door>,
    /// The retired gates whose calls count against its limit.
    pub owes: HashSet<Id>,
    pub retired: bool,
}

impl Entry {
    pub fn new(listed: Listed) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            listed,
            id: NEXT.fetch_add(1, Relaxed),
            outers: Vec::new(),
            doors: HashSet::new(),
            covers: HashSet::new(),
            owes: HashSet::new(),
            retired: false,
        }
    }

    fn name(&self) -> &str {
        self.listed.gate.name()
    }
}

impl Gates {
    /// Makes the gates match `plans`, and has `switch` send new calls to them by name. After an error
    /// nothing has changed.
    pub fn arrange<T>(
        &self,
        plans: &[Plan],
        switch: impl FnOnce(&HashMap<&str, Gate>) -> T,
    ) -> anyhow::Result<T> {
        let old = self.entries().clone();
        let (mut entries, settings) = self.prepare(plans, &old)?;

        let kept: HashSet<_> = entries.iter().map(|entry| entry.id).collect();
        let mut retired: Vec<_> =
            old.iter().filter(|old| !kept.contains(&old.id)).cloned().collect();
        for entry in &mut entries {
            let before = old.iter().find(|old| old.id == entry.id);
            entry.owes.extend(predecessors(entry, before, &retired));
        }
        for entry in retired.iter_mut().filter(|entry| !entry.retired) {
            logs::announce(format_args!("gate {:?} retires once its calls end", entry.name()));
            entry.retired = true;
        }
        entries.append(&mut retired);
        handover::withhold(&mut entries);

        // Limits that fall come first, so that slots moved between two gates are never in both.
        let mut changes: Vec<_> = entries.iter().map(|entry| &entry.listed).zip(settings).collect();
        changes.sort_by_cached_key(|(listed, new)| most(new) > most(&listed.gate.settings()));
        for (listed, settings) in changes {
            listed.gate.apply(&settings).expect("`prepare` has validated them");
        }
        entries[..plans.len()].iter().for_each(|entry| logs::announce(&entry.listed));

        let gates = entries.iter().map(|entry| entry.listed.gate.clone());
        let switched = switch(&plans.iter().map(|plan| plan.name.as_str()).zip(gates).collect());
        *self.entries() = entries;
        handover::start(self, old.iter().any(|entry| entry.retired));
        Ok(switched)
    }

    /// Everything that can fail: an entry for each plan, and the settings that it is to have.
    fn prepare(
        &self,
        plans: &[Plan],
        old: &[Entry],
    ) -> anyhow::Result<(Vec<Entry>, Vec<Settings>)> {
        let in_use: HashMap<_, _> =
            old.iter().filter(|entry| !entry.retired).map(|entry| (entry.name(), entry)).collect();
        let gated = parts(plans.iter().flat_map(|plan| &plan.doors));
        let (mut entries, mut all_settings) = (Vec::<Entry>::new(), Vec::new());
        for (plan, covers) in plans.iter().zip(covers(plans)) {
            let context = || format!("gate {:?}", plan.name);
            let settings = match plan.shared {
                true => self.0.store.local(&plan.settings).with_context(context)?,
                false => plan.settings.clone(),
            };
            settings.validate().with_context(context)?;
            let outer = plan
                .within
                .as_ref()
                .and_then(|outer| entries.iter().find(|entry| entry.name() == outer));
            let outers =
                outer.map_or(Vec::new(), |outer| [&outer.outers[..], &[outer.id]].concat());
            let still_covered = parts(&covers);
            let kept = in_use.get(plan.name.as_str()).filter(|old| {
                let handed_on = |part| gated.contains(part) && !still_covered.contains(part);
                old.outers == outers && !parts(&old.covers).iter().any(handed_on)
            });
            let entry = match kept {
                Some(&kept) => kept.clone(),
                None => {
                    let outer = outer.map(|outer| &outer.listed.gate);
                    let built = self.build(&plan.name, settings.clone(), outer, plan.shared);
                    Entry::new(built.with_context(context)?)
                }
            };
            entries.push(Entry { outers, doors: plan.doors.clone(), covers, ..entry });
            all_settings.push(settings);
        }
        Ok((entries, all_settings))
    }
}

/// The most weight that these settings ever let run.
pub fn most(settings: &Settings) -> usize {
    match settings.limit {
        Some(tidegate::Limit::Fixed(max) | tidegate::Limit::Adaptive { max, .. }) => max,
        _ => 0,
    }
}

/// For each plan, its doors and those of the gates within it.
fn covers(plans: &[Plan]) -> Vec<HashSet<Door>> {
    let mut covers: Vec<_> = plans.iter().map(|plan| plan.doors.clone()).collect();
    for (index, plan) in plans.iter().enumerate().rev() {
        let Some(within) = &plan.within else { continue };
        let inner = covers[index].clone();
        let outer = plans.iter().position(|outer| outer.name == *within);
        covers[outer.expect("the config has been checked")].extend(inner);
    }
    covers
}

fn parts<'a>(doors: impl IntoIterator<Item = &'a Door>) -> HashSet<&'a str> {
    doors.into_iter().flat_map(|door| [door.route.as_str(), door.upstream.as_str()]).collect()
}

/// The retired gates that served the calls which are new to `entry`.
fn predecessors(entry: &Entry, before: Option<&Entry>, retired: &[Entry]) -> HashSet<Id> {
    let ids = |wanted: &dyn Fn(&Entry) -> bool| -> Vec<Id> {
        // A gate already counts the calls of the gates within it.
        let outside = retired.iter().filter(|old| !old.outers.contains(&entry.id));
        outside.filter(|old| wanted(old)).map(|old| old.id).collect()
    };
    let mut found = HashSet::new();
    if before.is_none() {
        found.extend(ids(&|old| old.name() == entry.name()));
    }
    for door in
        entry.covers.iter().filter(|door| before.is_none_or(|old| !old.covers.contains(door)))
    {
        let alike = |other: &Door| other.route == door.route || other.upstream == door.upstream;
        match retired.iter().any(|old| old.doors.contains(door)) {
            true => found.extend(ids(&|old| old.doors.contains(door))),
            false => found.extend(ids(&|old| old.doors.iter().any(alike))),
        }
    }
    found
}
