//! The example files do what their comments say.

use std::net::SocketAddr;

use bytes::Bytes;
use http::Request;
use tokio::task::JoinHandle;

use crate::harness::{ConfigFile, Dependency, Reply, from_repository, get, send};

fn example(name: &str) -> ConfigFile {
    ConfigFile::new(from_repository(&format!("examples/{name}")))
}

fn call(address: SocketAddr, path: &str, (name, value): (&str, &str)) -> JoinHandle<Reply> {
    tokio::spawn(send(address, Request::post(path).header(name, value).body(Bytes::new()).unwrap()))
}

async fn all_succeed(calls: Vec<JoinHandle<Reply>>) {
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
}

#[tokio::test]
async fn batch_leaves_a_slot_for_chat_which_goes_first_and_listings_never_wait() {
    let (model, file) = (Dependency::start().await, example("model-server.toml"));
    let (proxy, address) = file.proxy(&[("MODEL_URL", &model.url())]).await;

    let mut calls: Vec<_> =
        (0..6).map(|_| call(address, "/batch/hold", ("x-workload", "batch"))).collect();
    proxy.until("batch", |gate| gate["queued"] == 3).await;
    model.until(|seen| seen.running == 3).await;
    calls.extend((0..2).map(|_| call(address, "/chat/hold", ("accept", "*/*"))));
    proxy.until("model", |gate| gate["in_flight"] == 4 && gate["queued"] == 4).await;
    model.until(|seen| seen.running == 4).await;

    model.release(1);
    model.until(|seen| seen.paths.len() == 5).await;
    assert_eq!(model.seen().paths[3..], ["/chat/hold", "/chat/hold"]);
    assert_eq!(model.seen().peak, 4);

    assert_eq!(get(address, "/v1/models").await.status, 200);
    assert_eq!(get(address, "/api/tags").await.status, 200);
    model.release_all();
    all_succeed(calls).await;
}

#[tokio::test]
async fn tenants_are_capped_and_the_key_reaches_only_the_upstream() {
    let (api, file) = (Dependency::start().await, example("hosted-api.toml"));
    let variables = [("API_URL", &*api.url()), ("API_KEY", "sk-from-the-environment\n")];
    let (proxy, address) = file.proxy(&variables).await;

    let mut calls: Vec<_> = (0..6).map(|_| call(address, "/hold", ("x-tenant", "a"))).collect();
    proxy.until("api", |gate| gate["in_flight"] == 4 && gate["queued"] == 2).await;
    calls.push(call(address, "/hold", ("x-tenant", "b")));
    api.until(|seen| seen.running == 5).await;

    assert_eq!(api.seen().headers[0]["authorization"], "Bearer sk-from-the-environment");
    let shown =
        [proxy.log(), proxy.status().await.to_string(), file.check(&variables).await.stdout];
    assert!(!shown.concat().contains("sk-from"));
    api.release_all();
    all_succeed(calls).await;
}

#[tokio::test]
async fn a_full_service_does_not_hold_up_the_other() {
    let (search, reports) = (Dependency::start().await, Dependency::start().await);
    let file = example("services.toml");
    let (proxy, address) =
        file.proxy(&[("SEARCH_URL", &search.url()), ("REPORTS_URL", &reports.url())]).await;

    let exports = (0..3).map(|_| call(address, "/export/hold", ("host", "reports.internal")));
    let exports: Vec<_> = exports.collect();
    proxy.until("reports", |gate| gate["in_flight"] == 4 && gate["queued"] == 1).await;
    assert_eq!(proxy.gate("edge").await["in_flight"], 3);

    all_succeed(vec![call(address, "/", ("host", "search.internal:8000"))]).await;
    assert_eq!(search.seen().paths, ["/"]);
    assert_eq!(get(address, "/").await.status, 404);
    reports.until(|seen| seen.running == 2).await;
    reports.release_all();
    all_succeed(exports).await;
    assert_eq!(reports.seen().peak, 2);
}
