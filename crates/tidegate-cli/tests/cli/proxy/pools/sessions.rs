//! MCP servers in a pool.

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::pool_of;
use crate::{
    harness::{Dependency, Reply, full, send},
    proxy::peer::holds,
};

/// Gives every session the id `1`, answers with its own name, and holds the tool `slow`.
async fn server(name: &'static str) -> Dependency {
    Dependency::with(move |request, call| async move {
        let session = request.headers().get("mcp-session-id").cloned();
        let body = request.into_body().collect().await.unwrap().to_bytes();
        let message: Value = serde_json::from_slice(&body).unwrap();
        assert!(session.iter().all(|id| id == "1"), "{session:?}");
        if message["params"]["name"] == "slow" {
            call.hold().await;
        }
        let result = json!({"jsonrpc": "2.0", "id": message["id"], "result": {"server": name}});
        let mut response = Response::builder().header("content-type", "application/json");
        if message["method"] == "initialize" {
            response = response.header("mcp-session-id", "1");
        }
        response.body(full(result.to_string())).unwrap()
    })
    .await
}

fn message(session: &str, id: usize, method: &str, tool: &str) -> Request<Bytes> {
    let body = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": {"name": tool}});
    let mut request = Request::post("/mcp").header("content-type", "application/json");
    if !session.is_empty() {
        request = request.header("mcp-session-id", session);
    }
    request.body(body.to_string().into()).unwrap()
}

fn served_by(reply: &Reply) -> Value {
    reply.json()["result"]["server"].clone()
}

#[tokio::test]
async fn a_session_stays_on_its_member_on_any_replica_and_waits_for_that_member() {
    let members = [server("a").await, server("b").await];
    let (urls, flags) =
        (members.each_ref().map(Dependency::url), "--protocol mcp --upstream-limit 2");
    let (_other, other) = pool_of(&urls, flags).await;
    let (proxy, address) = pool_of(&urls, &format!("{flags} --tool-limit slow=3")).await;
    let begun = join_all((0..2).map(|_| send(other, message("", 0, "initialize", "")))).await;
    assert_ne!(served_by(&begun[0]), served_by(&begun[1]));
    for start in &begun {
        for method in ["ping", "tools/call", "ping", "tools/call"] {
            let reply =
                send(address, message(start.header("mcp-session-id"), 1, method, "quick")).await;
            assert_eq!(served_by(&reply), served_by(start));
        }
    }

    let session = begun[0].header("mcp-session-id");
    let calls = (0..3).map(|id| send(address, message(session, id, "tools/call", "slow")));
    let calls = tokio::spawn(join_all(calls.collect::<Vec<_>>()));
    holds(&proxy, 2, 1).await;
    members.iter().for_each(Dependency::release_all);
    assert!(calls.await.unwrap().iter().all(|reply| served_by(reply) == served_by(&begun[0])));

    let gone = send(address, message("0123456789abcdef.1", 1, "ping", "")).await;
    assert_eq!(gone.status, 404);
}

#[tokio::test]
async fn tool_calls_with_no_session_share_one_queue() {
    let members = [server("a").await, server("b").await];
    let flags = "--protocol mcp --upstream-limit 2";
    let (proxy, address) = pool_of(&members.each_ref().map(Dependency::url), flags).await;
    let calls = (0..6).map(|id| send(address, message("", id, "tools/call", "slow")));
    let calls = tokio::spawn(join_all(calls.collect::<Vec<_>>()));
    holds(&proxy, 4, 2).await;
    members[0].until(|seen| seen.running == 2).await;
    members[1].until(|seen| seen.running == 2).await;
    members[1].release_all();
    members[1].until(|seen| seen.paths.len() == 4).await;
    members[0].release_all();
    assert!(calls.await.unwrap().iter().all(|reply| served_by(reply).is_string()));
    assert_eq!(members[0].seen().paths.len(), 2);
}
