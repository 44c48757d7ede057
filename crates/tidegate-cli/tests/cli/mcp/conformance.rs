//! The official conformance suite, against one server directly and through the proxy.

use serde_json::Value;

use super::peers::{Server, TESTS, command, tool};
use crate::harness::finish;

/// Each check that a revision requires, as `SCENARIO CHECK STATUS`.
async fn checks(url: Value, revision: &str) -> Vec<String> {
    let suite = format!("{TESTS}/mcp-conformance/node_modules/.bin/conformance");
    let results = tempfile::tempdir().unwrap();
    let mut run = command(&[tool("node-22/bin/node"), suite]);
    run.args(["server", "--url", url.as_str().unwrap(), "--requirements", revision]);
    let ran = finish(run.arg("--output-dir").arg(results.path())).await;

    let mut checks = Vec::new();
    for folder in std::fs::read_dir(results.path()).unwrap().map(Result::unwrap) {
        // The folder's name is the scenario's and a time.
        let name = folder.file_name().into_string().unwrap();
        let scenario = name.rsplitn(7, '-').last().unwrap();
        let text = std::fs::read(folder.path().join("checks.json")).unwrap();
        for check in serde_json::from_slice::<Vec<Value>>(&text).unwrap() {
            let [id, status] = ["id", "status"].map(|member| check[member].as_str().unwrap());
            checks.extend((status != "INFO").then(|| format!("{scenario} {id} {status}")));
        }
    }
    assert!(!checks.is_empty(), "{ran:?}");
    checks.sort();
    checks
}

async fn gives_the_same_results(revision: &str, must_pass: &[&str]) {
    let script = format!("{TESTS}/mcp-conformance/server.py");
    let mut server = Server::http(vec![tool("mcp-2/bin/python"), script]).await;
    let gated = server.gated("--limit 4").await;
    let (direct, gated) = tokio::join!(checks(server.direct(), revision), checks(gated, revision));
    assert_eq!(gated, direct);

    // The server lacks some features, and a check that fails both ways shows little.
    let passed = |check: &&String| check.ends_with("SUCCESS");
    println!("{revision}: {} of {} checks pass", gated.iter().filter(passed).count(), gated.len());
    for scenario in ["server-tools-", "server-dns-rebinding"].iter().chain(must_pass) {
        let own = gated.iter().filter(|it| it.starts_with(scenario) && !it.contains("logging"));
        let own: Vec<_> = own.collect();
        assert!(!own.is_empty() && own.iter().all(passed), "{scenario}: {own:#?}");
    }
}

#[tokio::test]
#[ignore = "needs the MCP conformance suite; run scripts/test"]
async fn the_suite_gives_the_same_results_for_the_revision_with_a_handshake() {
    gives_the_same_results("2025-11-25", &["server-server-initialize"]).await;
}

#[tokio::test]
#[ignore = "needs the MCP conformance suite; run scripts/test"]
async fn the_suite_gives_the_same_results_for_the_stateless_revision() {
    gives_the_same_results("2026-07-28", &["server-input-required-result-basic-elicitation"]).await;
}
