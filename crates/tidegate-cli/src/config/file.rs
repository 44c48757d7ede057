//! The TOML file: reading it, and how its tables refer to each other.

use std::{collections::HashMap, fs::File, io::Read, net::SocketAddr, path::Path};

use anyhow::{Context, ensure};
use tidegate_proxy::{Matcher, Route};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Config, Mistake, RoutePlan,
    draft::Draft,
    environment::Expansions,
    gates, keys,
    kind::Kind,
    members::{MemberKeys, MemberPlan, PoolKeys, PoolPlan},
    mistake::{Flaw, Problem},
    route::{CallKeys, RouteKeys, ToolKeys},
    section::{Section, no_such},
    server::ServerKeys,
    upstream::UpstreamKeys,
};
use crate::{gates::Plan, store};

/// The format that this release reads. A file that states none has this one, for good.
const VERSION: &str = "1";
/// Of gates, of routes and of upstreams. Far more than a sidecar has, and few enough to compare each
/// with all the others at every reload.
const MOST_TABLES: usize = 2000;
/// Room for that many.
const LARGEST: u64 = 1 << 20;

impl Config {
    /// Reads and checks a file. An error in its text is a [`Mistake`].
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::read_under(path, ServerKeys::default())
    }

    pub(super) fn read_under(path: &Path, flags: ServerKeys) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        (File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes)))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            bytes.len() as u64 <= LARGEST,
            "{} is over 1 MiB, too large for a config",
            path.display()
        );
        // A byte-order mark may make it UTF-16, as Windows PowerShell writes.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);

        let mut expansions = Expansions::default();
        let config = parse(&text, &mut expansions)
            .and_then(|root| assemble(&root, &expansions, path.parent().unwrap_or(path), flags));
        Ok(config.map_err(|flaw| Mistake::new(path, &text, expansions.conceal(flaw)))?)
    }
}

fn parse<'a>(text: &'a str, expansions: &mut Expansions) -> Result<Spanned<DeValue<'a>>, Flaw> {
    let root = DeTable::parse(text).map_err(|error| Flaw::syntax(text, &error))?;
    let mut root = Spanned::new(0..0, DeValue::Table(root.into_inner()));
    let is_ours = |version: &DeValue<'_>| {
        version.as_integer().map(|number| number.as_str()).or(version.as_str()) == Some(VERSION)
    };
    if let Some(version) = root.get_ref().get("version").filter(|found| !is_ours(found.get_ref())) {
        let message =
            format!("this release reads `version = {VERSION}`: the file may need a later one");
        return Err(Flaw::new(version.span(), message));
    }
    expansions.expand(&mut root)?;
    Ok(root)
}

fn assemble(
    root: &Spanned<DeValue<'_>>,
    expansions: &Expansions,
    folder: &Path,
    flags: ServerKeys,
) -> Result<Config, Flaw> {
    let top = Kind::Top.open(root)?;
    for (key, value) in top.entries() {
        let (list, table) = (value.get_ref().as_array(), value.get_ref().as_table());
        if list.map(|list| list.len()).or(table.map(DeTable::len)) > Some(MOST_TABLES) {
            return Err(Flaw::new(
                key.span(),
                format!("there may be at most {MOST_TABLES} of these"),
            ));
        }
    }
    let mut keys: ServerKeys = top.read()?;
    keys.hosts = top.read()?;
    let server = flags.or(keys).check().map_err(|problem| top.locate(problem))?;

    let mut store = store::Options::default();
    if let Some(value) = top.value("store") {
        store = Kind::Store.open(value)?.read()?;
    }

    let mut upstreams = Upstreams { by_name: HashMap::new(), listen: server.listen };
    let mut unlimited = None;
    if let Some(value) = top.value("upstreams") {
        for (name, value) in Section::new(value, Kind::Upstream.form())?.entries() {
            let section = Kind::Upstream.open(value)?;
            let (keys, member) = (section.read::<UpstreamKeys>()?, section.read::<MemberKeys>()?);
            let plan = keys
                .open(folder, server.listen)
                .and_then(|it| member.plan(Some(name.get_ref()), it));
            let mut plan = plan.map_err(|problem| section.locate(problem))?;
            plan.adds_credential |= sets_secret(&section, expansions);
            upstreams.by_name.insert(name.get_ref(), plan);
            unlimited = unlimited.or(member.has_limit().then(Vec::new));
        }
    }

    let edge = server.edge.as_ref().map(|edge| edge.name.as_str());
    let gates = top
        .value("gates")
        .map_or(Ok(Vec::new()), |gates| gates::read(gates, edge, unlimited.as_mut()))?;

    let listing = top.value("keys").map(keys::read).transpose()?.unwrap_or_default();

    let listed = top.value("routes");
    let tables =
        listed.and_then(|routes| routes.get_ref().as_array()).filter(|all| !all.is_empty());
    let tables = tables.ok_or_else(|| {
        let message = "the file needs a [[routes]] table, with two brackets, for each route";
        Flaw::new(listed.map_or(0..0, Spanned::span), message)
    })?;
    let mut draft = Draft::new(server, store, gates);
    draft.list(listing);
    for table in tables {
        add_route(&Kind::Route.open(table)?, expansions, &mut draft, &mut upstreams)?;
    }
    let mut unlimited = unlimited.into_iter().flatten();
    if let Some((_, flaw)) = unlimited.find(|(gate, _)| !draft.is_limited_by_members(gate)) {
        return Err(flaw);
    }
    let at_store = top.value("store").map_or(0..0, Spanned::span);
    draft.finish().map_err(|error| Flaw::new(at_store, format!("{error:#}")))
}

fn add_route<'a>(
    section: &Section<'a>,
    expansions: &Expansions,
    draft: &mut Draft,
    upstreams: &mut Upstreams<'a>,
) -> Result<(), Flaw> {
    let (keys, calls) = (section.read::<RouteKeys>()?, section.read::<CallKeys>()?);
    let (tools, pool) = (section.read::<ToolKeys>()?, section.read::<PoolKeys>()?);
    let add = || {
        let value = |key| section.value(key).map(Spanned::get_ref);
        let primary = upstreams.find_all("upstream", value("upstream"))?;
        let fallback = value("fallback").map(|given| upstreams.find_all("fallback", Some(given)));
        let mut route = Route::new(Matcher::default(), primary[0].upstream.clone(), None);
        keys.apply(&mut route)?;
        route.adds_credential |= sets_secret(section, expansions);
        let pool =
            PoolPlan::of(&mut route, primary, fallback.transpose()?.unwrap_or_default(), pool)?;
        calls.apply(&mut route)?;
        let gate = gate(value("gate"), draft.gates())?.map(|plan| plan.name.clone());
        draft.add(RoutePlan { route, gate, pool, tools: calls.tools(tools.into())? })
    };
    add().map_err(|problem| section.locate(problem))
}

/// Whatever its name, a header whose value is kept out of the file is likely a secret.
fn sets_secret(section: &Section<'_>, expansions: &Expansions) -> bool {
    let set = section.value("set_headers").and_then(|set| set.get_ref().as_table());
    set.into_iter().flatten().any(|(_, value)| expansions.within(&value.span()).count() > 0)
}

/// A route is never exempt by omission.
fn gate<'a>(given: Option<&DeValue<'_>>, gates: &'a [Plan]) -> Result<Option<&'a Plan>, Problem> {
    match given {
        Some(DeValue::Boolean(false)) => Ok(None),
        Some(DeValue::String(name)) => match gates.iter().find(|plan| plan.name == name.trim()) {
            Some(plan) => Ok(Some(plan)),
            None if name == "false" => Err(Problem::new("gate", "must be false without quotes")),
            None => {
                let names = gates.iter().map(|plan| plan.name.as_str());
                Err(Problem::refused("gate", no_such("gate", name, names)))
            }
        },
        _ => Err(Problem::new("gate", "must be a gate's name, or false to exempt the route")),
    }
}

/// The upstreams that routes may name, by their tables' names or their URLs.
struct Upstreams<'a> {
    by_name: HashMap<&'a str, MemberPlan>,
    listen: SocketAddr,
}

impl<'a> Upstreams<'a> {
    /// The upstream or the list of them that is the value of `key`. There is at least one.
    fn find_all(
        &mut self,
        key: &'static str,
        given: Option<&'a DeValue<'a>>,
    ) -> Result<Vec<MemberPlan>, Problem> {
        let names: Option<Vec<_>> = match given {
            Some(DeValue::Array(list)) => list.iter().map(|name| name.get_ref().as_str()).collect(),
            one => one.and_then(DeValue::as_str).map(|name| vec![name]),
        };
        let wanted = "must be a URL, the name of an [upstreams.NAME] table, or a list of those";
        let names = names.filter(|names| !names.is_empty()).ok_or(Problem::new(key, wanted))?;
        let found = names.into_iter().map(|name| self.find(name.trim()));
        found.collect::<Result<_, _>>().map_err(|problem| Problem { key, ..problem })
    }

    fn find(&mut self, given: &'a str) -> Result<MemberPlan, Problem> {
        if let Some(known) = self.by_name.get(given) {
            return Ok(known.clone());
        }
        let mut names: Vec<_> =
            self.by_name.keys().copied().filter(|name| !name.contains(':')).collect();
        if !names.is_empty() && !given.contains([':', '/']) {
            names.sort_unstable();
            return Err(Problem::refused("upstream", no_such("upstream", given, names)));
        }
        let upstream = UpstreamKeys::default().at(given).open(Path::new(""), self.listen)?;
        Ok(self.by_name.entry(given).or_insert(MemberKeys::default().plan(None, upstream)?).clone())
    }
}
