//! `/status`: each gate's figures as JSON.

use std::collections::BTreeMap;

use serde::Serialize;
use tidegate::{Holder, PolicyKind, Stats};

use super::{
    Reloads, Sidecar,
    models::{ModelCalls, QuotaStatus, TokenStatus, quota_status},
};
use crate::gates::{Gates, Listed};

/// Enough to see what a stuck gate is waiting for, in an answer that stays small at any limit.
const MOST_HOLDERS: usize = 20;

#[derive(Serialize)]
struct Status {
    version: &'static str,
    gates: Vec<GateStatus>,
    retiring: Vec<GateStatus>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    keys: BTreeMap<String, TokenStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    connections: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reloads: Option<Reloads>,
}

#[derive(Serialize)]
struct GateStatus {
    #[serde(flatten)]
    stats: Stats,
    within: Option<String>,
    withheld: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream: Option<String>,
    /// What a member has learned, for all its models.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    quotas: Vec<MemberQuota>,
    policy: &'static str,
    adaptive: bool,
    queue: Option<usize>,
    max_wait_ms: Option<u128>,
    rate: Option<String>,
    cost_rate: Option<String>,
    #[serde(flatten)]
    model_calls: Option<ModelCalls>,
    #[serde(skip_serializing_if = "Option::is_none")]
    store: Option<tidegate_redis::Status>,
    /// All waits added up, from which a reader of two answers has the mean wait between them.
    queue_delay_total_ms: f64,
    holders: Vec<Held>,
}

#[derive(Serialize)]
struct MemberQuota {
    unit: &'static str,
    #[serde(flatten)]
    status: QuotaStatus,
}

#[derive(Serialize)]
struct Held {
    label: Option<String>,
    age_ms: u128,
    weight: usize,
}

pub fn render(gates: &Gates, sidecar: Option<&Sidecar>) -> Vec<u8> {
    let describe = |listed| gate_status(listed, gates);
    let with_models = |gate: GateStatus| {
        let mut all = sidecar.into_iter().flat_map(|sidecar| &sidecar.models);
        let own = all.find(|(name, _)| *name == gate.stats.name);
        GateStatus { model_calls: own.map(|(_, stats)| stats.into()), ..gate }
    };
    let status = Status {
        version: env!("CARGO_PKG_VERSION"),
        gates: gates.list().into_iter().map(describe).map(with_models).collect(),
        retiring: gates.retiring().into_iter().map(describe).collect(),
        keys: sidecar
            .into_iter()
            .flat_map(|it| &it.keys)
            .map(|(name, tokens)| (name.clone(), (*tokens).into()))
            .collect(),
        connections: sidecar.map(|sidecar| sidecar.proxy.connections),
        reloads: sidecar.map(|sidecar| sidecar.reloads),
    };
    let mut json = serde_json::to_vec_pretty(&status).expect("all keys are strings");
    json.push(b'\n');
    json
}

fn gate_status(Listed { gate, within, withheld, member }: Listed, gates: &Gates) -> GateStatus {
    let settings = gate.settings();
    let held = |Holder { label, age, weight, .. }| Held {
        label: label.map(String::from),
        age_ms: age.as_millis(),
        weight,
    };
    let stats = gate.stats();
    GateStatus {
        queue_delay_total_ms: stats.queue_delay.sum().as_secs_f64() * 1e3,
        stats,
        within,
        withheld,
        upstream: member,
        quotas: gate
            .quotas()
            .iter()
            .map(quota_status)
            .map(|(unit, status)| MemberQuota { unit, status })
            .collect(),
        policy: settings.policy.unwrap_or(PolicyKind::Timeout).as_str(),
        adaptive: matches!(settings.limit, Some(tidegate::Limit::Adaptive { .. })),
        queue: settings.queue,
        max_wait_ms: settings.max_wait.map(|wait| wait.as_millis()),
        rate: settings.rate.map(|rate| rate.to_string()),
        cost_rate: settings.cost_rate.map(|rate| rate.to_string()),
        model_calls: None,
        store: gates.store_status(gate.name()),
        holders: gate.holders().into_iter().take(MOST_HOLDERS).map(held).collect(),
    }
}
