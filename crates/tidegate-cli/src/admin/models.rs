//! The part of `/status` about a gate's model calls.

use std::collections::BTreeMap;

use serde::Serialize;
use tidegate::{Measure, Quota};
use tidegate_llm::{ModelStats, ModelsStats, Tokens};

/// What the model APIs call the thing that a quota counts.
pub(super) fn unit(measure: Measure) -> &'static str {
    match measure {
        Measure::Calls => "requests",
        Measure::Cost => "tokens",
        Measure::Input => "input_tokens",
        Measure::Output => "output_tokens",
    }
}

#[derive(Serialize)]
pub(super) struct ModelCalls {
    /// By model.
    tokens: BTreeMap<String, TokenStatus>,
    models: Vec<ModelStatus>,
}

#[derive(Serialize)]
pub(super) struct TokenStatus {
    input: u64,
    output: u64,
}

#[derive(Serialize)]
struct ModelStatus {
    model: String,
    account: usize,
    in_flight: usize,
    queued: usize,
    paused_ms: Option<u128>,
    bytes_per_token: f64,
    /// By unit.
    quotas: BTreeMap<&'static str, QuotaStatus>,
}

#[derive(Serialize)]
pub(super) struct QuotaStatus {
    limit: u64,
    period_ms: u128,
    remaining: u64,
    used_by_others: f64,
}

impl From<Tokens> for TokenStatus {
    fn from(Tokens { input, output }: Tokens) -> Self {
        Self { input, output }
    }
}

impl From<&ModelsStats> for ModelCalls {
    fn from(stats: &ModelsStats) -> Self {
        let tokens = stats.tokens.iter().map(|(model, tokens)| (model.clone(), (*tokens).into()));
        Self { tokens: tokens.collect(), models: stats.models.iter().map(model_status).collect() }
    }
}

/// A quota's unit and figures.
pub(super) fn quota_status(quota: &Quota) -> (&'static str, QuotaStatus) {
    let &Quota { measure, limit, period, remaining, used_by_others, .. } = quota;
    let (period_ms, used_by_others) = (period.as_millis(), hundredths(used_by_others));
    (unit(measure), QuotaStatus { limit, period_ms, remaining, used_by_others })
}

fn model_status(stats: &ModelStats) -> ModelStatus {
    ModelStatus {
        model: stats.model.clone(),
        account: stats.account,
        in_flight: stats.in_flight,
        queued: stats.queued,
        paused_ms: stats.paused_for.map(|time| time.as_millis()),
        bytes_per_token: hundredths(stats.bytes_per_token),
        quotas: stats.quotas.iter().map(quota_status).collect(),
    }
}

fn hundredths(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}
