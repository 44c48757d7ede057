//! Each preset shows what its lesson says.

use serde_json::{Value, json};

use super::{Lab, warnings};
use crate::harness::get;

async fn preset(name: &str) -> Vec<Value> {
    let lab = Lab::start().await;
    let catalogue = get(lab.address, "/lab/presets.json").await.json();
    let mut presets = catalogue["presets"].as_array().unwrap().iter();
    lab.run(presets.find(|preset| preset["name"] == name).unwrap()["query"].as_str().unwrap()).await
}

/// Admitted, rejected and over capacity.
fn counts(setup: &Value) -> [u64; 3] {
    [&setup["admitted"], &setup["outcomes"]["rejected"], &setup["over_capacity"]]
        .map(|count| count.as_u64().unwrap_or(0))
}

/// The mean of a charted figure between two times, in seconds.
fn mean(setup: &Value, figure: &str, from: f64, to: f64) -> f64 {
    let points = setup["points"].as_array().unwrap().iter();
    let within =
        points.filter(|point| (from..to).contains(&(point["at_ms"].as_f64().unwrap() / 1e3)));
    let values: Vec<_> = within.filter_map(|point| point[figure].as_f64()).collect();
    values.iter().sum::<f64>() / values.len() as f64
}

#[tokio::test]
async fn four_permits_admit_four_of_twelve() {
    let setup = &preset("Four permits").await[0];
    assert_eq!(counts(setup), [4, 8, 0]);
    assert_eq!(setup["lanes"].as_array().unwrap().len(), 12);
    assert!(setup["why"][0].as_str().unwrap().starts_with("8 calls found the limit reached"));
    assert!(warnings(setup).is_empty());
}

#[tokio::test]
async fn no_gate_puts_eight_over_capacity() {
    assert_eq!(counts(&preset("No gate").await[0]), [12, 0, 8]);
}

#[tokio::test]
async fn the_wrong_limit_is_enforced_and_warned_of() {
    let setup = &preset("The wrong limit").await[0];
    assert_eq!(counts(setup), [4, 8, 2]);
    assert_eq!(warnings(setup), ["The limit is above the capacity."]);
}

#[tokio::test]
async fn two_hundred_calls_finish_sooner_behind_eight_permits() {
    let setups = preset("200 calls").await;
    assert_eq!([counts(&setups[0]), counts(&setups[1])], [[200, 0, 192], [200, 0, 0]]);
    assert!(setups[1]["p99_ms"].as_f64().unwrap() < 3000.0);
    assert!(setups[0]["p99_ms"].as_f64().unwrap() > 10_000.0);
}

#[tokio::test]
async fn the_three_policies_reject_eight_four_and_none() {
    let setups = preset("Three policies").await;
    let reasons: Vec<_> = setups.iter().map(|setup| setup["rejected_by_reason"].clone()).collect();
    assert_eq!(reasons, [json!({"full": 8}), json!({"timeout": 4}), json!({})]);
}

#[tokio::test]
async fn three_replicas_multiply_a_local_limit_and_not_a_split_one() {
    let setups = preset("Three replicas").await;
    assert_eq!([&setups[0]["peak"], &setups[1]["peak"]], [18, 6]);
    assert_eq!(warnings(&setups[0]), ["Replicas multiply the limit."]);
    assert!(warnings(&setups[1]).is_empty());
}

#[tokio::test]
async fn impatient_callers_get_answers_under_auto_and_not_under_fifo() {
    let setups = preset("Impatient callers").await;
    let useful =
        |setup| mean(setup, "throughput", 12.0, 20.0) / mean(setup, "possible", 12.0, 20.0);
    assert!(useful(&setups[0]) < 0.1);
    assert!(useful(&setups[1]) > 0.9);
    assert!(setups[1]["why"].to_string().contains("newest first"));
}

#[tokio::test]
async fn the_adaptive_limit_follows_the_capacity_down_and_up() {
    let setups = preset("Adaptive limit").await;
    for (from, to, capacity) in [(5.0, 20.0, 48.0), (25.0, 40.0, 12.0), (45.0, 60.0, 48.0)] {
        let ratio = mean(&setups[1], "limit", from, to) / capacity;
        assert!((0.9..1.5).contains(&ratio), "{ratio} from {from} s");
    }
    let refused = |setup: &Value| setup["outcomes"]["refused"].as_u64().unwrap();
    assert!(refused(&setups[0]) > 10 * refused(&setups[1]));
}
