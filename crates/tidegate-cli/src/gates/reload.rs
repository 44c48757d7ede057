//! Making the list of gates match a config, at start-up and at each reload.
//!
//! A gate is kept, with its calls, counts and rate, if it has the same name, is within the same
//! gates, and hands no route or upstream to another, and keeps its pools. Otherwise it is retired: it gets no new calls.
//! `succession` says which gates must then allow for the calls that it still has.

use std::{
    collections::{HashMap, HashSet},
    sync::PoisonError,
};

use anyhow::Context;
use tidegate::{Gate, Settings};
use tokio::task::JoinHandle;

use super::{
    Gates,
    entry::Entry,
    plan::{Plan, Role, RouteRef, highest_limit, member_address},
    succession::Succession,
    withholding,
};
use crate::logs;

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

        let succession = Succession::new(&old, &entries);
        succession.link(&mut entries, settings.iter().map(highest_limit));
        for entry in succession.retired() {
            if !entry.retired {
                logs::announce(format_args!("gate {:?} retires once its calls end", entry.name()));
            }
            entries.push(Entry { retired: true, ..entry.clone() });
        }

        // Limits that fall come first, so that slots moved between two gates are never in both.
        let gates: Vec<_> = entries.iter().map(|entry| entry.listed.gate.clone()).collect();
        let (rising, falling): (Vec<_>, Vec<_>) = (gates.iter().zip(&settings))
            .partition(|(gate, new)| highest_limit(new) > highest_limit(&gate.settings()));
        let apply = |(gate, settings): (&Gate, &Settings)| {
            gate.apply(settings).expect("`prepare` has validated them");
        };
        falling.into_iter().for_each(apply);
        withholding::withhold(&mut entries);
        rising.into_iter().for_each(apply);
        entries[..plans.len()].iter().for_each(|entry| logs::announce(&entry.listed));

        let switched = switch(&plans.iter().map(|plan| plan.name.as_str()).zip(gates).collect());
        *self.entries() = entries;
        self.settle();
        Ok(switched)
    }

    /// Passes slots on as calls from before a reload end, until none is left.
    fn settle(&self) {
        let gates = self.clone();
        let task = withholding::step(&mut self.entries()).then(|| {
            tokio::spawn(async move {
                while withholding::step(&mut gates.entries()) {
                    tokio::time::sleep(withholding::TICK).await;
                }
            })
        });
        let mut settling = self.0.settling.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *settling, task).inspect(JoinHandle::abort);
    }

    /// Everything that can fail: an entry for each plan, and the settings that it is to have.
    fn prepare(
        &self,
        plans: &[Plan],
        old: &[Entry],
    ) -> anyhow::Result<(Vec<Entry>, Vec<Settings>)> {
        let in_use: HashMap<_, _> =
            old.iter().filter(|entry| !entry.retired).map(|entry| (entry.name(), entry)).collect();
        let gated = parts(plans.iter().flat_map(|plan| &plan.routes));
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
            let is_pooled = covers.iter().any(|route| route.role != Role::Direct);
            let kept = in_use.get(plan.name.as_str()).filter(|old| {
                let handed_on = |part| gated.contains(part) && !still_covered.contains(part);
                let is_lost_pool =
                    |route: &RouteRef| route.role == Role::Pool && !covers.contains(route);
                old.outers == outers
                    && old.is_pooled() == is_pooled
                    && !old.covers.iter().any(is_lost_pool)
                    && !parts(&old.covers).iter().any(handed_on)
            });
            let mut entry = match kept {
                Some(&kept) => kept.clone(),
                None => {
                    let outer = outer.map(|outer| &outer.listed.gate);
                    let built =
                        self.build(&plan.name, settings.clone(), outer, plan.shared, is_pooled);
                    Entry::new(built.with_context(context)?)
                }
            };
            entry.listed.member = member_address(&plan.routes).map(String::from);
            entries.push(Entry { outers, routes: plan.routes.clone(), covers, ..entry });
            all_settings.push(settings);
        }
        Ok((entries, all_settings))
    }
}

/// For each plan, its routes and those of the gates within it.
fn covers(plans: &[Plan]) -> Vec<HashSet<RouteRef>> {
    let mut covers: Vec<_> = plans.iter().map(|plan| plan.routes.clone()).collect();
    for (index, plan) in plans.iter().enumerate().rev() {
        let Some(within) = &plan.within else { continue };
        let inner = covers[index].clone();
        let outer = plans.iter().position(|outer| outer.name == *within);
        covers[outer.expect("the config has been checked")].extend(inner);
    }
    covers
}

fn parts<'a>(routes: impl IntoIterator<Item = &'a RouteRef>) -> HashSet<&'a str> {
    routes.into_iter().flat_map(|route| [route.calls.as_str(), route.upstream.as_str()]).collect()
}
