//! The TOML file: which keys go in which table, and how its parts refer to each other.

use std::{collections::HashMap, fs::File, io::Read, net::SocketAddr, path::Path};

use anyhow::{Context, ensure};
use tidegate::Settings;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Config, Mistake, RoutePlan,
    environment::Expansions,
    gates::{self, Place},
    mistake::{Flaw, Problem, meant},
    route::{CallKeys, RouteKeys},
    section::{Section, fields, no_such},
    server::ServerKeys,
    upstream::UpstreamKeys,
};
use crate::{
    gates::{Plan, most},
    proxy::{Matcher, Route, Upstream},
    store,
};

/// The format that this release reads. A file that states none has this one, for good.
const VERSION: &str = "1";
/// Thousands of routes fit.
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
            .and_then(|root| assemble(&root, path.parent().unwrap_or(path), flags));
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

fn assemble(root: &Spanned<DeValue<'_>>, folder: &Path, flags: ServerKeys) -> Result<Config, Flaw> {
    let top = Kind::Top.open(root)?;
    let server = flags.or(top.read()?).check().map_err(|problem| top.locate(problem))?;

    let mut store = store::Options::default();
    if let Some(value) = top.value("store") {
        store = Kind::Store.open(value)?.read()?;
    }

    let edge = server.edge.as_ref().map(|edge| edge.name.as_str());
    let gates = top.value("gates").map_or(Ok(Vec::new()), |gates| gates::read(gates, edge))?;

    let mut upstreams = Upstreams { by_name: HashMap::new(), listen: server.listen };
    if let Some(value) = top.value("upstreams") {
        for (name, value) in Section::new(value, Kind::Upstream.form())?.entries() {
            let section = Kind::Upstream.open(value)?;
            let opened = section.read::<UpstreamKeys>()?.open(folder, server.listen);
            upstreams
                .by_name
                .insert(name.get_ref(), opened.map_err(|problem| section.locate(problem))?);
        }
    }

    let listed = top.value("routes");
    let tables =
        listed.and_then(|routes| routes.get_ref().as_array()).filter(|all| !all.is_empty());
    let tables = tables.ok_or_else(|| {
        let message = "the file needs a [[routes]] table, with two brackets, for each route";
        Flaw::new(listed.map_or(0..0, Spanned::span), message)
    })?;
    let mut routes = Vec::<RoutePlan>::new();
    for table in tables {
        let plan = route(&Kind::Route.open(table)?, &gates, &mut upstreams)?;
        if let Some(same) =
            routes.iter().position(|other| other.route.matcher == plan.route.matcher)
        {
            let message = format!("route number {} already takes the same calls", same + 1);
            return Err(Flaw::new(table.span(), message));
        }
        routes.push(plan);
    }
    Ok(Config::new(server, store, gates, routes))
}

fn route<'a>(
    section: &Section<'a>,
    gates: &[Plan],
    upstreams: &mut Upstreams<'a>,
) -> Result<RoutePlan, Flaw> {
    let (keys, calls) = (section.read::<RouteKeys>()?, section.read::<CallKeys>()?);
    let resolve = || {
        let value = |key| section.value(key).map(Spanned::get_ref);
        let upstream = upstreams.find(value("upstream").and_then(DeValue::as_str))?;
        let mut route = Route::new(Matcher::default(), upstream, None);
        keys.apply(&mut route)?;
        calls.apply(&mut route);
        let gate = gate(value("gate"), gates)?;
        let weight = route.weight;
        let too_small = |plan: &&Plan| {
            weight > most(&plan.settings).min(plan.settings.key_limit.unwrap_or(weight))
        };
        if let Some(plan) =
            gate.and_then(|gate| gates::outwards(gate, gates.iter()).find(too_small))
        {
            return Err(Problem::new("weight", format!("can never fit in gate {:?}", plan.name)));
        }
        Ok(RoutePlan { route, gate: gate.map(|plan| plan.name.clone()) })
    };
    resolve().map_err(|problem: Problem| section.locate(problem))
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

/// Routes that give one URL share one pool of connections.
struct Upstreams<'a> {
    by_name: HashMap<&'a str, Upstream>,
    listen: SocketAddr,
}

impl<'a> Upstreams<'a> {
    fn find(&mut self, given: Option<&'a str>) -> Result<Upstream, Problem> {
        let missing =
            Problem::new("upstream", "must be a URL, or the name of an [upstreams.NAME] table");
        let given = given.ok_or(missing)?.trim();
        if let Some(known) = self.by_name.get(given) {
            return Ok(known.clone());
        }
        let names = self.by_name.keys().copied().filter(|name| !name.contains(':'));
        if let Some(meant) = meant(given, names).filter(|_| !given.contains(':')) {
            return Err(Problem::refused("upstream", no_such("upstream", given, [meant])));
        }
        let opened = UpstreamKeys::at(given).open(Path::new(""), self.listen);
        let upstream = opened.map_err(|problem| Problem { key: "upstream", ..problem })?;
        Ok(self.by_name.entry(given).or_insert(upstream).clone())
    }
}

/// The kinds of table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Top,
    Store,
    Gate,
    Upstream,
    Route,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Gate, Self::Route, Self::Top, Self::Upstream, Self::Store];

    pub fn form(self) -> &'static str {
        match self {
            Self::Top => "the top of the file, above the first table",
            Self::Store => "[store]",
            Self::Gate => "[gates.NAME]",
            Self::Upstream => "[upstreams.NAME]",
            Self::Route => "[[routes]]",
        }
    }

    fn keys(self) -> Vec<&'static str> {
        let parts: &[&[&str]] = match self {
            Self::Top => {
                &[&["version", "gates", "routes", "upstreams", "store"], fields::<ServerKeys>()]
            }
            Self::Store => &[fields::<store::Options>()],
            Self::Gate => &[fields::<Settings>(), fields::<Place>()],
            Self::Upstream => &[fields::<UpstreamKeys>()],
            Self::Route => &[&["upstream", "gate"], fields::<RouteKeys>(), fields::<CallKeys>()],
        };
        // The proxy cannot know a call's cost, so these would limit nothing.
        parts.concat().into_iter().filter(|key| !key.starts_with("cost_")).collect()
    }

    /// `value` as a table of this kind, with no key that the kind lacks.
    pub fn open<'a>(self, value: &'a Spanned<DeValue<'a>>) -> Result<Section<'a>, Flaw> {
        let (section, known) = (Section::new(value, self.form())?, self.keys());
        let Some(key) = section.unknown(&known) else { return Ok(section) };
        let name = *key.get_ref();
        let message = match Self::ALL.into_iter().find(|kind| kind.keys().contains(&name)) {
            Some(home) if meant(name, known.iter().copied()).is_none() || home == Self::Top => {
                format!("`{name}` belongs in {}", home.form())
            }
            _ if name.starts_with("cost_") => {
                format!("`{name}` is for the library: a proxy cannot know what a call costs")
            }
            _ => no_such("key", name, known),
        };
        Err(Flaw::new(key.span(), message))
    }
}
