//! `tidegate lab`, through the requests that its page makes.

mod browser;
mod presets;
mod snippets;

use std::net::SocketAddr;

use serde_json::Value;

use crate::harness::{Signal, Tidegate, from_repository, get};

struct Lab {
    process: Tidegate,
    address: SocketAddr,
}

impl Lab {
    async fn start() -> Self {
        let process = Tidegate::start(&["lab", "--listen", "0"]);
        Self { address: process.address("lab").await, process }
    }

    /// The report on each setup.
    async fn run(&self, query: &str) -> Vec<Value> {
        let reply = get(self.address, &format!("/run?{query}")).await;
        assert_eq!(reply.status, 200, "{query}: {}", reply.text());
        reply.json()["setups"].as_array().unwrap().clone()
    }
}

fn warnings(setup: &Value) -> Vec<&str> {
    let all = setup["warnings"].as_array().unwrap();
    all.iter().map(|warning| warning["title"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_link_gives_the_same_run_every_time() {
    let lab = Lab::start().await;
    let query = "load=steady&spread=wide&patience=1s&a.policy=timeout&a.limit=auto";
    assert_eq!(lab.run(query).await, lab.run(query).await);
    assert_ne!(lab.run(query).await, lab.run(&format!("{query}&seed=2")).await);
}

#[tokio::test]
async fn a_run_of_100_000_calls_accounts_for_each_in_a_small_answer() {
    let lab = Lab::start().await;
    let setup = &lab.run("calls=100,000&a.policy=block&a.queue=50000").await[0];

    assert_eq!(setup["outcomes"]["answered"], 50_004);
    assert_eq!(setup["rejected_by_reason"]["queue_full"], 49_996);
    assert!(setup.to_string().len() < 50_000);
}

#[tokio::test]
async fn a_mistake_names_its_field_and_its_cause() {
    let lab = Lab::start().await;
    for (query, field, cause) in [
        ("calls=250001", "calls", "from 1 to 250,000"),
        (
            "load=steady&rate=1M/s&duration=1h",
            "duration",
            "3,600,000,000 calls, and the lab runs at most 250,000",
        ),
        ("load=steady&rate=0/s", "rate", "more than zero"),
        ("load=steady&spike=NaN", "spike", "from 1 to 1000"),
        ("latency=100", "latency", "a number and a unit"),
        ("latency=0s", "latency", "must be from"),
        ("capacity=", "capacity", "needs a value"),
        ("excess=explode", "excess", "queue, refuse, thrash"),
        ("a.limit=0", "a.limit", "more than zero"),
        ("a.limit=", "a.limit", "required"),
        ("setups=2&b.limit=2&b.replicas=3&b.share=split", "b.limit", "cannot be split"),
        ("setups=4", "setups", "from 1 to 3"),
        ("limmit=4", "", "not a field"),
    ] {
        let reply = get(lab.address, &format!("/run?{query}")).await;
        assert_eq!(reply.status, 400, "{query}");
        assert_eq!(reply.json()["field"].as_str().unwrap_or(""), field, "{query}");
        assert!(reply.json()["message"].as_str().unwrap().contains(cause), "{}", reply.text());
    }
}

#[tokio::test]
async fn extreme_scenarios_end_and_account_for_every_call() {
    let lab = Lab::start().await;
    for query in [
        "calls=5000&a.gate=off&excess=thrash",
        "calls=1&latency=12h&spread=wide&patience=100us",
        "calls=100&a.policy=block&a.rate=1/h&a.queue=18446744073709551615",
        "calls=100&a.policy=timeout&a.max_wait=100000years&a.limit=1000000000&a.replicas=100",
        "load=steady&rate=1/12h&duration=100us&latency=100us",
        "load=steady&rate=1M/s&duration=100us&excess=refuse&a.limit=auto&a.queue=0&a.policy=block",
    ] {
        let setup = &lab.run(query).await[0];
        let outcomes = setup["outcomes"].as_object().unwrap().values();
        assert_eq!(setup["calls"], outcomes.filter_map(Value::as_u64).sum::<u64>(), "{query}");
    }
}

#[tokio::test]
async fn it_warns_of_a_queue_that_nobody_will_wait_out() {
    let lab = Lab::start().await;
    let query = "calls=500&patience=1s&setups=2&a.policy=block&b.policy=block&b.queue=40";
    let setups = lab.run(query).await;

    assert_eq!(warnings(&setups[0]), ["The queue is longer than anyone will wait."]);
    assert!(setups[0]["warnings"][0]["detail"].as_str().unwrap().contains("a queue of 36,"));
    assert!(warnings(&setups[1]).is_empty());
}

#[tokio::test]
async fn it_warns_of_adaptive_replicas_only_where_they_need_a_store() {
    let lab = Lab::start().await;
    let warned = async |query: &str| {
        let setups = lab.run(&format!("a.limit=auto&a.replicas=10&{query}")).await;
        warnings(&setups[0]).join(" ")
    };
    assert_eq!(warned("capacity=40").await, "");
    assert_eq!(warned("capacity=40&spread=wide&excess=refuse").await, "");
    assert_eq!(
        warned("capacity=40&spread=wide").await,
        "Replicas that adapt apart see too few calls."
    );
    assert_eq!(warned("capacity=8").await, "Replicas that adapt apart cannot go low enough.");
}

#[tokio::test]
async fn the_manual_has_every_field_and_its_default() {
    let (lab, manual) = (Lab::start().await, from_repository("docs/lab.md"));
    let catalogue = get(lab.address, "/lab/presets.json").await.json();
    for part in ["scenario", "setup"] {
        for (field, default) in catalogue[part].as_object().unwrap() {
            let row = format!("| `{field}` | `{}` |", default.as_str().unwrap()).replace("`` ", "");
            assert!(manual.contains(&row), "{row}");
        }
    }
}

#[tokio::test]
async fn cancelling_is_shown_to_pass_the_limit_when_the_dependency_works_on() {
    let lab = Lab::start().await;
    let query = "load=steady&patience=20ms&capacity=100&setups=2&b.on_abandon=cancel";
    let setups = lab.run(query).await;

    assert_eq!(setups[0]["peak"], 4);
    assert!(setups[1]["peak"].as_u64().unwrap() > 8);
    assert!(setups[1]["why"].to_string().contains("the limit did not hold"));
}

#[tokio::test]
async fn it_ends_cleanly_on_an_interrupt() {
    let mut lab = Lab::start().await;
    lab.process.signal(Signal::INT);
    assert_eq!(lab.process.exit().await, Some(0));
}
