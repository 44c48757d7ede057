//! Which calls reach the server, in what order, and what the others are told.

use serde_json::json;

use super::rig::*;
use crate::harness::run;

#[tokio::test]
async fn calls_in_one_write_run_in_order_past_a_failure_and_cancellations() {
    let mut rig = Rig::start("--limit 1").await;
    let calls = (1..=12).map(|id| call(id, "t"));
    rig.client.send(&calls.chain([2, 7, 12].map(cancel)).collect::<Vec<_>>()).await;
    for id in [1, 3, 4, 5, 6, 8, 9, 10, 11] {
        rig.server.expect(&[call(id, "t")]).await;
        rig.quiet().await;
        rig.down(&[if id == 4 { failure(id) } else { done(id) }]).await;
    }
    rig.quiet().await;
    assert_eq!(rig.gate.gate("default").await["in_flight"], 0);
}

#[tokio::test]
async fn calls_admitted_together_are_written_in_the_order_sent() {
    let mut rig = Rig::start("--limit 50 --tool-limit odd=50").await;
    let calls: Vec<_> = (0..500).map(|id| call(id, ["even", "odd"][id % 2])).collect();
    rig.client.send(&calls).await;
    for round in calls.chunks(50) {
        rig.server.expect(round).await;
        rig.down(&round.iter().rev().map(|call| done(call["id"].clone())).collect::<Vec<_>>())
            .await;
    }
}

#[tokio::test]
async fn a_rejection_is_a_readable_result_in_the_form_of_the_calls_revision() {
    let mut rig = Rig::start("--limit 1 --policy shed --name search").await;
    rig.up(&[call(1, "t")]).await;
    let as_task = request(4, "tools/call", json!({"name": "t", "task": {}}));
    rig.client.send(&[call("two", "t"), modern(call(3, "t")), as_task]).await;

    let old = rig.client.next().await;
    assert_eq!((&old["id"], &old["result"]["isError"]), (&json!("two"), &json!(true)));
    assert!(old["result"].get("resultType").is_none());
    let wait = std::time::Duration::from_millis(facts(&old)["retry_after_ms"].as_u64().unwrap());
    assert_eq!(
        old["result"]["content"],
        json!([{"type": "text", "text": format!(
            "The tool did not run: gate \"search\" refused the call: every slot is in use (limit 1 \
             per process, policy shed); retry in {wait:?}. It is safe to send the same call again \
             after that wait."
        )}])
    );
    assert_eq!(
        ["gate", "reason", "limit", "policy", "scope"].map(|fact| facts(&old)[fact].clone()),
        [json!("search"), json!("full"), json!(1), json!("shed"), json!("process")]
    );

    assert_eq!(rig.client.next().await["result"]["resultType"], "complete");
    assert_eq!(rig.client.next().await["error"]["data"]["tidegate/rejection"]["reason"], "full");
    rig.quiet().await;
}

#[tokio::test]
async fn the_wait_the_queue_the_bytes_and_the_rate_all_apply() {
    for (flags, reason) in [
        ("--limit 1 --max-wait 20ms", "timeout"),
        ("--limit 9 --tool-limit t=1 --max-wait 20ms", "timeout"),
        ("--limit 1 --queue 0", "queue_full"),
        ("--limit 9 --max-bytes 100", "bytes"),
        ("--limit 9 --tool-limit t=5 --rate 1/h", "rate_limited"),
        ("--limit 9 --key-limit 1 --policy shed", "key_limit"),
    ] {
        let mut rig = Rig::start(flags).await;
        rig.client.send(&[call(1, "t"), call(2, "t")]).await;
        rig.server.expect(&[call(1, "t")]).await;
        assert_eq!(facts(&rig.client.next().await)["reason"], reason, "{flags}");
        rig.quiet().await;
    }
}

#[tokio::test]
async fn a_tools_limit_lies_within_the_servers_and_an_exempt_tool_passes_both() {
    let mut rig = Rig::start("--limit 2 --tool-limit build=1 --exempt-tool stop").await;
    let tools = ["build", "build", "read", "read", "stop"];
    let calls: Vec<_> = tools.iter().enumerate().map(|(id, tool)| call(id, tool)).collect();
    rig.client.send(&calls).await;
    rig.server.expect(&[0, 2, 4].map(|id| calls[id].clone())).await;
    rig.down(&[done(4)]).await;
    rig.quiet().await;
    assert_eq!(rig.gate.gate("default/build").await["queued"], 1);

    rig.down(&[done(0)]).await;
    rig.server.expect(&[call(1, "build")]).await;
    rig.quiet().await;
    rig.down(&[done(2)]).await;
    rig.server.expect(&[call(3, "read")]).await;
}

#[tokio::test]
async fn only_the_true_response_frees_a_permit_whoever_else_uses_its_id() {
    let mut rig = Rig::start("--limit 2 --policy shed --tool-limit first=1").await;
    rig.up(&[call(7, "first")]).await;
    rig.client.send(&[call(7, "second")]).await;
    rig.down(&[request(7, "sampling/createMessage", json!({}))]).await;
    rig.up(&[done(7), request(7, "ping", json!({}))]).await;
    rig.down(&[answer(7, json!({})), done("7")]).await;
    rig.client.send(&[call(8, "first")]).await;
    assert_eq!(facts(&rig.client.next().await)["gate"], "default/first");
    rig.quiet().await;

    rig.down(&[done(7)]).await;
    rig.server.expect(&[call(7, "second")]).await;
    rig.up(&[call(9, "first")]).await;
    rig.down(&[done(7.0), done(9)]).await;
    assert_eq!(rig.gate.gate("default").await["in_flight"], 0);
}

#[tokio::test]
async fn mistaken_flags_are_named_before_any_server_starts() {
    for (flags, complaint) in [
        ("-- cat", "--limit is required"),
        ("--limit 1", "<COMMAND>"),
        ("--limit 1 --tool-limit search -- cat", "write it as in search=2"),
        ("--limit 1 --tool-limit a=1,b=2 -- cat", "repeat the flag"),
        ("--limit 1 --tool-limit a=0 -- cat", "tool \"a\": `limit` must be more than zero"),
        ("--limit 1 --tool-limit a=1 --tool-limit a=2 -- cat", "has two limits"),
        ("--limit 1 --tool-limit a=1 --exempt-tool a -- cat", "is exempt and also has a limit"),
        ("--limit 1 -- /no/such/server", "cannot start the server \"/no/such/server\""),
    ] {
        let ran = run(&["mcp"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>()).await;
        assert!(ran.code != Some(0) && ran.stdout.is_empty(), "{flags}: {ran:?}");
        assert!(ran.stderr.contains(complaint), "{flags}: {ran:?}");
    }
}

#[tokio::test]
async fn a_tool_that_the_server_does_not_list_is_pointed_out() {
    let mut rig = Rig::start("--limit 2 --tool-limit serach=1 --exempt-tool stop").await;
    rig.up(&[request(1, "tools/list", json!({}))]).await;
    rig.down(&[answer(1, json!({"tools": [{"name": "search"}], "nextCursor": "2"}))]).await;
    rig.up(&[request(2, "tools/list", json!({"cursor": "2"}))]).await;
    rig.down(&[answer(2, json!({"tools": [{"name": "stop"}]}))]).await;

    rig.gate.logged(r#"the server lists no tool "serach"; did you mean "search"?"#).await;
    assert_eq!(rig.gate.log().matches("lists no tool").count(), 1);
}
