//! Servers that people use, which close kept connections without warning.

use std::{fmt::Write, net::SocketAddr, path::PathBuf, process::Stdio, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http::Request;
use serde_json::json;
use tokio::{
    process::Command,
    time::{Instant, sleep, sleep_until},
};

use super::peer::{Peer, configured};
use crate::harness::{Tidegate, finish, get, send, soon};

fn tool(path: &str) -> Command {
    let tools = std::env::var_os("TIDEGATE_TEST_TOOLS").expect("scripts/test sets this");
    Command::new(PathBuf::from(tools).join(path))
}

fn script(name: &str) -> String {
    format!("{}/tests/cli/proxy/servers/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn start(command: &mut Command) -> Tidegate {
    Tidegate::spawn(command.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true))
}

#[tokio::test]
#[ignore = "needs llama.cpp; run scripts/test"]
async fn llama_cpp_serves_500_queued_streams_through_two_slots() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path().join("tiny.gguf");
    let made = finish(tool("servers/bin/python").arg(script("tiny_model.py")).arg(&model)).await;
    assert_eq!(made.code, Some(0), "{}", made.stderr);
    let options = "--host 127.0.0.1 --port 0 --parallel 2 --threads 1 --ctx-size 1024";
    let llama = start(tool("llama/bin/llama-server").args(options.split(' ')).arg("-m").arg(model));
    let upstream = llama.address("server is").await;
    soon("the model", async { while get(upstream, "/health").await.status != 200 {} }).await;

    let flags = "--limit 2 --max-wait 5min";
    let (proxy, address) = Tidegate::proxy(&format!("http://{upstream}"), flags).await;
    let call = async |number: usize| {
        // Plain answers come in between, after which the server does keep a connection.
        let is_streamed = number % 6 != 5;
        let messages = json!([{"role": "user", "content": "hi"}]);
        let body = json!({"messages": messages, "max_tokens": 4, "stream": is_streamed});
        let request = Request::post("/v1/chat/completions").body(body.to_string().into());
        let reply = send(address, request.unwrap()).await;
        assert_eq!(reply.status, 200, "call {number}: {}", reply.text());
        reply.text().ends_with("data: [DONE]\n\n")
    };
    let ended: Vec<_> = stream::iter(0..600).map(call).buffer_unordered(60).collect().await;
    assert_eq!(ended.into_iter().filter(|whole_stream| *whole_stream).count(), 500);
    assert_eq!(proxy.gate("default").await["peak"], 2);
}

/// How long after an answer the server closes a connection.
async fn idle_time(server: SocketAddr) -> Duration {
    let mut caller = Peer::get(server, "/").await;
    caller.head().await;
    let answered = Instant::now();
    caller.rest().await;
    answered.elapsed()
}

/// Sends POSTs on many separate pools, each a little nearer to the end of the idle time, or past it.
async fn race_the_idle_time(command: &mut Command) {
    const POOLS: u32 = 60;
    let server = start(command);
    let upstream = server.address("server").await;
    let idle = idle_time(upstream).await;
    assert!(idle > Duration::from_secs(4), "{idle:?}");

    let mut config = String::from("gates.all.limit = 100\n");
    for pool in 0..POOLS {
        // Upstreams whose settings differ share no connections.
        let timeout = 60 + pool;
        writeln!(
            config,
            "[upstreams.u{pool}]\nurl = 'http://{upstream}'\nconnect_timeout = '{timeout}s'\n\
             [[routes]]\npath = '/{pool}'\nupstream = 'u{pool}'\ngate = 'all'"
        )
        .unwrap();
    }
    let (_proxy, address) = configured(&config).await;
    let race = async |pool| {
        let post = async || {
            let request = Request::post(format!("/{pool}")).body(Bytes::from("{}"));
            let reply = send(address, request.unwrap()).await;
            assert_eq!(reply.status, 200, "pool {pool}: {}", reply.text());
            reply.body
        };
        sleep(Duration::from_millis(10) * pool).await;
        post().await;
        // The first race is run with nothing learned, and the second after it.
        for _ in 0..2 {
            let early = Duration::from_millis(12) - Duration::from_micros(100) * pool;
            sleep_until(Instant::now() + idle + Duration::from_millis(4) - early).await;
            post().await;
        }
        post().await == post().await
    };
    let reused = join_all((0..POOLS).map(race)).await;
    assert!(reused.contains(&true), "no connection was used again even at once");
}

#[tokio::test]
#[ignore = "needs uvicorn and Node; run scripts/test"]
async fn no_post_is_lost_as_the_idle_time_of_uvicorn_or_node_ends() {
    let (mut uvicorn, mut node) = (tool("servers/bin/python"), Command::new("node"));
    tokio::join!(
        race_the_idle_time(uvicorn.arg(script("asgi.py"))),
        race_the_idle_time(node.arg(script("http.mjs"))),
    );
}
