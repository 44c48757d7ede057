//! What `tidegate proxy` is to do, from flags or from a TOML file.
//!
//! A setting that is both a flag and a key is one field, read by clap and by serde. The file is a
//! stored format: a key, once released, keeps its name and its meaning.

mod draft;
mod environment;
mod file;
mod flags;
mod gates;
mod headers;
mod keys;
mod kind;
mod members;
mod mistake;
mod route;
mod section;
mod server;
mod upstream;
mod value;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
    net::SocketAddr,
    sync::Arc,
};

use anyhow::{bail, ensure};
pub use flags::ProxyFlags;
pub use members::Addresses;
use members::PoolPlan;
pub use mistake::Mistake;
pub use server::Server;
use tidegate::Gate;
use tidegate_http::{AllowedHosts, HostPattern, Recognition};
use tidegate_mcp::McpLayer;
use tidegate_proxy::{KeySource, KnownBy, Route, Table, Tenants};

use crate::{
    gates::{Plan, describe, member_address, stated_limit},
    mcp::ToolFlags,
    store,
};

/// A config that has been checked. Nothing is bound or connected yet.
pub struct Config {
    /// The process as a whole.
    pub server: Server,
    /// How limits are shared.
    pub store: store::Options,
    /// The callers that it names.
    pub tenants: Arc<Tenants>,
    /// The addresses of the names that it follows, which its user keeps up to date.
    pub addresses: Addresses,
    /// All gates but the members'.
    gates: Vec<Plan>,
    routes: Vec<RoutePlan>,
}

/// A route whose gate is still a name.
struct RoutePlan {
    route: Route,
    gate: Option<String>,
    /// Set if the route speaks MCP.
    tools: Option<ToolFlags>,
    pool: Option<PoolPlan>,
}

impl Config {
    /// The gates, each after the one that it is within, and then one for each member of a pool.
    pub fn gates(&self) -> Vec<Plan> {
        let mut seen = HashSet::new();
        let members = self.pools().flat_map(|pool| pool.gate_plans(&self.addresses));
        self.gates
            .iter()
            .cloned()
            .chain(members.filter(|it| seen.insert(it.name.clone())))
            .collect()
    }

    /// The hosts whose addresses are members of pools.
    pub fn names_to_follow(&self) -> BTreeSet<&str> {
        self.pools().flat_map(PoolPlan::names_to_follow).collect()
    }

    fn pools(&self) -> impl Iterator<Item = &PoolPlan> {
        self.routes.iter().filter_map(|plan| plan.pool.as_ref())
    }

    /// The routes, with `gates` for the names in them.
    pub fn table(&self, gates: &HashMap<&str, Gate>) -> Table {
        let find = |name: &str| gates[name].clone();
        let route = |plan: &RoutePlan| {
            let gate = plan.gate.as_deref().map(find);
            let tools = gate.as_ref().zip(plan.tools.as_ref());
            let mcp = tools.map(|(gate, tools)| McpLayer::new(tools.tools(gate, find)));
            let members = plan.pool.as_ref().map(|pool| pool.members(&self.addresses, find));
            Route { gate, mcp, members, tenants: self.tenants.clone(), ..plan.route.clone() }
        };
        Table {
            routes: self.routes.iter().map(route).collect(),
            edge: self.server.edge.as_ref().map(|edge| find(&edge.name)),
            hosts: self.hosts_at(self.server.listen),
        }
    }

    /// The names that the admin listener answers to.
    pub fn admin_hosts(&self) -> AllowedHosts {
        self.server.admin.map(|address| self.hosts_at(address)).unwrap_or_default()
    }

    fn hosts_at(&self, listener: SocketAddr) -> AllowedHosts {
        let named = self.routes.iter().filter_map(|plan| plan.route.matcher.host.clone());
        self.server.hosts.clone().and(named).at(listener.ip())
    }

    /// Fails if going from this config to `next` takes a restart.
    pub fn allows_reload(&self, next: &Self) -> anyhow::Result<()> {
        ensure!(self.store == next.store, "a change to [store] needs a restart");
        if let Some(key) = self.server.needs_restart(&next.server) {
            bail!("a change to `{key}` needs a restart");
        }
        Ok(())
    }

    /// A line for each route. None shows a header's value.
    pub fn routes(&self) -> impl Iterator<Item = String> {
        self.routes.iter().map(|RoutePlan { route, gate, tools, pool }| {
            let to = pool.as_ref().map_or(route.upstream.to_string(), PoolPlan::to_string);
            let protocol = if tools.is_some() { "MCP " } else { "" };
            let gate = gate.as_ref().map_or("exempt".into(), |name| format!("gate {name:?}"));
            format!("{protocol}route {} to {to}: {gate}", Matching(route))
        })
    }

    /// A line for each gate that limits nothing, and for each variable that is not read.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let holds_another =
            |plan: &Plan| self.gates.iter().any(|inner| inner.within.as_ref() == Some(&plan.name));
        let unused = (self.gates.iter())
            .filter(move |plan| plan.shared && plan.routes.is_empty() && !holds_another(plan))
            .map(|plan| format!("no route uses gate {:?}", plan.name));
        let is_variable = |pair: &[u8]| pair[0] == b'$' && pair[1].is_ascii_uppercase();
        let unread = (self.routes.iter().flat_map(|plan| &plan.route.set_headers))
            .filter(move |(_, value)| value.as_bytes().windows(2).any(is_variable))
            .map(|(name, _)| {
                format!("{name} is sent with its $ as it stands: write a variable as ${{NAME}}")
            });
        let counts_tokens = |gate: &Plan| {
            let passed = |plan: &RoutePlan| {
                let own = self.gates.iter().find(|own| Some(&own.name) == plan.gate.as_ref());
                own.is_some_and(|own| {
                    gates::outwards(own, self.gates.iter()).any(|it| it.name == gate.name)
                })
            };
            self.routes
                .iter()
                .any(|plan| plan.route.model_calls != Recognition::Never && passed(plan))
        };
        let unpaid = (self.gates.iter())
            .filter(move |plan| plan.settings.cost_rate.is_some() && !counts_tokens(plan))
            .map(|plan| {
                format!("gate {:?} has a cost rate, but no route that reads model calls", plan.name)
            });
        let reads_values = |plan: &RoutePlan| {
            matches!(plan.route.key, KeySource::Header(_)) || plan.route.key_claim.is_some()
        };
        let unmatched = (self.tenants.iter())
            .filter(move |it| {
                matches!(it.known_by, KnownBy::Values(_)) && !self.routes.iter().any(reads_values)
            })
            .map(|it| {
                format!(
                    "key {:?} has no `credential`, and no route has a `key_header` or `key_claim`",
                    it.name
                )
            });
        unused.chain(unread).chain(unmatched).chain(unpaid)
    }
}

/// What `tidegate check` prints.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "proxy on {}", self.server.listen)?;
        self.server.admin.iter().try_for_each(|admin| writeln!(f, "admin on {admin}"))?;
        for Plan { name, settings, within, routes, .. } in &self.gates() {
            let rest = describe(settings, within.as_deref(), member_address(routes));
            let limit =
                stated_limit(settings).map_or("no limit".into(), |limit| format!("limit {limit}"));
            writeln!(f, "gate {name:?}: {limit}{rest}")?;
        }
        self.tenants
            .iter()
            .try_for_each(|it| writeln!(f, "key {:?}: share {}", it.name, it.share))?;
        self.routes().try_for_each(|route| writeln!(f, "{route}"))?;
        self.warnings().try_for_each(|warning| writeln!(f, "warning: {warning}"))
    }
}

/// The calls that a route takes, as in `GET,HEAD api.example.com/v1 with x-tier`.
struct Matching<'a>(&'a Route);

impl fmt::Display for Matching<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matcher = &self.0.matcher;
        let methods: Vec<_> = matcher.methods.iter().map(http::Method::as_str).collect();
        if !methods.is_empty() {
            write!(f, "{} ", methods.join(","))?;
        }
        write!(f, "{}{}", matcher.host.as_ref().map_or("", HostPattern::as_str), matcher.path)?;
        matcher.headers.iter().try_for_each(|(name, _)| write!(f, " with {name}"))?;
        let models: Vec<_> = matcher.models.iter().map(ToString::to_string).collect();
        if models.is_empty() { Ok(()) } else { write!(f, " for {}", models.join(",")) }
    }
}
