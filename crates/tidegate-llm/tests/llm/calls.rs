use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tidegate::Gate;
use tidegate_llm::{Account, ModelCall, Models, Tokens};

use crate::{headers, read};

const CHAT: &str = "/v1/chat/completions";

fn call(models: &Models, path: &str, body: Value) -> ModelCall {
    models.call(&read(path, body).unwrap(), Account::new("api", None))
}

/// The call's cost before and after its answer.
fn costs(call: &ModelCall, status: u16, head: &HeaderMap, body: impl ToString) -> (u64, u64) {
    let (mut permit, mut meter) = (call.request().try_acquire().unwrap(), call.meter());
    let estimate = permit.cost();
    meter.read_head(&permit, StatusCode::from_u16(status).unwrap(), head, false);
    meter.read_body(body.to_string().as_bytes());
    meter.settle(&mut permit, true);
    (estimate, permit.cost())
}

fn quota() -> HeaderMap {
    headers(&[("x-ratelimit-limit-tokens", "9000000"), ("x-ratelimit-remaining-tokens", "9000000")])
}

#[test]
fn a_call_costs_what_its_vendor_charges() {
    let usage = json!({"usage": {"prompt_tokens": 100, "completion_tokens": 20}});
    for (path, head, cost) in [
        (CHAT, quota(), 300),
        (CHAT, HeaderMap::new(), 120),
        ("/openai/deployments/a/chat/completions", quota(), 400),
        ("/v1/messages", quota(), 120),
        ("/v1beta/models/a:generateContent", HeaderMap::new(), 100),
    ] {
        let call = call(&Models::new(Gate::new(1)), path, json!({"model": "a", "max_tokens": 300}));
        assert_eq!(costs(&call, 200, &head, &usage).1, cost, "{path}");
    }
}

#[test]
fn the_estimate_learns_the_models_bytes_a_token_and_its_answers_length() {
    let models = Models::new(Gate::new(1));
    let body = json!({"model": "a", "max_tokens": 64_000, "system": "a ".repeat(5000)});
    let usage = json!({"usage": {"input_tokens": 5000, "output_tokens": 100}});
    let estimate =
        || costs(&call(&models, "/v1/messages", body.clone()), 200, &HeaderMap::new(), &usage).0;
    let estimates: Vec<_> = (0..10).map(|_| estimate()).collect();
    assert_eq!(estimates[0], 3000);
    assert!(estimates[9].abs_diff(5100) < 25, "{estimates:?}");
}

#[test]
fn a_stream_with_no_usage_is_counted_by_its_events_and_a_failure_costs_nothing() {
    let models = Models::new(Gate::new(1));
    let call = call(&models, CHAT, json!({"model": "a", "prompt": "tide".repeat(10)}));
    let stream = "data: {\"choices\": [{}]}\n\n".repeat(25) + "data: [DONE]\n\n";
    assert_eq!(costs(&call, 200, &HeaderMap::new(), stream).1, 35);
    assert_eq!(costs(&call, 400, &HeaderMap::new(), "{}").1, 0);
    assert_eq!(
        models.stats().unwrap().tokens,
        [("other".into(), Tokens { input: 10, output: 25 })]
    );
}

#[test]
fn a_cost_of_the_senders_own_is_left_alone() {
    let call = call(&Models::new(Gate::new(1)), CHAT, json!({"model": "a"}));
    let (mut permit, mut meter) = (call.request().cost(3).try_acquire().unwrap(), call.meter());
    meter.read_head(&permit, StatusCode::OK, &HeaderMap::new(), false);
    meter.read_body(br#"{"usage": {"prompt_tokens": 100}}"#);
    meter.settle(&mut permit, true);
    assert_eq!(permit.cost(), 3);
}

#[test]
fn made_up_names_push_out_no_real_model_and_become_no_label() {
    let models = Models::new(Gate::new(1));
    let named = |name: &str| call(&models, CHAT, json!({"model": name}));
    costs(&named("real"), 200, &quota(), "{}");
    for number in 0..3000 {
        costs(&named(&format!("made-up-{number}")), 404, &HeaderMap::new(), "{}");
    }
    let stats = models.stats().unwrap();
    assert_eq!(stats.tokens.iter().map(|it| &*it.0).collect::<Vec<_>>(), ["real", "other"]);
    assert_eq!(stats.models[0].quotas[0].limit, 9_000_000);

    // With every place in use, a call to one more model still passes the gate.
    let _in_use: Vec<_> = (0..1024).map(|number| named(&format!("busy-{number}"))).collect();
    for number in 0..100 {
        costs(&named(&format!("more-{number}")), 200, &quota(), "{}");
    }
    assert_eq!(models.stats().unwrap().tokens.len(), 2);
    assert_eq!(models.gate().stats().admitted, 3101);
}
