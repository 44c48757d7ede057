//! Bytes: large messages, noise, batches, and messages that parsers read differently.

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use super::rig::*;
use crate::harness::soon;

/// Writes `lines` in pieces that end inside characters, while it reads `expected`.
async fn exchange(side: &mut Side, lines: &[String], expected: &[String]) {
    let Side { input, output } = side;
    let writing = async {
        for piece in lines.concat().as_bytes().chunks(50_001) {
            output.as_mut().unwrap().write_all(piece).await.unwrap();
        }
    };
    let reading = async {
        for wanted in expected {
            let mut line = String::new();
            input.read_line(&mut line).await.unwrap();
            assert!(line == *wanted, "got {} bytes for {}", line.len(), wanted.len());
        }
    };
    soon("the exchange", async { tokio::join!(writing, reading) }).await;
}

#[tokio::test]
async fn large_messages_cross_both_ways_at_once_byte_for_byte() {
    let mut rig = Rig::start("--limit 3").await;
    let lines = |method: &str| {
        [65 << 10, 1 << 20, 20 << 20].map(|size: usize| {
            let params = format!(r#"{{"name":"t","text":"{}"}}"#, "🌊".repeat(size / 4));
            format!(" {{\"method\": \"{method}\",\"params\":{params},\t\"jsonrpc\":\"2.0\",\"id\":{size}}}\r\n")
        })
    };
    let (up, down) = (lines("tools/call"), lines("sampling/createMessage"));
    tokio::join!(exchange(&mut rig.client, &up, &down), exchange(&mut rig.server, &down, &up));
    assert_eq!(rig.gate.gate("default").await["in_flight"], 3);
}

#[tokio::test]
async fn rejections_wait_for_a_large_message_that_is_half_written() {
    let mut rig = Rig::start("--limit 1 --policy shed").await;
    rig.up(&[call(1, "t")]).await;
    let large = notice("notifications/message", json!({"data": "x".repeat(20 << 20)}));
    rig.server.send(std::slice::from_ref(&large)).await;
    soon("its start", rig.client.input.fill_buf()).await.unwrap();
    rig.client.send(&[call(2, "t"), call(3, "t")]).await;
    rig.gate.until("default", |gate| gate["rejected"] == 2).await;
    assert!(rig.client.next().await == large);
    for id in [2, 3] {
        let rejection = rig.client.next().await;
        assert_eq!((&rejection["id"], &facts(&rejection)["reason"]), (&json!(id), &json!("full")));
    }
}

#[tokio::test]
async fn a_message_over_64_mib_gets_an_error_in_bounded_memory() {
    async fn flood(side: &mut Side, head: &str, mebibytes: usize, id: u32) {
        let mebibyte = "x".repeat(1 << 20);
        side.write(head).await;
        for _ in 0..mebibytes {
            side.write(&mebibyte).await;
        }
        side.write(format!("\"}},\"jsonrpc\":\"2.0\",\"id\":{id}}}\n")).await;
    }
    let mut rig = Rig::start("--limit 1").await;
    flood(&mut rig.client, r#"{"method":"tools/call","params":{"name":"t","text":""#, 130, 1).await;
    rig.up(&[call(2, "t")]).await;
    flood(&mut rig.server, r#"{"result":{"text":""#, 64, 2).await;
    for id in [1, 2] {
        let error = rig.client.next().await;
        assert_eq!(error["id"], id);
        assert!(error["error"]["message"].as_str().unwrap().contains("larger than 64 MiB"));
    }
    rig.up(&[call(3, "t")]).await;

    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{}/status", rig.gate.pid())).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        assert!(peak.parse::<u64>().unwrap() < 110 << 10, "{peak} KiB");
    }
}

#[tokio::test]
async fn a_servers_noise_goes_to_standard_error() {
    let script = "echo Server ready; head -c 1048576 /dev/zero | tr '\\0' e >&2; echo >&2; BRIDGE";
    let mut rig = Rig::with_script("--limit 1", script).await;
    rig.up(&[call(1, "t")]).await;
    rig.client.send(&[call(2, "t")]).await;
    rig.server.write(b"\n[INFO] \xff\n{\"level\":30,\"id\":1,\"error\":\"a log line\"}\n").await;
    rig.gate.logged("a log line").await;
    rig.quiet().await;
    rig.down(&[done(1)]).await;
    let log = rig.gate.log();
    assert!(log.contains("Server ready") && log.matches('e').count() > 1 << 20);
}

#[tokio::test]
async fn a_spoilt_answer_frees_its_slot_and_reaches_the_client_as_it_would_without_the_gate() {
    let mut rig = Rig::start("--limit 1").await;
    rig.up(&[call(1, "t")]).await;
    for (id, (before, after)) in (1..).zip([("\x1b]0;working\x07", ""), ("Loading {", "\x1b[0m")]) {
        rig.client.send(&[call(id + 1, "t")]).await;
        rig.quiet().await;
        let line = format!("{before}{}{after}\n", done(id));
        rig.server.write(&line).await;
        assert_eq!(rig.client.line().await, line);
        rig.server.expect(&[call(id + 1, "t")]).await;
    }
    rig.server.write("{\"jsonrpc\":\"2.0\",\"id\":3,\"result\":{\"cont50% done\n").await;
    rig.up(&[call(4, "t")]).await;
    rig.quiet().await;
}

#[tokio::test]
async fn an_answer_that_is_spoilt_past_finding_keeps_its_slot_only_until_the_call_timeout() {
    let mut rig = Rig::start("--limit 1 --call-timeout 50ms").await;
    rig.up(&[call(1, "t")]).await;
    rig.server
        .write("{\"result\":{\"cont50% done\nent\":[]},\"jsonrpc\":\"2.0\",\"id\":1}\n")
        .await;
    rig.up(&[call(2, "t")]).await;
}

#[tokio::test]
async fn an_error_for_a_message_with_no_id_has_no_id() {
    let mut rig = Rig::start("--limit 1").await;
    rig.client.write("not JSON\n").await;
    let error = rig.client.next().await;
    assert_eq!((&error["error"]["code"], error.get("id")), (&json!(-32700), None));
}

#[tokio::test]
async fn a_batch_is_split_if_it_holds_calls_and_is_untouched_if_not() {
    let mut rig = Rig::start("--limit 1").await;
    let ping = |id| request(id, "ping", json!({}));
    rig.up(&[json!([ping(1), ping(2)])]).await;
    rig.client.send(&[json!([call(3, "t"), call(4, "t"), call(5, "t"), ping(6), cancel(4)])]).await;
    rig.server.expect(&[call(3, "t"), ping(6)]).await;
    rig.quiet().await;
    rig.down(&[json!([done(6), done(3)])]).await;
    rig.server.expect(&[call(5, "t")]).await;
}

/// Texts that some server would run as a call, and that are refused as malformed.
pub const DISGUISED: &[&str] = &[
    r#"{"jsonrpc":"2.0","id":2,"method":"ping","method":"tools/call","params":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","m\u0065thod":"ping","params":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"method":"ping","METHOD":"tools/call","params":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"method\u0000":"tools/call","params":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"method":"tools/call\u0000","params":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"method":["tools/call"],"params":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"__proto__":{"method":"tools/call"},"params":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"t","name":"free"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"free","Name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"free"},"paramſ":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","params":["t"]}"#,
    r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"t"}}"#,
    r#"{"jsonrpc":"2.0","id":2.5,"method":"tools/call","params":{"name":"t"}}"#,
    r#"{"id":2,"method":"tools/call","params":{"name":"t"}}"#,
    r#"{"x":NaN,"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"t"}}"#,
    r#"{"x":['"'],"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"t"},"y":['"']}"#,
    r#"{} {"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"t"}}"#,
    r#"[[{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"t"}}]]"#,
    "\u{feff}{\"jsonrpc\":\"2.0\",\"id\":2,\"method\":\"tools/call\",\"params\":{\"name\":\"t\"}}",
];

/// Texts that are calls however they look, and are gated.
pub const UNUSUAL: &[&str] = &[
    r#"{"jsonrpc":"2.0","id":2,"\u006dethod":"tools\/c\u0061ll","params":{"name":"t"}}"#,
    r#"{"params":{"arguments":{"name":"free","method":"ping"},"name":"t"},"method":"tools/call","id":2,"jsonrpc":"2.0"}"#,
    r#"{"jsonrpc":"2.0","id":2,"result":{},"method":"Tools/Call","params":{"name":"t"}}"#,
];

#[tokio::test]
async fn nothing_that_a_server_might_run_as_a_call_passes_a_full_gate() {
    let mut rig = Rig::start("--limit 1 --policy shed --exempt-tool free").await;
    rig.up(&[call(1, "t")]).await;
    let between_returns = format!("{{\"x\":\r{}\r}}", call(2, "t"));
    let over_two_lines = [r#"{"jsonrpc":"2.0","id":2,"method":"#, r#""tools/call","params":{}}"#];
    for text in DISGUISED.iter().chain(&over_two_lines).chain([&between_returns.as_str()]) {
        rig.client.write(format!("{text}\n")).await;
        // What looks like an answer to the server is reported to the server too.
        rig.client.send(&[notice("fence", json!({}))]).await;
        let mut heard = rig.server.next().await;
        if heard["error"]["code"] == -32603 {
            heard = rig.server.next().await;
        }
        assert_eq!(heard["method"], "fence", "{text}");
        let error = rig.client.next().await;
        assert!(
            matches!(error["error"]["code"].as_i64(), Some(-32700 | -32600)),
            "{text}: {error}"
        );
    }
    for text in UNUSUAL {
        rig.client.write(format!("{text}\n")).await;
        assert_eq!(facts(&rig.client.next().await)["reason"], "full", "{text}");
    }
    rig.quiet().await;
}
