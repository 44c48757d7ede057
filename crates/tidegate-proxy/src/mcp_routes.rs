//! What the routes to one MCP server share, with each other and with those of the next reload.

use std::{
    collections::VecDeque,
    sync::{Arc, PoisonError, RwLock},
};

use http::HeaderValue;
use tidegate::Key;

use crate::Route;

/// More names and local servers than one proxy has. Callers choose the names, so there must be a bound.
const MOST_HOSTS: usize = 64;

/// The callers' `Host`s that each server is sent in place of its own, for OAuth sign-in. Every route
/// shares it, and a reload keeps it.
#[derive(Clone, Default)]
pub(crate) struct SignInHosts(Arc<RwLock<VecDeque<(Key, HeaderValue)>>>);

impl SignInHosts {
    pub fn contains(&self, server: Key, host: &HeaderValue) -> bool {
        let hosts = self.0.read().unwrap_or_else(PoisonError::into_inner);
        hosts.iter().any(|known| known.0 == server && known.1 == host)
    }

    pub fn insert(&self, server: Key, host: HeaderValue) {
        let mut hosts = self.0.write().unwrap_or_else(PoisonError::into_inner);
        hosts.push_front((server, host));
        hosts.truncate(MOST_HOSTS);
    }
}

/// Whether both lead to one MCP server.
fn have_one_server(a: &Route, b: &Route) -> bool {
    a.mcp.is_some() && b.mcp.is_some() && a.upstream.url().address() == b.upstream.url().address()
}

/// Lets a call that takes one route be cancelled or answered by another to the same server.
pub(crate) fn share_sessions(routes: &mut [Route]) {
    for later in 0..routes.len() {
        let (earlier, [route, ..]) = routes.split_at_mut(later) else { break };
        let first = earlier.iter().find(|earlier| have_one_server(earlier, route));
        if let Some(first) = first.and_then(|first| first.mcp.as_ref()) {
            route.mcp = route.mcp.take().map(|layer| layer.sharing_sessions_with(first));
        }
    }
}

/// Hands the sessions and the unadmitted calls of `old` to the likeliest of the `new` routes.
pub(crate) fn hand_over<'a>(old: &Route, new: impl DoubleEndedIterator<Item = &'a Route>) {
    let Some(layer) = &old.mcp else { return };
    let gate = |route: &Route| route.gate.as_ref().map(|gate| gate.name().to_owned());
    let likeness = |new: &Route| {
        [have_one_server(old, new), new.matcher == old.matcher, gate(new) == gate(old)]
    };
    let candidates = new.filter(|new| new.mcp.is_some() && likeness(new).contains(&true));
    // Of equals the last is taken, and the routes are in order of precedence.
    if let Some(next) = candidates.rev().max_by_key(|new| likeness(new)) {
        next.mcp.iter().for_each(|next| layer.hand_over_to(next));
    }
}
