//! A setup as a command line, a config file and Rust.

use std::time::Duration;

use serde::Serialize;
use tidegate::{Abandon, Limit, PolicyKind, Settings};

use super::experiment::Gated;

const UPSTREAM: &str = "http://127.0.0.1:8000";

#[derive(Serialize)]
pub struct Snippets {
    command: String,
    toml: String,
    rust: String,
}

pub fn of(gated: &Gated) -> Snippets {
    let mut command = format!("tidegate proxy --upstream {UPSTREAM}");
    let mut toml = String::from("[gates.backend]\n");
    for (name, value) in changed(gated) {
        command += &format!(" --{} {value}", name.replace('_', "-"));
        let quote = if value.parse::<i64>().is_ok() { "" } else { "\"" };
        toml += &format!("{name} = {quote}{value}{quote}\n");
    }
    toml += &format!("\n[[routes]]\nupstream = \"{UPSTREAM}\"\ngate = \"backend\"\n");
    if gated.split {
        command += &format!(" --replicas {}", gated.replicas);
        toml += &format!("\n[store]\nreplicas = {}\n", gated.replicas);
    }
    Snippets { command, toml, rust: rust(gated) }
}

/// The settings that differ from the proxy's defaults, as they are typed.
fn changed(gated: &Gated) -> impl Iterator<Item = (&'static str, String)> {
    let typed = |settings: &Settings| {
        let wait = settings.max_wait.map(|wait| humantime::format_duration(wait).to_string());
        [
            ("limit", settings.limit.map(|limit| limit.to_string())),
            ("policy", settings.policy.map(|policy| policy.to_string())),
            ("max_wait", wait.map(|wait| wait.replace(' ', ""))),
            ("queue", settings.queue.map(|queue| queue.to_string())),
            ("order", settings.order.map(|order| order.to_string())),
            ("rate", settings.rate.map(|rate| rate.to_string())),
            ("on_abandon", Some(settings.on_abandon.unwrap_or(Abandon::Finish).to_string())),
        ]
    };
    let defaults = typed(&gated.defaults);
    let changed =
        typed(&gated.settings).into_iter().zip(defaults).filter(|(own, default)| own != default);
    changed.filter_map(|((name, value), _)| Some((name, value?)))
}

/// Spells out the queue and the order, as the library's defaults are not the proxy's.
fn rust(gated: &Gated) -> String {
    let each = &gated.each;
    let waits = each.policy != Some(PolicyKind::Shed);
    let limit = each.limit.map(|limit| match limit {
        Limit::Adaptive { min, max } => format!("adaptive({min}..={max})"),
        fixed => format!("limit({fixed})"),
    });
    let calls = [
        limit,
        each.max_wait.map(|wait| format!("max_wait({})", duration(wait))),
        each.policy
            .filter(|_| each.max_wait.is_none())
            .map(|kind| format!("policy(Policy::{kind:?})")),
        each.queue.filter(|_| waits).map(|queue| format!("queue({queue})")),
        each.order.filter(|_| waits).map(|order| format!("order(Order::{order:?})")),
        each.rate
            .map(|rate| format!("rate(Rate::new({}, {}))", rate.count(), duration(rate.period()))),
        (each.on_abandon.filter(|abandon| *abandon != Abandon::Finish))
            .map(|abandon| format!("on_abandon(Abandon::{abandon:?})")),
    ];
    let chain: String = calls.into_iter().flatten().map(|call| format!("    .{call}\n")).collect();

    let uses = |name: &str| chain.contains(&format!("{name}::"));
    let names = ["Abandon", "Gate", "Order", "Policy", "Rate"].into_iter();
    let names: Vec<_> = names.filter(|name| *name == "Gate" || uses(name)).collect();
    let time = if uses("Duration") { "use std::time::Duration;\n" } else { "" };
    let part =
        if gated.split { format!("// One part in {}.\n", gated.replicas) } else { String::new() };
    let names = names.join(", ");
    format!(
        "{time}use tidegate::{{{names}}};\n\n{part}let gate = Gate::builder(\"backend\")\n{chain}    .build()?;\n"
    )
}

fn duration(time: Duration) -> String {
    match time.subsec_nanos() {
        0 => format!("Duration::from_secs({})", time.as_secs()),
        nanos if nanos.is_multiple_of(1_000_000) => {
            format!("Duration::from_millis({})", time.as_millis())
        }
        nanos => format!("Duration::new({}, {nanos})", time.as_secs()),
    }
}
