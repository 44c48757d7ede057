//! Reloads that rename a gate under calls and sessions.

use std::net::SocketAddr;

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{SESSION, Web};
use crate::{
    harness::{ConfigFile, soon},
    mcp::rig::*,
};

fn config(gate: &str, url: &str) -> String {
    format!(
        "[gates.{gate}]\nlimit = 1\n[[routes]]\nupstream = '{url}'\ngate = '{gate}'\nprotocol = 'mcp'"
    )
}

async fn start() -> (Web, ConfigFile, String) {
    let (url, arrivals) = Web::server().await;
    let file = ConfigFile::new(config("a", &url));
    let (gate, address) = file.proxy(&[]).await;
    (Web { gate, address, arrivals }, file, url)
}

/// Sends the head of a POST, and waits until the gate has begun to read its body.
async fn begin_upload(address: SocketAddr, length: usize) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\nexpect: 100-continue\r\n\
         content-length: {length}\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut go_on = *b"HTTP/1.1 100 Continue\r\n\r\n";
    soon("leave to go on", stream.read_exact(&mut go_on)).await.unwrap();
    stream
}

#[tokio::test]
async fn a_call_whose_gate_is_renamed_while_it_uploads_waits_at_the_new_one() {
    let (mut web, file, url) = start().await;
    let (_reply, running) = web.up(&call(1, "t")).await;
    let body = call(2, "t").to_string();
    let mut upload = begin_upload(web.address, body.len()).await;
    for (gate, url) in [("b", url.replace("127.0.0.1", "localhost")), ("c", url)] {
        assert!(file.reload(&web.gate, &config(gate, &url)).await.ends_with("reload done"));
    }
    upload.write_all(body.as_bytes()).await.unwrap();
    web.gate.until("c", |gate| gate["queued"] == 1).await;
    web.quiet().await;

    running.json(&done(1));
    web.expect(&call(2, "t")).await.json(&done(2));
    let mut response = String::new();
    soon("the answer", upload.read_to_string(&mut response)).await.unwrap();
    assert!(response.contains(&format!("{:#}", done(2))), "{response}");
}

#[tokio::test]
async fn a_batchs_later_calls_and_a_tasks_end_outlive_the_name_of_their_gate() {
    let (mut web, file, url) = start().await;
    let reply = web.post(&json!([call(1, "t"), call(2, "t")]));
    let first = web.expect(&call(1, "t")).await;
    file.reload(&web.gate, &config("b", &url)).await;
    first.json(&answer(1, json!({"task": {"taskId": "t", "status": "working"}})));
    web.gate.until("b", |gate| gate["queued"] == 1).await;

    let question = request(3, "tasks/get", json!({"taskId": "t"}));
    web.ask(SESSION, &question, &answer(3, json!({"taskId": "t", "status": "completed"}))).await;
    web.expect(&call(2, "t")).await.json(&done(2));
    assert!(!reply.await.unwrap().text().contains("isError"));
}
