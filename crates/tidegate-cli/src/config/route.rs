//! A `[[routes]]` table, and the flags that set the same things on the one route.

use std::{collections::BTreeMap, str::FromStr, time::Duration};

use http::{HeaderName, Method, Uri};
use tidegate::{Limit, text};
use tidegate_http::Recognition;
use tidegate_proxy::{KeySource, Matcher, ModelPattern, PathPrefix, Route};

use super::{headers, mistake::Problem, value};
use crate::mcp::ToolFlags;

/// How a route treats its calls.
#[derive(clap::Args, serde::Deserialize, Clone, Default)]
#[command(next_help_heading = "Calls")]
#[serde(default)]
pub struct CallKeys {
    /// What callers speak: `mcp` gates only tool calls, `llm` counts the tokens of every POST, and
    /// `http` of none [default: HTTP, with model calls known by their paths]
    #[arg(long)]
    #[serde(deserialize_with = "value::parsed")]
    protocol: Option<Protocol>,
    /// The header that says whose call it is, or `none`. Keys get equal shares [default: the credential]
    #[arg(long, value_name = "NAME")]
    #[serde(deserialize_with = "value::parsed")]
    key_header: Option<Header>,
    /// Where that header holds a JWT, the claim that says whose call it is, as in sub
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    key_claim: Option<String>,
    /// A header in which callers may state a priority. Higher goes first
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    #[serde(deserialize_with = "value::parsed")]
    priority_header: Option<Header>,
    /// Longest that an upstream's 429 pauses the caller's key. 0 never pauses [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = text::duration, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_duration")]
    max_pause: Option<Duration>,
    /// Pause the whole gate when the upstream answers 503 with a retry hint
    #[arg(long, hide_short_help = true)]
    pause_on_503: bool,
    /// Keep a WebSocket's slot until it closes, instead of until it opens
    #[arg(long, hide_short_help = true)]
    hold_upgrades: bool,
    /// Send the caller's Host header instead of the upstream's name
    #[arg(long, hide_short_help = true)]
    preserve_host: bool,
}

impl CallKeys {
    pub(super) fn is_mcp(&self) -> bool {
        self.protocol == Some(Protocol::Mcp)
    }

    /// `tools`, if the route speaks MCP.
    pub(super) fn tools(&self, tools: ToolFlags) -> Result<Option<ToolFlags>, Problem> {
        if !self.is_mcp() && tools != ToolFlags::default() {
            return Err(Problem::new(
                "protocol",
                "must be mcp for the settings about tools to apply",
            ));
        }
        Ok(self.is_mcp().then_some(tools))
    }

    pub(super) fn apply(&self, route: &mut Route) -> Result<(), Problem> {
        if let Some(Header(name)) = self.key_header.clone() {
            route.key = name.map_or(KeySource::None, KeySource::Header);
        }
        route.key_claim = self.key_claim.as_ref().map(|name| name.trim().into());
        match route.key_claim.as_deref() {
            Some("") => return Err(Problem::new("key_claim", "must be a claim's name, as in sub")),
            Some(_) if route.key == KeySource::None => {
                return Err(Problem::new("key_claim", "does nothing where calls have no key"));
            }
            _ => {}
        }
        route.priority_header = self.priority_header.clone().and_then(|header| header.0);
        let pauses = route.pauses.on_503(self.pause_on_503);
        route.pauses = self.max_pause.map_or(pauses, |most| pauses.max_pause(most));
        route.model_calls = match self.protocol {
            None => Recognition::ByPath,
            Some(Protocol::Llm) => Recognition::Always,
            Some(Protocol::Http | Protocol::Mcp) => Recognition::Never,
        };
        if route.model_calls == Recognition::Never && !route.matcher.models.is_empty() {
            return Err(Problem::new("models", "needs `protocol` to be llm, or left out"));
        }
        route.hold_upgrades = self.hold_upgrades;
        route.preserve_host = self.preserve_host;
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Http,
    Llm,
    Mcp,
}

impl FromStr for Protocol {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "http" => Ok(Self::Http),
            "llm" => Ok(Self::Llm),
            "mcp" => Ok(Self::Mcp),
            _ => Err("write llm, mcp, or http, which includes gRPC and WebSocket"),
        }
    }
}

/// [`ToolFlags`] as the file has them.
#[derive(serde::Deserialize, Default)]
#[serde(default)]
pub(super) struct ToolKeys {
    tool_limits: BTreeMap<String, Limit>,
    exempt_tools: Vec<String>,
    #[serde(deserialize_with = "text::optional_duration")]
    cancel_grace: Option<Duration>,
}

impl From<ToolKeys> for ToolFlags {
    fn from(keys: ToolKeys) -> Self {
        Self {
            tool_limits: keys.tool_limits.into_iter().collect(),
            exempt_tools: keys.exempt_tools.iter().map(|tool| tool.trim().into()).collect(),
            cancel_grace: keys.cancel_grace,
        }
    }
}

/// A header's name, or none.
#[derive(Clone)]
struct Header(Option<HeaderName>);

impl FromStr for Header {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse::<HeaderName>() {
            Ok(name) if name == "none" || name == "false" => Ok(Self(None)),
            Ok(name) if name != "true" => Ok(Self(Some(name))),
            _ => Err("write a header's name alone, as in X-Tenant, or none"),
        }
    }
}

/// What only the file can say of a route, besides its upstream and gate.
#[derive(serde::Deserialize, Default)]
#[serde(default)]
pub(super) struct RouteKeys {
    #[serde(deserialize_with = "value::parsed")]
    path: Option<PathPrefix>,
    host: Option<String>,
    methods: Option<Vec<String>>,
    headers: BTreeMap<String, String>,
    models: Option<Vec<String>>,
    #[serde(deserialize_with = "value::whole")]
    priority: Option<i32>,
    #[serde(deserialize_with = "text::optional_count")]
    weight: Option<usize>,
    set_headers: BTreeMap<String, String>,
    remove_headers: Vec<String>,
    strip_prefix: bool,
    allowed_origins: Vec<String>,
    only_listed: bool,
}

impl RouteKeys {
    pub fn apply(self, route: &mut Route) -> Result<(), Problem> {
        route.matcher = Matcher {
            path: self.path.unwrap_or_default(),
            host: (self.host.map(|host| host.parse()).transpose())
                .map_err(|why| Problem::new("host", why))?,
            methods: self.methods.as_deref().map(methods).transpose()?.unwrap_or_default(),
            headers: headers::with_values("headers", &self.headers)?,
            models: self.models.as_deref().map(models).transpose()?.unwrap_or_default(),
        };
        route.priority = self.priority.unwrap_or(route.priority);
        route.weight = self.weight.unwrap_or(1);
        if route.weight == 0 {
            return Err(Problem::new(
                "weight",
                "must be more than zero: `gate = false` exempts a route",
            ));
        }
        route.set_headers = headers::to_set(&self.set_headers)?;
        route.adds_credential = route.set_headers.keys().any(tidegate_proxy::is_credential);
        route.remove_headers = headers::to_remove(&self.remove_headers)?;
        route.only_listed = self.only_listed;
        route.strip_prefix = self.strip_prefix;
        route.allowed_origins =
            self.allowed_origins.iter().map(|text| origin(text)).collect::<Result<_, _>>()?;
        Ok(())
    }
}

/// As a browser writes it in `Origin`: with no final slash, and no port that is its scheme's own.
fn origin(text: &str) -> Result<String, Problem> {
    let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let url = text.parse::<Uri>().ok().filter(|url| url.path() == "/" && url.query().is_none());
    match url.as_ref().and_then(|url| Some((url.scheme_str()?, url.host()?, url.port_u16()))) {
        Some((scheme @ "http", host, Some(80)) | (scheme @ "https", host, Some(443))) => {
            Ok(format!("{scheme}://{host}"))
        }
        Some(_) if !text.contains(['*', '@']) => Ok(text),
        _ if text == "*" => Ok(text),
        _ => Err(Problem::new(
            "allowed_origins",
            "must list schemes with hosts, as in [\"https://app.example.com\"], or be [\"*\"]",
        )),
    }
}

/// Sorted, for the same reason as methods are.
fn models(names: &[String]) -> Result<Vec<ModelPattern>, Problem> {
    let parsed: Result<Vec<_>, _> = names.iter().map(|name| name.parse()).collect();
    let mut models = parsed.map_err(|why| Problem::new("models", why))?;
    if models.is_empty() {
        return Err(Problem::new("models", "must name a model, or be left out for all calls"));
    }
    models.sort();
    Ok(models)
}

/// In a fixed order, so that two routes which match alike compare equal.
fn methods(names: &[String]) -> Result<Vec<Method>, Problem> {
    let method = |name: &String| name.trim().to_ascii_uppercase().parse::<Method>().ok();
    let methods: Option<Vec<_>> = names.iter().map(method).collect();
    let is_sound = |all: &Vec<Method>| {
        !all.is_empty() && all.iter().all(|method| !["*", "ANY", "ALL"].contains(&method.as_str()))
    };
    let mut methods = methods.filter(is_sound).ok_or_else(|| {
        Problem::new("methods", "must be a list such as [\"GET\", \"HEAD\"], or left out for all")
    })?;
    methods.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    methods.dedup();
    Ok(methods)
}
