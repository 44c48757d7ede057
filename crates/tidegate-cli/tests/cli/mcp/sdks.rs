//! The official SDKs as client and server, and the reference server. They are in tests/mcp-peers.

use serde_json::{Map, Value, json};

use super::peers::{Server, Words, node, python, report_of, typescript};

/// Twelve calls at once at a limit of 4, waiting and shed. Then, at a limit of 1, a call that works
/// on for 800 ms after it is cancelled, with another right behind it. Last, rounds of calls to a
/// tool that has only ever failed, each cancelled while it works on. The server does the counting.
async fn the_limit_holds(client: Words, mut server: Server, modern: bool) {
    let mut servers = Map::new();
    for (scene, flags) in [
        ("wait", "--limit 4"),
        ("shed", "--limit 4 --policy shed"),
        ("cancel", "--limit 1 --cancel-grace 10ms"),
        ("withdraw", "--limit 4 --cancel-grace 10ms"),
    ] {
        servers.insert(
            scene.into(),
            server.gated(&format!("{flags} --exempt-tool release --exempt-tool report")).await,
        );
    }
    let seen = report_of(&client, servers.into()).await;
    assert_eq!(seen["revision"] == "2026-07-28", modern, "{seen}");
    assert_eq!(seen["wait"], json!({"answers": vec!["done"; 12], "counts": "peak 4, finished 12"}));
    assert_eq!(
        seen["cancel"],
        json!({"answers": ["done", "done"], "counts": "peak 1, finished 7"})
    );
    assert_eq!(seen["withdraw"]["counts"], "peak 4, finished 0");

    assert_eq!(seen["shed"]["counts"], "peak 4, finished 4");
    let answers = seen["shed"]["answers"].as_array().unwrap().iter().filter_map(Value::as_str);
    let (results, rejections): (Vec<_>, Vec<_>) = answers.partition(|answer| *answer == "done");
    assert_eq!((results.len(), rejections.len()), (4, 8));
    for text in rejections {
        assert!(
            text.starts_with("full: The tool did not run") && text.contains("retry in"),
            "{text}"
        );
    }
}

macro_rules! pairs {
    ($($name:ident: $client:expr => $server:expr, modern: $modern:expr;)+) => {$(
        mod $name {
            use super::*;

            #[tokio::test]
            #[ignore = "needs the MCP SDKs; run scripts/test"]
            async fn the_limit_holds_over_stdio() {
                the_limit_holds($client, Server::stdio($server), $modern).await;
            }

            #[tokio::test]
            #[ignore = "needs the MCP SDKs; run scripts/test"]
            async fn the_limit_holds_over_http() {
                the_limit_holds($client, Server::http($server).await, $modern).await;
            }
        }
    )+};
}

pairs! {
    python_2_to_typescript_2: python(2, "client") => typescript(2, "server"), modern: true;
    python_2_to_typescript_1: python(2, "client") => typescript(1, "server"), modern: false;
    typescript_2_to_python_2: typescript(2, "client") => python(2, "server"), modern: true;
    typescript_1_to_python_1: typescript(1, "client") => python(1, "server"), modern: false;
}

#[tokio::test]
#[ignore = "needs the MCP SDKs; run scripts/test"]
async fn the_limit_holds_over_http_and_sse_from_python_to_typescript() {
    the_limit_holds(python(2, "client"), Server::sse(typescript(1, "server")).await, false).await;
}

#[tokio::test]
#[ignore = "needs the MCP SDKs; run scripts/test"]
async fn the_limit_holds_over_http_and_sse_from_typescript_to_python() {
    the_limit_holds(typescript(1, "client"), Server::sse(python(1, "server")).await, false).await;
}

async fn everything_answers_the_same(mut server: Server) {
    let (tour, gated) = (node("tour"), server.gated("--limit 2 --on-abandon cancel").await);
    let (direct, gated) = tokio::join!(report_of(&tour, server.direct()), report_of(&tour, gated));
    assert_eq!([&direct["probeWaited"], &gated["probeWaited"]], [false, true]);

    let seen = &gated["seen"];
    for (feature, answer) in direct["seen"].as_object().unwrap() {
        assert_eq!(seen[feature], *answer, "{feature}");
    }
    let tools = seen["tools"].as_object().unwrap();
    assert_eq!(tools.len(), 19);
    assert!(tools.values().all(|result| result["isError"] != true), "{tools:#?}");
    assert!(tools["trigger-sampling-request"].to_string().contains("a sample"));
    assert_eq!(
        (seen["progress"].as_array().unwrap().len(), &seen["task"]),
        (4, &json!("completed"))
    );
    let failed =
        seen["requests"].as_array().unwrap().iter().filter(|request| request[1].is_string());
    assert_eq!(failed.map(|request| &request[0]).collect::<Vec<_>>(), ["no/such/method"]);
}

#[tokio::test]
#[ignore = "needs the MCP SDKs; run scripts/test"]
async fn the_reference_server_answers_the_same_behind_a_full_gate_over_stdio() {
    everything_answers_the_same(Server::stdio(node("everything"))).await;
}

#[tokio::test]
#[ignore = "needs the MCP SDKs; run scripts/test"]
async fn the_reference_server_answers_the_same_behind_a_full_gate_over_http() {
    everything_answers_the_same(Server::http(node("everything")).await).await;
}
