//! Cancelled calls. The exact length of each hold is tested beside the ledger, on a paused clock.

use std::time::{Duration, Instant};

use serde_json::json;

use super::rig::*;

#[tokio::test]
async fn control_messages_pass_a_full_gate_and_an_unanswered_cancel_holds_for_the_grace() {
    let mut rig = Rig::start("--limit 1 --cancel-grace 300ms").await;
    rig.teach("t").await;
    rig.up(&[call("a", "t")]).await;
    rig.client.send(&[call("b", "t"), call("c", "t"), call("d", "t"), cancel("b")]).await;
    rig.quiet().await;
    rig.down(&[request(1, "roots/list", json!({}))]).await;
    rig.up(&[answer(1, json!({"roots": []})), request(2, "tools/list", json!({}))]).await;

    let cancelled = Instant::now();
    rig.up(&[cancel("a")]).await;
    rig.server.expect(&[call("c", "t")]).await;
    assert!(cancelled.elapsed() >= Duration::from_millis(300));

    rig.down(&[done("a")]).await;
    rig.quiet().await;
    let gate = rig.gate.gate("default").await;
    let counts = ["in_flight", "queued", "abandoned", "released_unseen"].map(|count| &gate[count]);
    assert_eq!(counts, [1, 1, 1, 1]);
    rig.down(&[done("c")]).await;
    rig.server.expect(&[call("d", "t")]).await;
}

#[tokio::test]
async fn a_reply_to_a_cancelled_call_frees_its_slot_before_the_grace() {
    let mut rig = Rig::start("--limit 1 --cancel-grace 1h").await;
    rig.up(&[call(1, "t"), cancel(1)]).await;
    rig.client.send(&[call(2, "t")]).await;
    rig.quiet().await;
    rig.down(&[done(1)]).await;
    rig.server.expect(&[call(2, "t")]).await;
}

#[tokio::test]
async fn on_abandon_cancel_takes_the_servers_stopping_for_granted() {
    let mut rig = Rig::start("--limit 1 --policy shed --on-abandon cancel").await;
    rig.up(&[call(1, "t"), cancel(1), call(2, "t")]).await;
}
