//! Where calls go, and through which gate.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, uri::PathAndQuery};
use tidegate::Gate;
use tidegate_http::{AllowedHosts, Pauses, Recognition};

use crate::{Matcher, Tenants, Upstream};

/// Everything that a reload replaces.
#[derive(Clone, Debug, Default)]
pub struct Table {
    /// The routes. Their order matters only between those that [`Matcher`] ranks equal.
    pub routes: Vec<Route>,
    /// A cap on the callers of all routes that have a gate, waiting or being served. Nobody waits for it.
    pub edge: Option<Gate>,
    /// The names in `Host` that are answered to.
    pub hosts: AllowedHosts,
}

/// Which calls go to an upstream, and how they are treated.
#[derive(Clone, Debug)]
pub struct Route {
    /// The calls that it takes.
    pub matcher: Matcher,
    /// Where they go.
    pub upstream: Upstream,
    /// Set if they go to one of several upstreams, of which `upstream` is then the first.
    pub members: Option<Members>,
    /// The gate that they pass, unless they are exempt. Its `call_timeout` is read when the table
    /// is installed.
    pub gate: Option<Gate>,
    /// Set if the upstream is an MCP server. Then only its tool calls pass the gate.
    pub mcp: Option<tidegate_mcp::McpLayer>,
    /// Which of its calls are read as calls to a model API.
    pub model_calls: Recognition,
    /// What tells one caller from another.
    pub key: KeySource,
    /// The claim that is the key, where the key's source is a JSON Web Token that has it.
    pub key_claim: Option<String>,
    /// The callers that are known by name.
    pub tenants: Arc<Tenants>,
    /// Whether it refuses every call that lacks a tenant's credential.
    pub only_listed: bool,
    /// The priority of a call that states none.
    pub priority: i32,
    /// The header in which a call may state its priority.
    pub priority_header: Option<HeaderName>,
    /// The slots that each call takes.
    pub weight: usize,
    /// How the upstream's refusals pause the gate.
    pub pauses: Pauses,
    /// Whether a WebSocket keeps its permit until it closes.
    pub hold_upgrades: bool,
    /// Whether the upstream gets the caller's `Host` instead of its own.
    pub preserve_host: bool,
    /// Headers that the upstream gets in place of the caller's.
    pub set_headers: HeaderMap,
    /// Headers that the upstream does not get, unless they are among `set_headers`.
    pub remove_headers: Vec<HeaderName>,
    /// Whether the upstream gets a call's path without the part that the matcher names.
    pub strip_prefix: bool,
    /// Whether `set_headers` has a credential. Then TRACE and foreign web pages are refused.
    pub adds_credential: bool,
    /// The origins of the web pages that may use that credential, or `*` for all.
    pub allowed_origins: Vec<String>,
}

impl Route {
    /// A route with the default settings.
    pub fn new(matcher: Matcher, upstream: Upstream, gate: Option<Gate>) -> Self {
        Self {
            matcher,
            upstream,
            members: None,
            gate,
            mcp: None,
            model_calls: Recognition::ByPath,
            key: KeySource::default(),
            key_claim: None,
            tenants: Arc::default(),
            only_listed: false,
            priority: 0,
            priority_header: None,
            weight: 1,
            pauses: Pauses::new(),
            hold_upgrades: false,
            preserve_host: false,
            set_headers: HeaderMap::new(),
            remove_headers: Vec::new(),
            strip_prefix: false,
            adds_credential: false,
            allowed_origins: Vec::new(),
        }
    }
}

/// The upstreams behind one queue.
#[derive(Clone, Debug, Default)]
pub struct Members {
    /// Those that take calls whenever they can. There must be at least one.
    pub primary: Vec<Member>,
    /// Those that take calls only while all the others are down or paused.
    pub fallback: Vec<Member>,
    /// A call that has waited this long may go to a fallback in any case.
    pub fallback_after: Option<Duration>,
    /// Whether a fallback gets the caller's credential and the route's `set_headers`.
    pub fallback_credentials: bool,
    /// Whether a key's calls go to one member while that has room.
    pub sticky_keys: bool,
    /// Whether any 503 counts as a refusal, after which the call goes to another member.
    pub resend_on_503: bool,
}

/// One of a route's [`Members`].
#[derive(Clone, Debug)]
pub struct Member {
    /// Where it is.
    pub upstream: Upstream,
    /// Its limit, rates and breaker. The gate must be [beside](tidegate::Builder::beside) the
    /// route's, and have a name that no other member of the route has.
    pub gate: Gate,
    /// Headers that it gets in place of the caller's and the route's.
    pub set_headers: HeaderMap,
    /// A path that it answers with 2xx while it is well.
    pub health_path: Option<PathAndQuery>,
}

/// Where a call's key comes from. Only its hash is kept, and calls that lack one share a key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum KeySource {
    /// The first of `Authorization`, `X-Api-Key`, `Api-Key` and `X-Goog-Api-Key`, or a key in the
    /// query. Of a signature, it is the part that names the signer.
    #[default]
    Credential,
    /// This header.
    Header(HeaderName),
    /// Calls have no key, so a 429 pauses the whole gate.
    None,
}
