//! The gates that a config asks for, as plain data.

use std::collections::HashSet;

use tidegate::{Limit, Settings};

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
    /// The routes that name it.
    pub routes: HashSet<RouteRef>,
}

impl Plan {
    /// A gate that replicas share, with no routes yet.
    pub fn new(name: &str, settings: Settings, within: Option<&str>) -> Self {
        let (name, within) = (name.into(), within.map(String::from));
        Self { name, within, settings, shared: true, routes: HashSet::new() }
    }
}

/// A route, as far as a reload needs to know it again. Both parts are only ever compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RouteRef {
    /// Which calls it takes.
    pub calls: String,
    /// Where they go, as `HOST:PORT`.
    pub upstream: String,
}

/// The most weight that these settings ever let run.
pub fn highest_limit(settings: &Settings) -> usize {
    match settings.limit {
        Some(Limit::Fixed(max) | Limit::Adaptive { max, .. }) => max,
        _ => usize::MAX,
    }
}
