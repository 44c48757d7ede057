//! The `[gates.NAME]` tables.

use tidegate::{Gate, Limit, MAX_LIMIT, Settings};
use toml::{Spanned, de::DeValue};

use super::{
    kind::Kind,
    mistake::{Flaw, Problem},
    section::{Section, no_such},
};
use crate::gates::Plan;

/// Real configs nest two or three deep, and every call pays for each level.
const DEEPEST: usize = 16;

#[derive(serde::Deserialize, Default)]
#[serde(default)]
pub(super) struct NestingKeys {
    within: Option<String>,
}

/// The gates, each after the one that it is within. `taken` is the edge cap's name, if there is one.
///
/// Given `unlimited`, a gate may lack a limit, as one before limited members may. Its name is added
/// there, with the flaw that it has otherwise.
pub(super) fn read(
    gates: &Spanned<DeValue<'_>>,
    taken: Option<&str>,
    mut unlimited: Option<&mut Vec<(String, Flaw)>>,
) -> Result<Vec<Plan>, Flaw> {
    let mut found = Vec::new();
    for (name, value) in Section::new(gates, Kind::Gate.form())?.entries() {
        let section = Kind::Gate.open(value)?;
        let mut settings = section.read::<Settings>()?;
        if let (Some(unlimited), None, Err(error)) =
            (&mut unlimited, settings.limit, settings.validate())
        {
            unlimited.push((name.get_ref().to_string(), section.locate(error)));
            settings.limit = Some(Limit::Fixed(MAX_LIMIT));
        }
        settings.validate().map_err(|error| section.locate(error))?;
        let at_name = |message| Flaw::new(name.span(), message);
        Gate::builder(*name.get_ref())
            .limit(1)
            .build()
            .map_err(|error| at_name(format!("a gate's name {}", error.problem())))?;
        if Some(*name.get_ref()) == taken {
            return Err(at_name("this name is taken by `edge_limit`".into()));
        }
        let within = section.read::<NestingKeys>()?.within;
        found
            .push((Plan::new(name.get_ref(), settings, within.as_deref().map(str::trim)), section));
    }

    let plans: Vec<_> = found.iter().map(|(plan, _)| plan).collect();
    let mut ordered = Vec::new();
    for (plan, section) in &found {
        if let Some(outer) =
            plan.within.as_ref().filter(|outer| !plans.iter().any(|plan| plan.name == **outer))
        {
            let others =
                plans.iter().map(|plan| plan.name.as_str()).filter(|name| *name != plan.name);
            return Err(section.locate(Problem::refused("within", no_such("gate", outer, others))));
        }
        let depth = outwards(plan, plans.iter().copied()).take(DEEPEST + 1).count();
        if depth > DEEPEST {
            let problem = format!("leads round in a circle, or more than {DEEPEST} gates deep");
            return Err(section.locate(Problem::new("within", problem)));
        }
        ordered.push((depth, plan.clone()));
    }
    ordered.sort_by_key(|(depth, _)| *depth);
    Ok(ordered.into_iter().map(|(_, plan)| plan).collect())
}

/// `plan`, then the gates that it is within.
pub(super) fn outwards<'a>(
    plan: &'a Plan,
    all: impl Iterator<Item = &'a Plan> + Clone,
) -> impl Iterator<Item = &'a Plan> {
    std::iter::successors(Some(plan), move |inner| {
        let within = inner.within.as_ref()?;
        all.clone().find(|outer| outer.name == *within)
    })
}
