//! Putting routes and gates together, and the checks that involve both.

use super::{Config, Matching, RoutePlan, Server, gates::outwards, mistake::Problem};
use crate::{
    gates::{Defaults, Plan, RouteRef, highest_limit},
    mcp::ToolFlags,
    store,
};

/// A config that lacks some of its routes. Its gates lack their defaults, which depend on them.
pub(super) struct Draft(Config);

impl Draft {
    pub fn new(server: Server, store: store::Options, gates: Vec<Plan>) -> Self {
        Self(Config { server, store, gates, routes: Vec::new() })
    }

    pub fn gates(&self) -> &[Plan] {
        &self.0.gates
    }

    pub fn add(&mut self, plan: RoutePlan) -> Result<(), Problem> {
        let RoutePlan { route, gate, tools } = &plan;
        if let Some(same) = self.0.routes.iter().position(|it| it.route.matcher == route.matcher) {
            let problem =
                format!("and the other conditions are those of route number {}", same + 1);
            return Err(Problem::new("path", problem));
        }
        let reference = RouteRef {
            calls: Matching(route).to_string(),
            upstream: route.upstream.url().address(),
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

    /// Fails if the gates cannot be shared as the store's options say.
    pub fn finish(self) -> anyhow::Result<Config> {
        let Self(mut config) = self;
        for plan in &mut config.gates {
            plan.settings = Defaults::PROXY.fill(plan.settings.clone());
        }
        config.store.check(config.gates.iter().map(|plan| (&*plan.name, &plan.settings)))?;
        config.gates.extend(config.server.edge.clone());
        Ok(config)
    }
}
