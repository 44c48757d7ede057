//! The members of one route's pool, made ready to serve.
//!
//! Each member has a route of its own, which is the pool's with that member's upstream and headers.
//! So once a call has been given to a member, it is forwarded like any other.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use http::HeaderMap;
use tidegate::{Gate, Key, Pool};
use tokio::time::Instant;

use crate::{Member, Members, Route};

/// `D` is what a call to one member needs, which the router makes.
pub(crate) struct Membership<D> {
    /// Where the route's calls wait, unless it is exempt.
    pub pool: Option<Pool>,
    pub resends_on_503: bool,
    /// The primary members come first.
    members: Vec<Arc<PoolMember<D>>>,
    primary: usize,
    by_name: HashMap<String, usize>,
    /// The same route's after a reload. A call that was waiting may be given to a new member.
    successor: OnceLock<Arc<Self>>,
    /// Counts the calls that took no permit, which go round the members.
    turn: AtomicUsize,
}

pub(crate) struct PoolMember<D> {
    pub settings: Member,
    pub to: Arc<D>,
    /// Stands for the member in an MCP session's id. It is the same on every replica.
    pub tag: String,
    /// Whether callers' credentials are kept from it.
    pub is_foreign: bool,
    /// When it was sent the first call of those that it has had since it last answered any.
    pub silent_since: Mutex<Option<Instant>>,
}

impl<D> Membership<D> {
    /// Takes over the queue of `before`, which must be for the same gate. `route` is changed so that
    /// its MCP calls ask the pool, and `prepare` is given each member's route.
    pub fn new(
        route: &mut Route,
        listed: Members,
        before: Option<&Arc<Self>>,
        mut prepare: impl FnMut(Route) -> Arc<D>,
    ) -> Arc<Self> {
        let ready = |(index, member): (usize, &Member)| {
            let is_foreign = index >= listed.primary.len() && !listed.fallback_credentials;
            if route.gate.is_some() {
                // Callers who bring their own credentials have their own quotas.
                member.gate.learn_quotas_as_member(!route.adds_credential && !is_foreign);
            }
            Arc::new(PoolMember {
                to: prepare(route_to(member, route, is_foreign)),
                tag: format!("{:016x}", Key::from(member.gate.name()).to_bits()),
                is_foreign,
                silent_since: Mutex::default(),
                settings: member.clone(),
            })
        };
        let members: Vec<_> =
            listed.primary.iter().chain(&listed.fallback).enumerate().map(ready).collect();
        let names = members.iter().map(|member| member.settings.gate.name().to_owned());
        let kept = before.and_then(|before| before.pool.clone());
        let this = Arc::new(Self {
            pool: route.gate.as_ref().map(|gate| kept.unwrap_or_else(|| Pool::new(gate))),
            resends_on_503: listed.resend_on_503,
            primary: listed.primary.len(),
            by_name: names.zip(0..).collect(),
            members,
            successor: OnceLock::new(),
            turn: AtomicUsize::new(0),
        });
        // First, so that a waiter which is given a new member at once can find it.
        before.inspect(|before| drop(before.successor.set(this.clone())));
        this.pool.iter().for_each(|pool| fill(pool, &listed));
        route.mcp = route.mcp.as_ref().map(|layer| layer.through(|gate| pool_of(gate, &listed)));
        this
    }

    pub fn members(&self) -> &[Arc<PoolMember<D>>] {
        &self.members
    }

    pub fn named(&self, name: &str) -> Option<&Arc<PoolMember<D>>> {
        let mut generations =
            std::iter::successors(Some(self), |it| it.successor.get().map(|it| &**it));
        generations.find_map(|it| Some(&it.members[*it.by_name.get(name)?]))
    }

    /// A member for a call that takes no permit: the next that is up, other than the one that has
    /// just `failed` it. With all of them down, it is simply the next.
    pub fn next(&self, failed: Option<&str>) -> &Arc<PoolMember<D>> {
        let (primary, fallback) = self.members.split_at(self.primary);
        let (before, from_turn) = primary.split_at(self.turn.fetch_add(1, Relaxed) % self.primary);
        let others = (from_turn.iter().chain(before).chain(fallback))
            .filter(|member| Some(member.settings.gate.name()) != failed);
        let up = others.clone().find(|member| !member.settings.gate.stats().unavailable);
        up.or(others.clone().find(|member| !member.is_foreign)).unwrap_or(&from_turn[0])
    }
}

/// The pool's route, as it is for one member.
fn route_to(member: &Member, route: &Route, is_foreign: bool) -> Route {
    let mut set_headers = if is_foreign { HeaderMap::new() } else { route.set_headers.clone() };
    set_headers.extend(member.set_headers.clone());
    // The calls of an MCP session wait for that member alone.
    let alone = Members { primary: vec![member.clone()], ..Members::default() };
    let mcp = route.mcp.as_ref().map(|layer| layer.through(|gate| pool_of(gate, &alone)));
    Route { upstream: member.upstream.clone(), set_headers, mcp, ..route.clone() }
}

fn pool_of(gate: &Gate, listed: &Members) -> Gate {
    let pool = Pool::new(gate);
    fill(&pool, listed);
    pool.gate().clone()
}

fn fill(pool: &Pool, listed: &Members) {
    let gates = |members: &[Member]| members.iter().map(|it| it.gate.clone()).collect::<Vec<_>>();
    pool.set_fallback_after(listed.fallback_after);
    pool.keep_keys(listed.sticky_keys);
    (pool.set_members(&gates(&listed.primary), &gates(&listed.fallback)))
        .expect("the members' gates must be as `Member::gate` says");
}
