//! What is gated over HTTP, and when its permit returns.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{SESSION, Web};
use crate::{
    harness::{Signal, Tidegate, full, soon},
    mcp::{
        docs,
        framing::{DISGUISED, UNUSUAL},
        rig::*,
    },
};

#[tokio::test]
async fn listening_streams_and_control_messages_pass_a_full_gate_and_hold_nothing() {
    let mut web = Web::start("--limit 1 --policy shed").await;
    let _old = (web.send("GET", SESSION, ""), web.next().await.stream());
    let _new = web.up(&modern(request(1, "subscriptions/listen", json!({})))).await.1.stream();
    let (reply, arrival) = web.up(&call(2, "t")).await;
    let events = arrival.stream();
    events.send(&request(2, "sampling/createMessage", json!({}))).await;
    web.up(&done(2)).await.1.accept();

    let refused = web.send("POST", &[("mcp-method", "ping")], modern(call(3, "t"))).await.unwrap();
    assert_eq!((refused.status, refused.header("content-type")), (200, "application/json"));
    assert_eq!(refused.json()["result"]["resultType"], "complete");
    assert_eq!(facts(&refused.json())["reason"], "full");
    assert_eq!(web.post(&call(2, "t")).await.unwrap().json()["error"]["code"], -32600);

    events.send(&done(2)).await;
    web.until("in_flight", 0).await;
    drop(events);
    assert!(reply.await.unwrap().text().ends_with(&format!("data: {}\r\n\r\n", done(2))));
}

#[tokio::test]
async fn nothing_that_a_server_might_run_as_a_call_passes_a_full_gate() {
    let mut web = Web::start("--limit 1 --policy shed --exempt-tool free").await;
    let _running = web.up(&call(1, "t")).await;
    for text in DISGUISED {
        assert_eq!(web.send("POST", &[], text).await.unwrap().status, 400, "{text}");
    }
    for (text, method) in UNUSUAL.iter().zip(["POST", "PUT", "GET"]) {
        let reply = web.send(method, &[("content-type", "text/plain")], text).await.unwrap();
        assert_eq!(facts(&reply.json())["reason"], "full", "{text}");
    }
    for header in [("content-type", "application/json; Charset=UTF-7"), ("content-encoding", "br")]
    {
        let disguised = request(2, "tools+AC8-call", json!({"name": "t"}));
        assert_eq!(web.send("POST", &[header], disguised).await.unwrap().status, 415);
    }
    web.quiet().await;

    let asks = [("connection", "upgrade"), ("upgrade", "websocket"), ("accept-encoding", "gzip")];
    let _reply = web.send("GET", &asks, "");
    let headers = web.next().await.headers;
    assert!(!headers.contains_key("upgrade") && headers["accept-encoding"] == "gzip");
}

#[tokio::test]
async fn a_queued_calls_headers_arrive_as_they_were_sent() {
    let mut web = Web::start("--limit 1").await;
    let (_reply, running) = web.up(&call(1, "t")).await;
    let signed = [
        ("accept", "application/json, text/event-stream"),
        ("accept-encoding", "gzip, br"),
        ("authorization", "Bearer token"),
        ("content-type", "application/json; charset=UTF-8"),
        ("mcp-name", "t"),
        ("x-stainless-read-timeout", "600"),
    ];
    let _reply = web.send("POST", &signed, call(2, "t"));
    web.until("queued", 1).await;
    running.json(&done(1));

    let headers = web.next().await.headers;
    let of_this_hop = |name: &str| {
        ["host", "via", "content-length"].contains(&name) || name.starts_with("x-forwarded-")
    };
    let arrived = headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
    let mut arrived: Vec<_> = arrived.filter(|(name, _)| !of_this_hop(name)).collect();
    arrived.sort_unstable();
    assert_eq!(arrived, signed);
}

#[tokio::test]
async fn bodies_that_are_not_mcp_pass_and_one_over_64_mib_is_refused_unread() {
    let mut web = Web::start("--limit 1").await;
    for body in ["grant_type=authorization_code&code=1", r#"{"client_name":"c"}"#] {
        let _reply = web.send("POST", &[], body);
        assert_eq!(web.next().await.body, body);
    }
    let mut stream = tokio::net::TcpStream::connect(web.address).await.unwrap();
    let head =
        format!("POST / HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", (64 << 20) + 1);
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    soon("a refusal", stream.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn a_batchs_calls_run_one_by_one_and_their_answers_come_in_one_stream() {
    let mut web = Web::start("--limit 4").await;
    let hello = notice("notifications/initialized", json!({}));
    let reply = web.post(&json!([call(1, "t"), call(2, "t"), call(3, "t"), hello]));
    web.expect(&hello).await.accept();
    web.expect(&call(1, "t")).await.json(&done(1));
    web.expect(&call(2, "t")).await.stream().send(&done(2)).await;
    web.expect(&call(3, "t")).await.reply(500, &[], full("oops"));

    let reply = reply.await.unwrap();
    let data = reply.text().lines().filter_map(|line| line.strip_prefix("data: "));
    let answers: Vec<Value> = data.map(|data| serde_json::from_str(data).unwrap()).collect();
    assert_eq!(answers[..2], [done(1), done(2)]);
    assert_eq!((&answers[2]["id"], &answers[2]["error"]["code"]), (&json!(3), &json!(-32603)));
    let gate = web.gate.gate("default").await;
    assert_eq!([&gate["admitted"], &gate["in_flight"]], [3, 0]);
}

#[tokio::test]
async fn a_refusal_by_the_server_frees_the_slot_and_a_429_pauses_its_caller() {
    let mut web = Web::start("--limit 1 --policy shed").await;
    for status in [401, 307, 429, 429, 429] {
        let (reply, arrival) = web.up(&call(1, "t")).await;
        arrival.reply(status, &[("retry-after", "60")], full(""));
        assert_eq!(reply.await.unwrap().status, status);
    }
    assert_eq!(facts(&web.post(&call(1, "t")).await.unwrap().json())["reason"], "paused");
}

#[tokio::test]
async fn a_deadline_bounds_the_wait_and_the_call_but_not_the_permit() {
    let mut web = Web::start("--limit 1").await;
    let hurried = [("tidegate-timeout", "500ms")];
    let reply = web.send("POST", &hurried, call(1, "t"));
    let running = web.next().await;
    assert_eq!(reply.await.unwrap().status, 504);
    let refused = web.send("POST", &hurried, call(2, "t")).await.unwrap();
    assert_eq!(facts(&refused.json())["reason"], "deadline");
    running.json(&done(1));
    web.until("in_flight", 0).await;
}

#[tokio::test]
async fn a_route_in_a_file_has_tool_limits_and_sees_a_task_end_after_a_reload() {
    let (url, arrivals) = Web::server().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let example = docs::blocks("toml").find(|block| block.contains("[[routes]]")).unwrap();
    let example = example.replace("http://127.0.0.1:3001", &url);
    std::fs::write(&file, example.replace(":8080", ":0").replace(":9090", ":0")).unwrap();
    let gate = Tidegate::start(&["proxy", "--config", file.path().to_str().unwrap()]);
    let mut web = Web { address: gate.address("proxy").await, gate, arrivals };

    let task = |status| json!({"resultType": "task", "taskId": "t", "status": status});
    web.ask(&[], &modern(call(1, "build")), &answer(1, task("working"))).await;
    let _waiting = web.post(&call(2, "build"));
    web.gate.until("tools/build", |gate| gate["queued"] == 1).await;
    web.ask(&[], &call(3, "status"), &done(3)).await;
    assert_eq!(web.gate.gate("tools").await["admitted"], 1);

    web.gate.signal(Signal::HUP);
    web.gate.logged("reload done").await;
    let question = modern(request(1, "tasks/get", json!({"taskId": "t"})));
    web.ask(&[], &question, &answer(1, json!({"taskId": "t", "status": "completed"}))).await;
    web.expect(&call(2, "build")).await;
}
