//! A table made ready to serve.

use std::{sync::Arc, time::Duration};

use http::request::Parts;
use tidegate::Gate;
use tidegate_http::{DEFAULT_CALL_TIMEOUT, GateLayer};

use crate::{Caller, Route, Table, counters::Counters, path::Path};

/// The routes in order of precedence.
pub(crate) struct Router(Vec<Arc<Destination>>);

/// A route with all that its calls need. A call keeps it through a reload.
pub(crate) struct Destination {
    pub route: Arc<Route>,
    pub layer: Option<GateLayer>,

    pub edge: Option<Gate>,
    pub call_timeout: Duration,
    pub trust_forwarded: bool,
    pub counters: Arc<Counters>,
}

impl Router {
    pub fn new(table: Table, trust_forwarded: bool, counters: &Arc<Counters>) -> Self {
        let Table { mut routes, edge } = table;
        routes.sort_by_key(|route| route.matcher.rank());
        let prepare = |route: Arc<Route>| {
            let gate = route.gate.as_ref();
            let call_timeout = gate.and_then(|gate| gate.settings().call_timeout);

            Arc::new(Destination {
                layer: gate.map(|gate| layer(gate.clone(), route.clone()).pauses(route.pauses)),
                edge: gate.and(edge.clone()),
                call_timeout: call_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT),
                trust_forwarded,
                counters: counters.clone(),
                route,
            })
        };
        Self(routes.into_iter().map(Arc::new).map(prepare).collect())
    }

    pub fn find(&self, head: &Parts, path: &Path<'_>) -> Option<Arc<Destination>> {
        self.0.iter().find(|to| to.route.matcher.matches(head, path, to.layer.is_none())).cloned()
    }
}

fn layer(gate: Gate, route: Arc<Route>) -> GateLayer {
    // Not the call's own path, which may hold a secret.
    let path = route.matcher.path.to_string();
    GateLayer::new(gate).classify(move |head, call| {
        let label = [head.method.as_str(), " ", &path].concat();
        Some(Caller::of(&route, &head.headers).describe(call.weight(route.weight)).label(label))
    })
}
