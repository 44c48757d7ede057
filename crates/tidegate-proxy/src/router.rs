//! A table made ready to serve.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock, atomic::AtomicU32},
    time::Duration,
};

use http::request::Parts;
use tidegate::{Gate, Key};
use tidegate_http::{AllowedHosts, DEFAULT_CALL_TIMEOUT, GateLayer, Recognition};
use tidegate_llm::{Account, ModelCall, Models, Prompt};

use crate::{
    Route, Table, Tenants,
    caller::{self, Caller},
    cors::{self, AllowedOrigins},
    counters::Counters,
    mcp_routes::{self, SignInHosts},
    membership::{Membership, PoolMember},
    model_gates::{ModelGates, upstream_credential},
    path::Path,
    upstream::{Client, ConnectionPools},
};

/// A server answers a preflight without doing any work, so this many at once serve any traffic.
const MOST_PREFLIGHTS: usize = 16;

/// Twice the largest request that Anthropic takes. A body this long still fits the default bound on
/// the proxy's memory while its buffer grows.
const MOST_READ: u64 = 64 << 20;

/// The routes in order of precedence.
pub(crate) struct Router {
    destinations: Vec<Arc<Destination>>,
    hosts: AllowedHosts,
    pub model_gates: ModelGates,
}

/// A route with all that its calls need. A call keeps it through a reload.
pub(crate) struct Destination {
    pub route: Arc<Route>,
    pub layer: Option<GateLayer>,
    pub client: Client,
    /// Set if the route has several upstreams, each of which has a destination of its own.
    pub members: Option<Arc<Membership<Self>>>,
    pub edge: Option<Gate>,
    pub call_timeout: Duration,
    pub trust_forwarded: bool,
    pub counters: Arc<Counters>,
    /// What the upstreams have said of web pages. Every route shares it, and a reload keeps it.
    pub origins: Arc<AllowedOrigins>,
    /// The upstream's name in `origins`.
    pub upstream_key: Key,
    /// How many calls without a credential the upstream has refused in a row.
    pub anonymous_refusals: AtomicU32,
    pub sign_in_hosts: SignInHosts,
    /// Its gate's models, if it reads model calls.
    models: Option<Arc<Models>>,
    /// The longest body of a model call that it reads.
    most_read: u64,
    preflights: OnceLock<(Gate, GateLayer)>,
}

impl Router {
    pub fn new(
        table: Table,
        trust_forwarded: bool,
        counters: &Arc<Counters>,
        connections: &mut ConnectionPools,
    ) -> Self {
        Self::after(table, trust_forwarded, counters, connections, None)
    }

    /// The router that takes this one's place.
    pub fn reloaded(
        &self,
        table: Table,
        trust_forwarded: bool,
        counters: &Arc<Counters>,
        connections: &mut ConnectionPools,
    ) -> Self {
        let next = Self::after(table, trust_forwarded, counters, connections, Some(self));
        for old in &self.destinations {
            mcp_routes::hand_over(&old.route, next.destinations.iter().map(|to| &*to.route));
        }
        next
    }

    /// A router that knows what the routes in `before` have learnt of their upstreams.
    fn after(
        table: Table,
        trust_forwarded: bool,
        counters: &Arc<Counters>,
        connections: &mut ConnectionPools,
        before: Option<&Self>,
    ) -> Self {
        let Table { mut routes, edge, hosts } = table;
        routes.sort_by_key(|route| route.matcher.rank());
        mcp_routes::share_sessions(&mut routes);
        let models_before = before.map(|it| it.model_gates.clone()).unwrap_or_default();
        let mut model_gates = ModelGates::default();
        let before = before.map_or(&[][..], |router| &router.destinations);
        let origins = before.first().map(|to| to.origins.clone()).unwrap_or_default();
        let sign_in_hosts = before.first().map(|to| to.sign_in_hosts.clone()).unwrap_or_default();
        let mut prepare = |route: Route, members: Option<Arc<Membership<Destination>>>| {
            let route = Arc::new(route);
            let pool = members.as_ref().and_then(|members| members.pool.as_deref());
            let gate = route.gate.as_ref();
            let call_timeout = gate.and_then(|gate| gate.settings().call_timeout);
            let reads_models = route.mcp.is_none() && route.model_calls != Recognition::Never;
            Arc::new(Destination {
                models: pool
                    .or(gate)
                    .filter(|_| reads_models)
                    .map(|gate| model_gates.add(gate, &models_before)),
                most_read: gate
                    .and_then(|it| it.settings().max_bytes)
                    .unwrap_or(MOST_READ)
                    .min(MOST_READ),
                layer: pool.or(gate).map(|gate| layer(gate.clone(), route.clone())),
                members,
                client: connections.client(&route.upstream),
                edge: gate.and(edge.clone()),
                call_timeout: call_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT),
                trust_forwarded,
                counters: counters.clone(),
                origins: origins.clone(),
                upstream_key: route.upstream.url().address().into(),
                anonymous_refusals: AtomicU32::new(0),
                sign_in_hosts: sign_in_hosts.clone(),
                preflights: OnceLock::new(),
                route,
            })
        };
        let destinations = routes.into_iter().map(|mut route| {
            let members = route.members.take().map(|listed| {
                let before = before.iter().find(|old| has_same_queue(&old.route, &route));
                let before = before.and_then(|old| old.members.as_ref());
                Membership::new(&mut route, listed, before, |route| prepare(route, None))
            });
            prepare(route, members)
        });
        let destinations = destinations.collect();
        Self { destinations, hosts, model_gates }
    }

    /// Every route has the same.
    pub fn tenants(&self) -> Arc<Tenants> {
        self.destinations.first().map(|to| to.route.tenants.clone()).unwrap_or_default()
    }

    pub fn hosts(&self) -> &AllowedHosts {
        &self.hosts
    }

    /// The members of every pool, once for each route that has them.
    pub fn pool_members(&self) -> impl Iterator<Item = &Arc<PoolMember<Destination>>> {
        self.destinations.iter().flat_map(|to| &to.members).flat_map(|it| it.members())
    }

    /// Every gate at which callers wait, once each.
    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        let mut seen = HashSet::new();
        let routes = self.destinations.iter().filter_map(|to| to.route.gate.as_ref());
        let preflights = self.destinations.iter().filter_map(|to| Some(&to.preflights.get()?.0));
        routes.filter(move |gate| seen.insert(gate.name())).chain(preflights)
    }

    /// The route of a call. A browser's preflight goes where the call that it announces would.
    pub fn find(
        &self,
        head: &Parts,
        path: &Path<'_>,
        model: Option<&str>,
    ) -> Option<Arc<Destination>> {
        if let Some(method) = cors::preflight_method(&head.method, &head.headers) {
            let mut there = self.at_url(head, path);
            return there
                .find(|to| to.route.matcher.takes_preflight(&method, &head.headers))
                .cloned();
        }
        let fit = |to: &Destination| to.route.matcher.fit(model);
        let mut taking =
            (self.at_url(head, path).filter(|to| to.route.matcher.takes_request(head)))
                .filter(|to| to.route.matcher.models.is_empty() || fit(to).is_some());
        let first = taking.next()?;
        if first.route.matcher.models.is_empty() {
            return Some(first.clone());
        }
        let equals = taking.take_while(|to| to.route.matcher.rank() == first.route.matcher.rank());
        Some(equals.fold(first, |best, to| if fit(to) > fit(best) { to } else { best }).clone())
    }

    fn at_url(&self, head: &Parts, path: &Path<'_>) -> impl Iterator<Item = &Arc<Destination>> {
        (self.destinations.iter())
            .filter(|to| to.route.matcher.takes_url(head, path, to.layer.is_none()))
    }

    /// Which calls with this head are read as model calls, and up to what length. `None` if no route
    /// that might take it, whatever model it names, has any use for its body.
    pub fn reads_models(&self, head: &Parts, path: &Path<'_>) -> Option<(Recognition, u64)> {
        let mut reads = None;
        for to in self.at_url(head, path).filter(|to| to.route.matcher.takes_request(head)) {
            let takes_the_rest = to.route.matcher.models.is_empty();
            if !takes_the_rest
                || (to.models.is_some() && caller::is_welcome(&to.route, &head.headers))
            {
                let (recognition, most) = reads.get_or_insert((Recognition::ByPath, 0));
                *most = to.most_read.max(*most);
                if to.route.model_calls == Recognition::Always {
                    *recognition = Recognition::Always;
                }
            }
            if takes_the_rest {
                break;
            }
        }
        reads
    }
}

impl Destination {
    /// The call with this head and prompt, if this route takes it for a model call.
    pub fn model_call(&self, head: &Parts, prompt: &Prompt) -> Option<ModelCall> {
        let models = self.models.as_ref().filter(|_| prompt.body_bytes <= self.most_read)?;
        let credential = upstream_credential(&self.route, &head.uri, &head.headers);
        let call = models.call(prompt, Account::new(self.upstream_key, credential));
        let has_tenants = self.route.tenants.iter().next().is_some();
        let tenant =
            has_tenants.then(|| caller::tenant_and_key(&self.route, &head.uri, &head.headers).0);
        Some(tenant.flatten().into_iter().fold(call, |call, it| call.counted_in(it.tally.clone())))
    }

    /// The gate of this route's preflights, if its calls have one.
    ///
    /// A preflight must neither spend the rate nor be refused for a full gate, or the page could
    /// not even learn why. So they have slots of their own, and no more than the calls have.
    pub fn preflight_layer(&self) -> Option<&GateLayer> {
        let gate = self.route.gate.as_ref()?;
        let (_, layer) = self.preflights.get_or_init(|| {
            let limit = gate.stats().limit.clamp(1, MOST_PREFLIGHTS);
            let preflights = Gate::builder("preflights").limit(limit).build();
            let preflights = preflights.expect("the name and the limit are valid");
            (preflights.clone(), GateLayer::new(preflights).forwarding())
        });
        Some(layer)
    }
}

fn has_same_queue(old: &Route, new: &Route) -> bool {
    old.matcher == new.matcher
        && old.gate.as_ref().zip(new.gate.as_ref()).is_some_and(|(a, b)| a.is(b))
}

fn layer(gate: Gate, route: Arc<Route>) -> GateLayer {
    // Not the call's own path, which may hold a secret.
    let path = route.matcher.path.to_string();
    // The lengths of calls are learnt for each route, and for its reads apart from its writes.
    let kinds = [false, true].map(|is_read| Key::from(format!("{is_read} {path}")));
    GateLayer::new(gate).forwarding().classify(move |head, call| {
        let call = match head.extensions.get::<ModelCall>() {
            Some(model_call) => model_call.request().bytes(model_call.body_bytes()),
            None => call.kind(kinds[usize::from(head.method.is_safe())]),
        };
        let label = [head.method.as_str(), " ", &path].concat();
        let caller = Caller::of(&route, &head.uri, &head.headers);
        Some(caller.describe(call.weight(route.weight)).label(label))
    })
}
