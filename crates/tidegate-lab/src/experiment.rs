//! What the page asks for: callers, a dependency, and up to three setups to put between them.

use std::{ops::RangeInclusive, time::Duration};

use tidegate::{Limit, PolicyKind, Rate, Settings, text};
use tidegate_sim::{Arrivals, Change, Dependency, Excess, Latency, Load, Scenario};

use super::{
    query::{self, Mistake, Query, SETUPS},
    rules::ProxyRules,
    words,
};

/// Three setups of this many calls take under a second.
const MOST_CALLS: usize = 250_000;
const MOST_CAPACITY: usize = 100_000;
const MOST_REPLICAS: usize = 100;
const MOST_SPIKE: f64 = 1000.0;
/// At most half of the day at which a simulation is cut off, so that a backlog has time to drain.
const TIMES: RangeInclusive<Duration> = Duration::from_micros(100)..=Duration::from_secs(12 * 3600);
/// What each call in excess leaves of a thrashing dependency's throughput.
const THRASHING: f64 = 0.99;

pub struct Experiment {
    /// With no gate.
    pub scenario: Scenario,
    /// How long calls keep coming. `None` for a burst.
    pub duration: Option<Duration>,
    /// The calls that will be made: on average, if they come at random.
    pub calls: usize,
    pub setups: Vec<Option<Gated>>,
}

/// A setup that has a gate.
pub struct Gated {
    /// As they would be typed, with the proxy's defaults filled in.
    pub settings: Settings,
    /// The settings of a proxy that is given none.
    pub defaults: Settings,
    pub replicas: usize,
    /// Whether the replicas divide the limit among them.
    pub split: bool,
    /// What each replica's gate is built from.
    pub each: Settings,
}

impl Gated {
    /// What the replicas let run together, unless the limit is adaptive.
    pub fn total_limit(&self) -> Option<usize> {
        let Some(Limit::Fixed(each)) = self.each.limit else { return None };
        Some(each * self.replicas)
    }
}

impl Experiment {
    pub fn read(query: &str, rules: ProxyRules) -> Result<Self, Mistake> {
        let query = Query::new(query)?;
        let callers = Load {
            patience: query.optional("patience", query::duration(TIMES))?,
            states_deadline: query.switch("deadline")?,
            ..Load::new(Arrivals::Burst(0))
        };
        let setups = SETUPS[..query.required("setups", query::count(SETUPS.len()))?].iter();
        let mut experiment = Self {
            scenario: Scenario {
                seed: query.required("seed", text::count)?,
                ..Scenario::new(callers, dependency(&query)?)
            },
            duration: None,
            calls: 0,
            setups: setups.map(|id| setup(&query, id, rules)).collect::<Result<_, _>>()?,
        };
        if query.choice("load", &[("burst", false), ("steady", true)])? {
            experiment.make_steady(&query)?;
        } else {
            experiment.calls = query.required("calls", query::count(MOST_CALLS))?;
            experiment.scenario.loads[0].arrivals = Arrivals::Burst(experiment.calls);
        }
        let latency = experiment.scenario.dependency.latency.mean();
        experiment.scenario.limit_interval =
            experiment.duration.map_or(latency, |duration| duration / 1000);
        Ok(experiment)
    }

    /// A spike and a change in capacity both take the middle third of the run.
    fn make_steady(&mut self, query: &Query) -> Result<(), Mistake> {
        let rate = query.required("rate", per_second)?;
        let until = query.required("duration", query::duration(TIMES))?;
        let extra = rate * (query.optional("spike", spike)?.unwrap_or(1.0) - 1.0);
        let calls = (rate + extra / 3.0) * until.as_secs_f64();
        if calls > MOST_CALLS as f64 {
            let (calls, most) = (words::number(calls as usize), words::number(MOST_CALLS));
            let message = format!("that makes {calls} calls, and the lab runs at most {most}");
            return Err(Mistake::new("duration", message));
        }
        (self.duration, self.calls) = (Some(until), calls.round() as usize);

        let Scenario { loads, changes, dependency, .. } = &mut self.scenario;
        loads[0] = Load { arrivals: Arrivals::Poisson(rate), until, ..loads[0] };
        let (from, until) = (until / 3, until * 2 / 3);
        if extra > 0.0 {
            loads.push(Load { arrivals: Arrivals::Poisson(extra), from, until, ..loads[0] });
        }
        if let Some(capacity) = query.optional("capacity_later", query::count(MOST_CAPACITY))? {
            changes.push((from, Change::Becomes(Dependency { capacity, ..*dependency })));
            changes.push((until, Change::Becomes(*dependency)));
        }
        Ok(())
    }

    pub fn patience(&self) -> Option<Duration> {
        self.scenario.loads[0].patience
    }

    /// The dependency at its weakest.
    pub fn weakest(&self) -> Dependency {
        let later = self.scenario.dependency_at(self.duration.unwrap_or_default() / 2);
        std::cmp::min_by_key(self.scenario.dependency, later, |dependency| dependency.capacity)
    }
}

fn per_second(text: &str) -> anyhow::Result<f64> {
    let rate: Rate = text.parse()?;
    let per_second = rate.count() as f64 / rate.period().as_secs_f64();
    anyhow::ensure!(per_second.is_normal(), "both the count and the period must be more than zero");
    Ok(per_second)
}

fn spike(text: &str) -> Result<f64, String> {
    let times = text.trim_end_matches(['x', 'X', '×']).trim().parse().ok();
    times.filter(|times| (1.0..=MOST_SPIKE).contains(times)).ok_or_else(|| {
        format!("{text:?} is not a multiple of the rate from 1 to {MOST_SPIKE}, such as 3 or 1.5")
    })
}

fn dependency(query: &Query) -> Result<Dependency, Mistake> {
    let mean = query.required("latency", query::duration(TIMES))?;
    let sigma = query.choice("spread", &[("none", 0.0), ("some", 0.25), ("wide", 1.0)])?;
    let capacity = query.required("capacity", query::count(MOST_CAPACITY))?;
    let kinds = [
        ("queue", Excess::Queue),
        ("refuse", Excess::Refuse),
        ("thrash", Excess::Thrash(THRASHING)),
    ];
    Ok(Dependency {
        excess: query.choice("excess", &kinds)?,
        error_latency: mean / 50,
        stops_when_cancelled: query.switch("stops")?,
        ..Dependency::new(capacity, Latency::with_mean(mean, sigma))
    })
}

fn setup(query: &Query, id: &str, rules: ProxyRules) -> Result<Option<Gated>, Mistake> {
    let field = |name: &str| format!("{id}.{name}");
    if !query.switch(&field("gate"))? {
        return Ok(None);
    }
    let mut settings = Settings::default();
    settings.limit = query.optional(&field("limit"), str::parse)?;
    settings.policy = query.optional(&field("policy"), str::parse)?;
    settings.rate = query.optional(&field("rate"), str::parse)?;
    settings.on_abandon = query.optional(&field("on_abandon"), str::parse)?;
    // The form keeps the values of the fields that the policy hides.
    if settings.policy != Some(PolicyKind::Shed) {
        settings.queue = query.optional(&field("queue"), text::count)?;
        settings.order = query.optional(&field("order"), str::parse)?;
    }
    if settings.policy.is_none_or(|policy| policy == PolicyKind::Timeout) {
        settings.max_wait = query.optional(&field("max_wait"), text::duration)?;
    }
    let settings = (rules.fill_defaults)(settings);
    settings.validate().map_err(|error| Mistake::new(&field(error.setting()), error))?;

    let replicas = query.required(&field("replicas"), query::count(MOST_REPLICAS))?;
    let split =
        query.choice(&field("share"), &[("local", false), ("split", true)])? && replicas > 1;
    let each = (rules.split)(settings.clone(), if split { replicas as u32 } else { 1 })
        .map_err(|error| Mistake::new(&field("limit"), error))?;
    let defaults = (rules.fill_defaults)(Settings::default());
    Ok(Some(Gated { settings, defaults, replicas, split, each }))
}
