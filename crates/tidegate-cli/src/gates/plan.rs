//! The gates that a config asks for, as plain data.

use std::collections::HashSet;

use tidegate::{Limit, MAX_LIMIT, Settings};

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

/// A route, as far as a reload needs to know it again. Its parts are only ever compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RouteRef {
    /// Which calls it takes.
    pub calls: String,
    /// Where they go, as `HOST:PORT`.
    pub upstream: String,
    /// What the gate is to the route.
    pub role: Role,
}

/// What a gate is to a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The gate before its one upstream.
    Direct,
    /// The gate before its pool.
    Pool,
    /// The gate of one member of its pool.
    Member,
}

/// The address of the upstream, if the gate with these routes is a member's.
pub fn member_address(routes: &HashSet<RouteRef>) -> Option<&str> {
    routes.iter().find(|route| route.role == Role::Member).map(|route| route.upstream.as_str())
}

/// The limit, unless it only stands in for none.
pub fn stated_limit(settings: &Settings) -> Option<Limit> {
    settings.limit.filter(|limit| *limit != Limit::Fixed(MAX_LIMIT))
}

/// The most weight that these settings ever let run.
pub fn highest_limit(settings: &Settings) -> usize {
    match settings.limit {
        Some(Limit::Fixed(max) | Limit::Adaptive { max, .. }) => max,
        _ => usize::MAX,
    }
}
