//! Routes with several upstreams, and upstreams with limits of their own: the members of pools.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    time::Duration,
};

use http::{HeaderMap, uri::PathAndQuery};
use tidegate::{Gate, Limit, MAX_LIMIT, Rate, Settings, text};
use tidegate_proxy::{Member, Members, Route, Upstream, is_credential};

use super::{headers, mistake::Problem};
use crate::gates::{Plan, Role, RouteRef, highest_limit};

/// The addresses that names were last found to have.
pub type Addresses = HashMap<String, Vec<IpAddr>>;

/// What an upstream may have as a member of a pool.
#[derive(clap::Args, serde::Deserialize, Clone, Default)]
#[command(next_help_heading = "Pool")]
#[serde(default)]
pub(super) struct MemberKeys {
    /// Calls that may run at once on each upstream: a number, `auto` or `auto:MIN-MAX`. --limit is
    /// then the total, and may be left out
    #[arg(id = "upstream-limit", long = "upstream-limit", value_name = "N")]
    limit: Option<Limit>,
    /// Most starts per period on each upstream, as in 50/s
    #[arg(
        id = "upstream-rate",
        long = "upstream-rate",
        value_name = "RATE",
        hide_short_help = true
    )]
    rate: Option<Rate>,
    #[arg(skip)]
    #[serde(deserialize_with = "text::optional_count")]
    burst: Option<u64>,
    #[arg(skip)]
    cost_rate: Option<Rate>,
    #[arg(skip)]
    #[serde(deserialize_with = "text::optional_count")]
    cost_burst: Option<u64>,
    /// Whether an upstream that is down is taken out [default: true, if there are several]
    #[arg(id = "upstream-breaker", long = "upstream-breaker", value_name = "BOOL")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_short_help = true)]
    breaker: Option<bool>,
    /// A path that each upstream answers with 2xx while it is well, as in /health
    #[arg(id = "upstream-health-path", long = "upstream-health-path", value_name = "PATH")]
    #[arg(hide_short_help = true)]
    health_path: Option<String>,
    /// Treat each address of an upstream's name as an upstream, and follow the name as it changes
    #[arg(id = "upstream-each-address", long = "upstream-each-address", hide_short_help = true)]
    each_address: bool,
    #[arg(skip)]
    set_headers: BTreeMap<String, String>,
}

/// How a route uses its members.
#[derive(clap::Args, serde::Deserialize, Clone, Default, PartialEq)]
#[command(next_help_heading = "Pool")]
#[serde(default)]
pub(super) struct PoolKeys {
    /// Let a call that has waited this long go to a fallback
    #[arg(long, value_name = "DURATION", value_parser = text::duration, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_duration")]
    fallback_after: Option<Duration>,
    /// Let a fallback have the caller's credential
    #[arg(long, hide_short_help = true)]
    fallback_credentials: bool,
    /// Send each key's calls to one upstream while that has room
    #[arg(long, hide_short_help = true)]
    sticky_keys: bool,
    /// Send a call that gets 503 to another upstream, though it may have run
    #[arg(long, hide_short_help = true)]
    resend_on_503: bool,
}

/// An upstream whose gate is not built yet.
#[derive(Clone)]
pub(super) struct MemberPlan {
    /// Its table's name, or else its address.
    name: String,
    pub upstream: Upstream,
    settings: Settings,
    pub set_headers: HeaderMap,
    /// Whether any of `set_headers` is a secret.
    pub adds_credential: bool,
    health_path: Option<PathAndQuery>,
    each_address: bool,
}

impl MemberKeys {
    pub fn has_limit(&self) -> bool {
        self.limit.is_some() || self.rate.or(self.cost_rate).is_some()
    }

    pub fn plan(&self, name: Option<&str>, upstream: Upstream) -> Result<MemberPlan, Problem> {
        let mut settings = Settings::default();
        (settings.limit, settings.rate, settings.burst) = (self.limit, self.rate, self.burst);
        (settings.cost_rate, settings.cost_burst) = (self.cost_rate, self.cost_burst);
        settings.breaker = self.breaker.or(self.health_path.is_some().then_some(true));
        if self.health_path.is_some() && self.breaker == Some(false) {
            return Err(Problem::new("health_path", "does nothing with the breaker off"));
        }
        with_some_limit(settings.clone()).validate()?;
        let path = |text: &String| {
            let path = text.trim().parse().ok().filter(|_| text.trim().starts_with('/'));
            path.ok_or(Problem::new("health_path", "must be a path, as in /health"))
        };
        let set_headers = headers::to_set(&self.set_headers)?;
        let plan = MemberPlan {
            name: name.map_or_else(|| upstream.url().address(), String::from),
            upstream,
            settings,
            adds_credential: set_headers.keys().any(is_credential),
            set_headers,
            health_path: self.health_path.as_ref().map(path).transpose()?,
            each_address: self.each_address,
        };
        // Room is left for an address after the name.
        let trial = Gate::builder(format!("{}{:48}.", plan.gate_name(), "")).limit(1).build();
        if let (true, Err(error)) = (plan.needs_pool(), trial) {
            let problem = format!("is that of an upstream whose name {}", error.problem());
            return Err(Problem::new("url", problem));
        }
        Ok(plan)
    }
}

/// A gate needs a limit or a rate, and a member may have neither.
fn with_some_limit(mut settings: Settings) -> Settings {
    if settings.rate.or(settings.cost_rate).is_none() {
        settings.limit.get_or_insert(Limit::Fixed(MAX_LIMIT));
    }
    settings
}

impl MemberPlan {
    /// Whether it is a member of a pool even where it is a route's only upstream.
    fn needs_pool(&self) -> bool {
        self.settings != Settings::default() || self.each_address
    }

    fn has_limit(&self) -> bool {
        self.settings.limit.is_some() || self.settings.rate.or(self.settings.cost_rate).is_some()
    }

    fn gate_name(&self) -> String {
        format!("upstream/{}", self.name)
    }

    /// Itself, or one for each address. A name that has not been resolved yet stands for itself.
    fn expanded(&self, addresses: &Addresses) -> Vec<Self> {
        let at = |address: &IpAddr| Self {
            name: format!("{}/{address}", self.name),
            upstream: self.upstream.at(*address),
            ..self.clone()
        };
        match addresses.get(self.upstream.url().host()).filter(|_| self.each_address) {
            Some(addresses) => addresses.iter().map(at).collect(),
            None => vec![self.clone()],
        }
    }

    fn gate_plan(&self) -> Plan {
        let mut plan = Plan::new(&self.gate_name(), with_some_limit(self.settings.clone()), None);
        plan.shared = self.has_limit();
        let (calls, upstream) = (plan.name.clone(), self.upstream.address());
        plan.routes.insert(RouteRef { calls, upstream, role: Role::Member });
        plan
    }
}

/// A route's members.
#[derive(Clone)]
pub(super) struct PoolPlan {
    primary: Vec<MemberPlan>,
    fallback: Vec<MemberPlan>,
    keys: PoolKeys,
}

impl PoolPlan {
    /// The pool of `route`, or `None` if it has one plain upstream, whose headers it is then given.
    pub fn of(
        route: &mut Route,
        primary: Vec<MemberPlan>,
        fallback: Vec<MemberPlan>,
        keys: PoolKeys,
    ) -> Result<Option<Self>, Problem> {
        let plan = Self { primary, fallback, keys };
        route.adds_credential |= plan.all().any(|member| member.adds_credential);
        let mut listed = std::collections::HashSet::new();
        if let Some(twice) = plan.all().find(|member| !listed.insert(&member.name)) {
            let problem = format!(
                "lists {} twice: for two members at one address, name each in an [upstreams.NAME] table",
                twice.name
            );
            return Err(Problem::new("upstream", problem));
        }
        if let Some(small) = plan.all().find(|it| route.weight > highest_limit(&it.settings)) {
            return Err(Problem::new("weight", format!("can never fit upstream {}", small.name)));
        }
        let is_pool = plan.all().nth(1).is_some() || plan.all().any(MemberPlan::needs_pool);
        let PoolKeys { fallback_after, fallback_credentials, sticky_keys, resend_on_503 } =
            plan.keys;
        let idle = [
            ("fallback_after", fallback_after.is_some() && plan.fallback.is_empty(), "a fallback"),
            (
                "fallback_credentials",
                fallback_credentials && plan.fallback.is_empty(),
                "a fallback",
            ),
            ("sticky_keys", sticky_keys && !is_pool, "several upstreams"),
            ("resend_on_503", resend_on_503 && !is_pool, "several upstreams"),
        ];
        if let Some((key, _, needed)) = idle.into_iter().find(|(_, is_idle, _)| *is_idle) {
            return Err(Problem::new(key, format!("does nothing without {needed}")));
        }
        if !is_pool {
            route.set_headers.extend(plan.primary[0].set_headers.clone());
        }
        Ok(is_pool.then_some(plan))
    }

    fn all(&self) -> impl Iterator<Item = &MemberPlan> {
        self.primary.iter().chain(&self.fallback)
    }

    /// Whether the route needs no limit of its own.
    pub fn are_all_limited(&self) -> bool {
        self.all().all(MemberPlan::has_limit)
    }

    /// The hosts whose addresses are members.
    pub fn names_to_follow(&self) -> impl Iterator<Item = &str> {
        self.all().filter(|member| member.each_address).map(|member| member.upstream.url().host())
    }

    pub fn gate_plans(&self, addresses: &Addresses) -> impl Iterator<Item = Plan> {
        self.all().flat_map(|member| member.expanded(addresses)).map(|member| member.gate_plan())
    }

    /// The members, with the gates that `find` gives for the names in [`gate_plans`](Self::gate_plans).
    pub fn members(&self, addresses: &Addresses, find: impl Fn(&str) -> Gate) -> Members {
        let build = |plans: &[MemberPlan]| {
            let member = |plan: MemberPlan| Member {
                gate: find(&plan.gate_name()),
                upstream: plan.upstream,
                set_headers: plan.set_headers,
                health_path: plan.health_path,
            };
            plans.iter().flat_map(|plan| plan.expanded(addresses)).map(member).collect()
        };
        let PoolKeys { fallback_after, fallback_credentials, sticky_keys, resend_on_503 } =
            self.keys;
        let (primary, fallback) = (build(&self.primary), build(&self.fallback));
        Members {
            primary,
            fallback,
            fallback_after,
            fallback_credentials,
            sticky_keys,
            resend_on_503,
        }
    }
}

/// As in `http://a, http://b, or else http://c`.
impl std::fmt::Display for PoolPlan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let list = |members: &[MemberPlan]| {
            let each = |it: &MemberPlan| if it.each_address { "each address of " } else { "" };
            let urls = members.iter().map(|it| format!("{}{}", each(it), it.upstream));
            urls.collect::<Vec<_>>().join(", ")
        };
        let or_else = if self.fallback.is_empty() { "" } else { ", or else " };
        write!(f, "{}{or_else}{}", list(&self.primary), list(&self.fallback))
    }
}
