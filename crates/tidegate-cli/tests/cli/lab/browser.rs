//! Runs the pages' own tests, in tests/browser, against the built binary.

use std::time::Duration;

use tokio::{process::Command, time::timeout};

async fn pass(file: &str) {
    let mut node = Command::new("node");
    node.args(["--test", file]).env("TIDEGATE", env!("CARGO_BIN_EXE_tidegate")).kill_on_drop(true);
    let ended = timeout(Duration::from_secs(600), node.output()).await.expect("it hung");
    let output = ended.expect("node is missing: run scripts/test");
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{stdout}{stderr}");
}

#[tokio::test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
async fn the_lab_works_in_chromium() {
    pass("tests/browser/lab.test.js").await;
}

#[tokio::test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
async fn the_dashboard_works_in_chromium() {
    pass("tests/browser/dashboard.test.js").await;
}

#[tokio::test]
#[ignore = "needs Node.js and Chromium; run scripts/test"]
async fn a_page_in_chromium_reads_its_rejection_only_if_the_upstream_allows_it() {
    pass("tests/browser/cors.test.js").await;
}
