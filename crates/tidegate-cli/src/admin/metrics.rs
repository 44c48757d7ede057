//! `/metrics`, in Prometheus's text format. A label's values are named in the config or, for a
//! model, confirmed by its upstream and bounded in number.
//!
//! prometheus-client's text is OpenMetrics, whose counters `promtool check metrics` finds fault with.

use std::{
    borrow::Borrow,
    fmt::{self, Display, Write},
    time::Duration,
};

use tidegate::{Distribution, Quota, Reason, Stats};
use tidegate_llm::{ModelsStats, Tokens};
use tidegate_redis::{State, Status};

use super::{Sidecar, models::unit};
use crate::gates::Gates;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Figure<T = Stats> = (&'static str, &'static str, fn(&T) -> f64);

const GAUGES: &[Figure] = &[
    ("limit", "Weight that may run at once.", |stats| stats.limit as f64),
    ("available", "Slots that are free now.", |stats| stats.available as f64),
    ("in_flight", "Weight that is running.", |stats| stats.in_flight as f64),
    ("in_flight_peak", "Most weight that has run at once.", |stats| stats.peak as f64),
    ("queued", "Calls that are waiting.", |stats| stats.queued as f64),
    ("held_bytes", "Input that waiting and running calls hold.", |stats| stats.bytes as f64),
    ("paused_seconds", "What is left of a pause of the whole gate.", |stats| {
        stats.paused_for.unwrap_or_default().as_secs_f64()
    }),
    ("unavailable", "1 while the breaker keeps calls away.", |stats| stats.unavailable.into()),
    ("newest_first", "1 while the newest waiter goes first.", |stats| stats.newest_first.into()),
];

const COUNTERS: &[Figure] = &[
    ("admitted_total", "Calls that were given a permit.", |stats| stats.admitted as f64),
    ("left_total", "Waiters whose callers stopped waiting.", |stats| stats.left as f64),
    ("abandoned_total", "Running calls whose callers left.", |stats| stats.abandoned as f64),
    ("released_unseen_total", "Permits returned though the work was not seen to end.", |stats| {
        stats.released_unseen as f64
    }),
];

const STORE_GAUGES: &[Figure<Status>] = &[
    ("store_up", "1 while the gate's store answers.", |store| {
        matches!(store.state, State::Connected | State::Recovering).into()
    }),
    ("store_replicas", "Replicas that share the gate.", |store| store.replicas as f64),
    ("store_leased", "Slots that are leased to this replica.", |store| store.leased as f64),
];

const QUOTA_GAUGES: &[Figure<Quota>] = &[
    ("quota_limit", "A model's quota for each period.", |quota| quota.limit as f64),
    ("quota_period_seconds", "That period.", |quota| quota.period.as_secs_f64()),
    ("quota_remaining", "What is left of the quota.", |quota| quota.remaining as f64),
    ("quota_others_ratio", "The part of the quota that others take.", |quota| quota.used_by_others),
];

/// From 1 ms to 9 min. They are powers of two in nanoseconds, which the gate's own buckets end at,
/// so every count is exact.
fn bucket_tops() -> impl Iterator<Item = Duration> {
    [0].into_iter().chain((20..40).map(|power| 1 << power)).map(Duration::from_nanos)
}

pub fn render(gates: &Gates, sidecar: Option<&Sidecar>) -> String {
    let stats: Vec<_> = gates.list().iter().map(|listed| listed.gate.stats()).collect();
    let mut page = Page(String::new());
    let mut info = page.family("build_info", "gauge", "The version that is running.");
    info.sample("", &[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.gates(&stats);
    let stores: Vec<_> = (stats.iter())
        .filter_map(|gate| Some((gate.name.as_str(), gates.store_status(&gate.name)?)))
        .collect();
    if !stores.is_empty() {
        page.by_gate("gauge", STORE_GAUGES, &stores);
    }
    sidecar.inspect(|sidecar| page.sidecar(sidecar));
    page.0
}

struct Page(String);

struct Family<'a> {
    page: &'a mut String,
    name: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        let _ = writeln!(self.0, "# HELP tidegate_{name} {help}\n# TYPE tidegate_{name} {kind}");
        Family { page: &mut self.0, name }
    }

    fn by_gate<T>(&mut self, kind: &str, figures: &[Figure<T>], gates: &[(&str, impl Borrow<T>)]) {
        for (name, help, read) in figures {
            let mut family = self.family(name, kind, help);
            for (gate, source) in gates {
                family.sample("", &[("gate", gate)], read(source.borrow()));
            }
        }
    }

    fn gates(&mut self, gates: &[Stats]) {
        let mut info = self.family("gate_info", "gauge", "How far each gate's limit reaches.");
        for gate in gates {
            info.sample("", &[("gate", &gate.name), ("scope", gate.scope.as_str())], 1);
        }
        let named: Vec<_> = gates.iter().map(|gate| (gate.name.as_str(), gate)).collect();
        self.by_gate("gauge", GAUGES, &named);
        self.by_gate("counter", COUNTERS, &named);
        // Zeros too: a counter that first appears at 1 shows no increase.
        let mut rejected = self.family("rejected_total", "counter", "Calls that were refused.");
        for gate in gates {
            for &reason in Reason::ALL {
                let labels = [("gate", gate.name.as_str()), ("reason", reason.as_str())];
                rejected.sample("", &labels, gate.rejected_by_reason[reason]);
            }
        }
        let mut delay = self.family("queue_delay_seconds", "histogram", "Waits of admitted calls.");
        gates.iter().for_each(|gate| delay.histogram(&gate.name, &gate.queue_delay));
        let mut hold = self.family("hold_seconds", "histogram", "How long permits were held.");
        gates.iter().for_each(|gate| hold.histogram(&gate.name, &gate.hold_time));
    }

    fn models(&mut self, gates: &[(String, ModelsStats)]) {
        let mut total =
            self.family("tokens_total", "counter", "Tokens that model calls have used.");
        for (gate, stats) in gates {
            for (model, tokens) in &stats.tokens {
                total.tokens(&[("gate", gate), ("model", model)], *tokens);
            }
        }
        for (name, help, read) in QUOTA_GAUGES {
            let mut family = self.family(name, "gauge", help);
            for (gate, model) in
                gates.iter().flat_map(|it| it.1.models.iter().map(|model| (&it.0, model)))
            {
                let account = model.account.to_string();
                for quota in &model.quotas {
                    let labels = [
                        ("gate", &**gate),
                        ("model", &model.model),
                        ("account", &account),
                        ("unit", unit(quota.measure)),
                    ];
                    family.sample("", &labels, read(quota));
                }
            }
        }
    }

    fn sidecar(&mut self, Sidecar { proxy, models, keys, reloads }: &Sidecar) {
        if !models.is_empty() {
            self.models(models);
        }
        if !keys.is_empty() {
            let mut total =
                self.family("key_tokens_total", "counter", "Tokens of each listed key.");
            keys.iter().for_each(|(name, tokens)| total.tokens(&[("key", name)], *tokens));
        }
        (self.family("connections", "gauge", "Open connections from callers.")).sample(
            "",
            &[],
            proxy.connections,
        );
        (self.family("accept_errors_total", "counter", "Connections that could not be accepted."))
            .sample("", &[], proxy.accept_errors);
        let buffered = "What counts against max_buffered_bytes.";
        self.family("buffered_bytes", "gauge", buffered).sample("", &[], proxy.buffered_bytes);
        let refused = "Calls refused or cut off at max_buffered_bytes.";
        self.family("memory_refusals_total", "counter", refused).sample(
            "",
            &[],
            proxy.memory_refusals,
        );
        let mut responses = self.family("upstream_responses_total", "counter", "Answers by class.");
        for (class, count) in ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().zip(proxy.responses) {
            responses.sample("", &[("class", class)], count);
        }
        let mut errors = self.family("upstream_errors_total", "counter", "Calls with no answer.");
        for (cause, count) in &proxy.upstream_errors {
            errors.sample("", &[("cause", cause)], count);
        }
        (self.family("reloads_total", "counter", "Reloads that took effect.")).sample(
            "",
            &[],
            reloads.applied,
        );
        (self.family("last_reload_failed", "gauge", "1 if the last reload was refused.")).sample(
            "",
            &[],
            u8::from(reloads.last_failed),
        );
    }
}

impl Family<'_> {
    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let _ = writeln!(self.page, "tidegate_{}{suffix}{} {value}", self.name, Labels(labels));
    }

    fn tokens(&mut self, labels: &[(&str, &str)], Tokens { input, output }: Tokens) {
        for (direction, count) in [("input", input), ("output", output)] {
            self.sample("", &[labels, &[("direction", direction)]].concat(), count);
        }
    }

    fn histogram(&mut self, gate: &str, durations: &Distribution) {
        let (mut buckets, mut so_far) = (durations.buckets().peekable(), 0);
        for top in bucket_tops() {
            while let Some((_, count)) = buckets.next_if(|(longest, _)| *longest <= top) {
                so_far += count;
            }
            let top = top.as_secs_f64().to_string();
            self.sample("_bucket", &[("gate", gate), ("le", &top)], so_far);
        }
        self.sample("_bucket", &[("gate", gate), ("le", "+Inf")], durations.count());
        self.sample("_sum", &[("gate", gate)], durations.sum().as_secs_f64());
        self.sample("_count", &[("gate", gate)], durations.count());
    }
}

struct Labels<'a>(&'a [(&'a str, &'a str)]);

impl Display for Labels<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.0.iter().enumerate() {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            write!(f, "{}{name}=\"{value}\"", if index == 0 { '{' } else { ',' })?;
        }
        f.write_str(if self.0.is_empty() { "" } else { "}" })
    }
}
