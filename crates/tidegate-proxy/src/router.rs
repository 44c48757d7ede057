//! A table made ready to serve.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock, atomic::AtomicU32},
    time::Duration,
};

use http::request::Parts;
use tidegate::{Gate, Key};
use tidegate_http::{AllowedHosts, DEFAULT_CALL_TIMEOUT, GateLayer};

use crate::{
    Route, Table,
    caller::Caller,
    cors::{self, AllowedOrigins},
    counters::Counters,
    mcp_routes::{self, SignInHosts},
    membership::{Membership, PoolMember},
    path::Path,
    upstream::{Client, ConnectionPools},
};

/// A server answers a preflight without doing any work, so this many at once serve any traffic.
const MOST_PREFLIGHTS: usize = 16;

/// The routes in order of precedence.
pub(crate) struct Router {
    destinations: Vec<Arc<Destination>>,
    hosts: AllowedHosts,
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
    preflights: OnceLock<(Gate, GateLayer)>,
}

impl Router {
    pub fn new(
        table: Table,
        trust_forwarded: bool,
        counters: &Arc<Counters>,
        connections: &mut ConnectionPools,
    ) -> Self {
        Self::after(table, trust_forwarded, counters, connections, &[])
    }

    /// The router that takes this one's place.
    pub fn reloaded(
        &self,
        table: Table,
        trust_forwarded: bool,
        counters: &Arc<Counters>,
        connections: &mut ConnectionPools,
    ) -> Self {
        let next = Self::after(table, trust_forwarded, counters, connections, &self.destinations);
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
        before: &[Arc<Destination>],
    ) -> Self {
        let Table { mut routes, edge, hosts } = table;
        routes.sort_by_key(|route| route.matcher.rank());
        mcp_routes::share_sessions(&mut routes);
        let origins = before.first().map(|to| to.origins.clone()).unwrap_or_default();
        let sign_in_hosts = before.first().map(|to| to.sign_in_hosts.clone()).unwrap_or_default();
        let mut prepare = |route: Route, members: Option<Arc<Membership<Destination>>>| {
            let route = Arc::new(route);
            let pool = members.as_ref().and_then(|members| members.pool.as_deref());
            let gate = route.gate.as_ref();
            let call_timeout = gate.and_then(|gate| gate.settings().call_timeout);
            Arc::new(Destination {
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
        Self { destinations: destinations.collect(), hosts }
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
    pub fn find(&self, head: &Parts, path: &Path<'_>) -> Option<Arc<Destination>> {
        let announced = cors::preflight_method(&head.method, &head.headers);
        let mut there = (self.destinations.iter())
            .filter(|to| to.route.matcher.takes_url(head, path, to.layer.is_none()));
        let found = there.find(|to| match &announced {
            Some(method) => to.route.matcher.takes_preflight(method, &head.headers),
            None => to.route.matcher.takes_request(head),
        });
        found.cloned()
    }
}

impl Destination {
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
        let call = call.kind(kinds[usize::from(head.method.is_safe())]);
        let label = [head.method.as_str(), " ", &path].concat();
        let caller = Caller::of(&route, &head.uri, &head.headers);
        Some(caller.describe(call.weight(route.weight)).label(label))
    })
}
