//! Clients that people use.

use std::{net::SocketAddr, path::PathBuf};

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::process::Command;

use super::peer::{Peer, echo, holds, pattern, piped};
use crate::harness::{Dependency, Tidegate, finish, get};

fn python(script: &str) -> Command {
    interpret("proxy/bin/python", script)
}

fn interpret(interpreter: &str, script: &str) -> Command {
    let tools = std::env::var_os("TIDEGATE_TEST_TOOLS").expect("scripts/test sets this");
    let mut command = Command::new(PathBuf::from(tools).join(interpreter));
    command.arg(format!("{}/tests/cli/proxy/clients/{script}", env!("CARGO_MANIFEST_DIR")));
    command.env("NO_PROXY", "*").kill_on_drop(true);
    command
}

async fn curl(address: SocketAddr, args: &[&str]) -> String {
    let mut command = Command::new("curl");
    command.args(["-q", "--silent", "--show-error", "--noproxy", "*"]).args(args);
    let ran = finish(command.arg(format!("http://{address}/"))).await;
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    ran.stdout
}

#[tokio::test]
#[ignore = "needs curl; run scripts/test"]
async fn curl_uploads_and_reads_rejections_in_each_version() {
    let dependency = echo().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --policy shed").await;
    let folder = tempfile::tempdir().unwrap();
    let (sent, received) = (folder.path().join("sent"), folder.path().join("received"));
    std::fs::write(&sent, pattern(10 << 20)).unwrap();
    let (data, output) = (format!("@{}", sent.display()), received.to_str().unwrap());
    let post = async |variant: &[&str]| {
        let args = ["--data-binary", &data, "--output", output, "--write-out", "%{http_code}"];
        curl(address, &[variant, &args].concat()).await
    };
    // The first sends `Expect`, and the third offers h2c.
    let variants =
        [&["--http1.1"][..], &["-H", "Expect:"], &["--http2"], &["--http2-prior-knowledge"]];
    for variant in variants {
        assert_eq!(post(variant).await, "200", "{variant:?}");
        assert!(std::fs::read(&received).unwrap() == pattern(10 << 20), "{variant:?}");
        holds(&proxy, 0, 0).await;
    }
    let _first = Peer::get(address, "/hold").await;
    holds(&proxy, 1, 0).await;
    for variant in variants {
        assert_eq!(post(variant).await, "503", "{variant:?}");
        let problem: Value = serde_json::from_slice(&std::fs::read(&received).unwrap()).unwrap();
        assert_eq!(problem["reason"], "full");
    }
}

#[tokio::test]
#[ignore = "needs the openai package; run scripts/test"]
async fn the_openai_package_retries_when_we_say_and_streams() {
    // It sends each word only when the test has seen the client print the one before.
    let dependency = Dependency::with(|request, call| async move {
        let (frames, body) = piped();
        let is_chat = request.uri().path() == "/v1/chat/completions";
        request.into_body().collect().await.unwrap();
        tokio::spawn(async move {
            for word in ["low", "tide"].into_iter().filter(|_| is_chat) {
                let chunk = json!({"choices": [{"index": 0, "delta": {"content": word}}]});
                frames.send(Frame::data(Bytes::from(format!("data: {chunk}\n\n")))).await.unwrap();
                call.hold().await;
            }
        });
        Response::builder().header("content-type", "text/event-stream").body(body).unwrap()
    })
    .await;
    let flags = "--limit 1 --rate 1/s --policy shed";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let mut command = python("chat.py");
    command.arg(format!("http://{address}/v1")).stderr(std::process::Stdio::piped());
    let mut client = Tidegate::spawn(&mut command);

    client.logged("word low").await;
    assert_eq!(proxy.gate("default").await["in_flight"], 1);
    dependency.release(1);
    client.logged("word tide").await;
    dependency.release(1);
    let line = client.logged("attempts ").await;
    assert_eq!(client.exit().await, Some(0));

    let attempts: Vec<Value> = serde_json::from_str(&line["attempts ".len()..]).unwrap();
    let [.., refused, admitted] = &attempts[..] else { panic!("{line}") };
    assert_eq!((&refused["status"], &admitted["status"]), (&json!(429), &json!(200)), "{line}");
    let slept = admitted["slept_ms"].as_f64().unwrap();
    assert!((slept - refused["hint_ms"].as_f64().unwrap()).abs() < 0.5, "{line}");
    assert_eq!(dependency.seen().headers.last().unwrap()["x-stainless-retry-count"], "1");
}

#[tokio::test]
#[ignore = "needs the openai and ollama packages; run scripts/test"]
async fn the_model_apis_clients_show_the_reason_for_a_rejection() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --max-wait 1200ms").await;
    let _first = Peer::get(address, "/hold").await;
    holds(&proxy, 1, 0).await;
    let (mut node, mut python) =
        (interpret("node-22/bin/node", "refused.mjs"), python("refused.py"));
    let url = format!("http://{address}");
    let (node, python) = tokio::join!(finish(node.arg(&url)), finish(python.arg(&url)));

    let shown: Vec<_> = node.stdout.lines().filter_map(|it| it.strip_prefix("shown ")).collect();
    let [openai, ollama, hurried] = shown[..] else { panic!("{node:?}") };
    assert!(openai.starts_with("503 timeout: gate \"default\" refused"), "{openai}");
    assert!(ollama.contains("\"error\":\"timeout: gate"), "{ollama}");
    assert!(hurried.starts_with("503 deadline: "), "{hurried}");
    assert!(python.stdout.starts_with("timeout Error code: 503 - "), "{python:?}");
    assert!(python.stdout.contains("gate \"default\" refused"), "{python:?}");
}

#[tokio::test]
#[ignore = "needs the openai, anthropic and google-genai packages; run scripts/test"]
async fn each_vendors_client_has_its_tokens_counted_and_raises_its_own_error() {
    let provider = Tidegate::spawn(
        python("provider.py").args(["600000", "60"]).stderr(std::process::Stdio::piped()),
    );
    let url = format!("http://{}", provider.address("provider").await);
    let (proxy, address) = Tidegate::proxy(&url, "--limit 1 --rate 1/h --burst 6").await;
    let ran = finish(python("vendors.py").arg(format!("http://{address}"))).await;
    let shown: Vec<_> = ran.stdout.lines().collect();
    assert_eq!(shown.len(), 12, "{ran:?}");
    assert!(shown[..6].iter().all(|line| line.ends_with(" 30 words")), "{ran:?}");
    let errors = ["RateLimitError", "RateLimitError", "ClientError 429 RESOURCE_EXHAUSTED"];
    for (lines, error) in shown[6..].chunks(2).zip(errors) {
        assert!(
            lines.iter().all(|it| it.contains(error) && it.contains("rate_limited: gate")),
            "{ran:?}"
        );
    }

    let gate = holds(&proxy, 0, 0).await;
    for vendor in ["openai", "anthropic", "gemini"] {
        assert_eq!(gate["tokens"][vendor], json!({"input": 200, "output": 60}), "{vendor}");
    }
    let [anthropic, gemini, openai] = [0, 1, 2].map(|index| &gate["models"][index]["quotas"]);
    assert_eq!(
        [&anthropic["output_tokens"]["limit"], &openai["tokens"]["limit"]],
        [150_000, 600_000]
    );
    assert_eq!(gemini, &json!({}));
}

#[tokio::test]
#[ignore = "needs the websockets package; run scripts/test"]
async fn the_websockets_package_talks_to_itself_through_a_limit_of_one() {
    let server =
        Tidegate::spawn(python("echo.py").arg("serve").stderr(std::process::Stdio::piped()));
    let url = format!("http://{}", server.address("echo").await);
    let (proxy, address) = Tidegate::proxy(&url, "--limit 1").await;
    let ran = finish(python("echo.py").arg(format!("ws://{address}/"))).await;
    assert_eq!(
        ran.stdout, "3 sockets echoed, and closed with [1000, 1000, 1000]\n",
        "{}",
        ran.stderr
    );
    assert_eq!(holds(&proxy, 0, 0).await["admitted"], 3);
    assert_eq!(get(address, "/").await.status, 426, "the server's own refusal passes through");
}

#[tokio::test]
#[ignore = "needs the grpcio package; run scripts/test"]
async fn the_grpcio_package_talks_to_itself_through_a_limit_of_one() {
    let server =
        Tidegate::spawn(python("rpc.py").arg("serve").stderr(std::process::Stdio::piped()));
    let url = format!("http://{}", server.address("echo").await);
    let (proxy, address) = Tidegate::proxy(&url, "--limit 1").await;
    let ran = finish(python("rpc.py").arg(address.to_string())).await;
    assert_eq!(
        ran.stdout, "1000000\n[b'low', b'high']\nb'tide'\nNOT_FOUND no such tide\n",
        "{}",
        ran.stderr
    );
    let gate = holds(&proxy, 0, 0).await;
    assert_eq!([&gate["admitted"], &gate["released_unseen"]], [4, 0]);
}
