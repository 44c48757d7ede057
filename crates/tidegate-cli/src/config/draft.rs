//! Putting routes and gates together, and the checks that involve both.

use std::{collections::BTreeMap, sync::Arc};

use tidegate::{Key, KeyRules};

use super::{
    Config, Matching, RoutePlan, Server, gates::outwards, keys::Listing, members::PoolPlan,
    mistake::Problem,
};
use crate::{
    gates::{Defaults, Plan, Role, RouteRef, highest_limit, stated_limit},
    mcp::ToolFlags,
    store,
};

/// A config that lacks some of its routes. Its gates lack their defaults, which depend on them.
pub(super) struct Draft(Config, BTreeMap<Key, KeyRules>);

impl Draft {
    pub fn new(server: Server, store: store::Options, gates: Vec<Plan>) -> Self {
        Self(
            Config {
                server,
                store,
                gates,
                addresses: Default::default(),
                routes: Vec::new(),
                tenants: Arc::default(),
            },
            BTreeMap::new(),
        )
    }

    /// Names the callers, before any route is added.
    pub fn list(&mut self, Listing { tenants, rules }: Listing) {
        (self.0.tenants, self.1) = (Arc::new(tenants), rules);
    }

    pub fn gates(&self) -> &[Plan] {
        &self.0.gates
    }

    pub fn add(&mut self, plan: RoutePlan) -> Result<(), Problem> {
        let RoutePlan { route, gate, tools, pool } = &plan;
        if let Some(same) = self.0.routes.iter().position(|it| it.route.matcher == route.matcher) {
            let problem =
                format!("and the other conditions are those of route number {}", same + 1);
            return Err(Problem::new("path", problem));
        }
        if route.only_listed && !self.0.tenants.have_credentials() {
            let problem =
                "needs a [keys.NAME] table with a `credential`: nothing else proves who is calling";
            return Err(Problem::new("only_listed", problem));
        }
        let calls = Matching(route).to_string();
        // What runs at each of a pool's upstreams is counted by that member's own gate.
        let reference = match pool {
            Some(_) => RouteRef { upstream: format!("pool of {calls}"), calls, role: Role::Pool },
            None => RouteRef { calls, upstream: route.upstream.address(), role: Role::Direct },
        };
        match (self.gates().iter().position(|plan| Some(&plan.name) == gate.as_ref()), tools) {
            (None, None) => {}
            (None, Some(_)) => return Err(Problem::new("protocol", "mcp needs a gate")),
            (Some(gate), tools) => {
                self.check_weight(gate, route.weight)?;
                tools.iter().try_for_each(|tools| self.add_tools(gate, tools, &reference))?;
                self.0.gates[gate].routes.insert(reference);
            }
        }
        self.0.routes.push(plan);
        Ok(())
    }

    fn check_weight(&self, gate: usize, weight: usize) -> Result<(), Problem> {
        // A limit that cannot be split is reported by `finish`.
        let own = |plan: &Plan| {
            self.0.store.local(&plan.settings).map_or(weight, |own| highest_limit(&own))
        };
        let room = |plan: &Plan| own(plan).min(plan.settings.key_limit.unwrap_or(weight));
        match outwards(&self.gates()[gate], self.gates().iter()).find(|plan| weight > room(plan)) {
            Some(plan) => {
                Err(Problem::new("weight", format!("can never fit gate {:?}", plan.name)))
            }
            None => Ok(()),
        }
    }

    fn add_tools(
        &mut self,
        gate: usize,
        tools: &ToolFlags,
        reference: &RouteRef,
    ) -> Result<(), Problem> {
        let server = &mut self.0.gates[gate];
        server.settings = Defaults::MCP.fill(server.settings.clone());
        let (within, wrong) = (server.name.clone(), |why| Problem::refused("tool_limits", why));
        let gates =
            tools.gates(&within, &server.settings).map_err(|error| wrong(error.to_string()))?;
        for ((name, settings), (tool, _)) in gates.into_iter().zip(&tools.tool_limits) {
            let mut plan = Plan::new(&name, settings, Some(&within));
            let for_tool = |part| format!("{part} {tool}");
            plan.routes.insert(RouteRef {
                calls: for_tool(&reference.calls),
                upstream: for_tool(&reference.upstream),
                role: reference.role,
            });
            match self.0.gates.iter_mut().find(|other| other.name == name) {
                None => self.0.gates.push(plan),
                Some(same) if (&same.settings, &same.within) == (&plan.settings, &plan.within) => {
                    same.routes.extend(plan.routes);
                }
                Some(_) => return Err(wrong(format!("gate {name:?} already has other settings"))),
            }
        }
        Ok(())
    }

    /// Whether a gate has routes, and all their upstreams have limits of their own.
    pub fn is_limited_by_members(&self, gate: &str) -> bool {
        let mut routes =
            self.0.routes.iter().filter(|it| it.gate.as_deref() == Some(gate)).peekable();
        routes.peek().is_some()
            && routes.all(|route| route.pool.as_ref().is_some_and(PoolPlan::are_all_limited))
    }

    /// Fails if the gates cannot be shared as the store's options say.
    pub fn finish(self) -> anyhow::Result<Config> {
        let Self(mut config, key_rules) = self;
        for plan in &mut config.gates {
            plan.settings = Defaults::PROXY.fill(plan.settings.clone());
            plan.settings.key_rules.clone_from(&key_rules);
            // A gate that only holds the queue before its members has nothing to share.
            let settings = &plan.settings;
            let rates = [settings.rate, settings.cost_rate];
            plan.shared = stated_limit(settings).is_some()
                || rates != [None; 2]
                || settings.key_limit.is_some()
                || !settings.key_rules.is_empty();
        }
        let (all, mut names) = (config.gates(), std::collections::HashSet::new());
        if let Some(twice) = all.iter().find(|plan| !names.insert(&plan.name)) {
            anyhow::bail!("the name of gate {:?} is taken by that upstream's own gate", twice.name);
        }
        config.store.check(all.iter().map(|plan| (&*plan.name, &plan.settings)))?;
        config.gates.extend(config.server.edge.clone());
        Ok(config)
    }
}
