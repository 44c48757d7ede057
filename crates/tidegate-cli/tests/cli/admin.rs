//! The admin listener.

use std::process::Stdio;

use bytes::Bytes;
use http::Request;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::harness::{Dependency, Tidegate, get, open, send};

#[tokio::test]
async fn it_and_exempt_routes_answer_while_the_gate_and_queue_are_full() {
    let dependency = Dependency::start().await;
    let flags = "--limit 1 --queue 1 --policy block --edge-limit 2 --exempt /health";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let _callers = [open(address, "/hold?key=hunter2").await, open(address, "/hold").await];
    let gate = proxy.until("default", |gate| gate["queued"] == 1).await;
    assert_eq!(get(address, "/").await.json()["gate"], "edge");

    assert_eq!(get(address, "/health/deep").await.status, 200);
    let admin = proxy.address("admin").await;
    for path in ["/", "/healthz", "/readyz", "/status", "/metrics"] {
        assert_eq!(get(admin, path).await.status, 200, "{path}");
    }
    assert_eq!([&gate["limit"], &gate["in_flight"], &gate["admitted"]], [1, 1, 1]);
    assert_eq!(gate["scope"], "process");
    assert_eq!(gate["holders"].as_array().unwrap().len(), 1);
    assert!(gate["holders"][0]["label"].as_str().unwrap().contains('/'));
    assert!(!gate.to_string().contains("hunter2"));
}

#[tokio::test]
async fn it_is_read_only_and_forwards_nothing() {
    let dependency = Dependency::start().await;
    let (proxy, _) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    let admin = proxy.address("admin").await;
    let posted = send(admin, Request::post("/status").body(Bytes::new()).unwrap()).await;
    assert_eq!((posted.status, posted.header("allow")), (405, "GET, HEAD"));
    assert_eq!(get(admin, "/v1/models").await.status, 404);
    assert_eq!(dependency.seen().connections, 0);
}

/// The metrics after one call has run and one has been refused, at a gate with an awkward name.
async fn metrics() -> String {
    let dependency = Dependency::start().await;
    let (name, url) = ("a\"b\\c\nd", dependency.url());
    let line = format!(
        "proxy --upstream {url} --listen 0 --admin 0 --limit 1 --policy shed --name {name}"
    );
    let proxy = Tidegate::start(&line.split(' ').collect::<Vec<_>>());
    let address = proxy.address("proxy").await;
    let held = tokio::spawn(get(address, "/hold"));
    dependency.until(|seen| seen.running == 1).await;
    assert_eq!(get(address, "/").await.status, 503);
    dependency.release_all();
    held.await.unwrap();
    proxy.until(name, |gate| gate["in_flight"] == 0).await;
    get(proxy.address("admin").await, "/metrics").await.text().into()
}

#[tokio::test]
async fn metrics_count_what_happened() {
    let page = metrics().await.replace(r#"gate="a\"b\\c\nd""#, "G");
    for line in [
        "tidegate_limit{G} 1",
        "tidegate_in_flight{G} 0",
        "tidegate_admitted_total{G} 1",
        r#"tidegate_rejected_total{G,reason="full"} 1"#,
        r#"tidegate_rejected_total{G,reason="timeout"} 0"#,
        r#"tidegate_queue_delay_seconds_bucket{G,le="0"} 1"#,
        r#"tidegate_hold_seconds_bucket{G,le="0"} 0"#,
        r#"tidegate_hold_seconds_bucket{G,le="549.755813888"} 1"#,
        r#"tidegate_upstream_responses_total{class="2xx"} 1"#,
    ] {
        assert!(page.lines().any(|found| found == line), "no {line} in {page}");
    }
}

#[tokio::test]
#[ignore = "needs promtool; run scripts/test"]
async fn promtool_finds_no_fault_in_the_metrics() {
    let page = metrics().await;
    let mut command = Command::new("promtool");
    let mut promtool = command.args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).await.unwrap();
    assert!(promtool.wait().await.unwrap().success());
}
