//! What the proxy logs.

use bytes::Bytes;
use http::Request;
use serde_json::Value;

use crate::harness::{ConfigFile, Dependency, Signal, Tidegate, finish, get, open, run, send};

#[tokio::test]
async fn start_up_says_where_it_listens_and_each_gates_limit_and_scope() {
    let flags = "--name llm --limit 4 --rate 60/min --exempt /v1/models";
    let (proxy, address) = Tidegate::proxy("http://127.0.0.1:1", flags).await;
    let admin = proxy.address("admin").await;
    let log =
        proxy.log().replace(&address.to_string(), "PROXY").replace(&admin.to_string(), "ADMIN");
    let lines: Vec<_> = log.lines().filter_map(|line| Some(line.split_once(" INFO ")?.1)).collect();
    insta::assert_snapshot!(lines.join("\n"));
}

#[tokio::test]
async fn a_port_that_is_taken_is_named() {
    let other = Dependency::start().await.address.to_string();
    let ran =
        run(&["proxy", "--upstream", "http://127.0.0.1:1", "--limit", "1", "--listen", &other])
            .await;
    assert_eq!(ran.code, Some(1));
    assert!(
        ran.stderr.contains(&format!("error: the proxy listener cannot use {other}: ")),
        "{ran:?}"
    );
}

#[tokio::test]
async fn an_overload_is_summed_up_in_json_and_shows_no_credential() {
    let dependency = Dependency::start().await;
    let flags = "--limit 1 --policy shed --log-format json --log-level debug";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let _holder = open(address, "/hold?key=hunter2").await;
    dependency.until(|seen| seen.running == 1).await;
    for _ in 0..200 {
        let call = Request::get("/?key=hunter2").header("authorization", "Bearer hunter2");
        assert_eq!(send(address, call.body(Bytes::new()).unwrap()).await.status, 503);
    }

    let summary: Value = serde_json::from_str(&proxy.logged("calls were refused").await).unwrap();
    assert_eq!([&summary["level"], &summary["gate"]], ["WARN", "default"]);
    assert_eq!(summary["reasons"], format!("full:{}", summary["rejected"]));
    let log = proxy.log();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert!(lines.filter(|line| line["level"] != "DEBUG").count() < 15, "{log}");
    let metrics = get(proxy.address("admin").await, "/metrics").await;
    assert!(![&log, metrics.text()].concat().contains("hunter2"));
}

#[tokio::test]
async fn a_fatal_error_is_json_too() {
    let mut command = crate::harness::command(&["check", "missing.toml"]);
    let ran = finish(command.env("TIDEGATE_LOG_FORMAT", "json")).await;
    let line: Value = serde_json::from_str(&ran.stderr).unwrap();
    assert!(line["message"].as_str().unwrap().starts_with("cannot read missing.toml"));
}

/// A file whose unused gates earn a warning each.
fn noisy(gates: usize) -> String {
    let gates: String = (0..gates).map(|n| format!("gates.g{n}.limit = 1\n")).collect();
    format!("{gates}[[routes]]\nupstream = 'http://127.0.0.1:1'\ngate = false\n")
}

#[tokio::test]
async fn one_kind_of_line_cannot_flood_the_log() {
    let file = ConfigFile::new(noisy(50));
    let (proxy, _) = file.proxy(&[]).await;
    proxy.signal(Signal::TERM);
    assert!(proxy.logged("were left out").await.ends_with("dropped=30"));
    assert_eq!(proxy.log().matches("no route uses").count(), 20);
    assert_eq!(proxy.log().matches("limit 1 per process").count(), 50);
}

#[tokio::test]
async fn a_log_that_nobody_reads_holds_nothing_up() {
    let dependency = Dependency::start().await;
    let port = tokio::net::TcpSocket::new_v4().unwrap();
    port.set_reuseaddr(true).unwrap();
    // Bound and not listening, the port is kept for the proxy, whose log cannot tell it to us.
    port.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = port.local_addr().unwrap();
    let file = ConfigFile::new(noisy(1000).replace("http://127.0.0.1:1", &dependency.url()));
    let args = ["proxy", "--config", "tidegate.toml", "--listen", &address.to_string()];
    let _proxy = file.command(&args).spawn().unwrap();

    crate::harness::soon("the proxy to listen", async {
        while tokio::net::TcpStream::connect(address).await.is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    })
    .await;
    assert_eq!(get(address, "/").await.text(), "ok");
}

#[tokio::test]
async fn a_key_in_the_upstreams_path_is_not_shown() {
    let (proxy, address) = Tidegate::proxy("http://127.0.0.1:1/v3/hunter2", "--limit 1").await;
    let reply = get(address, "/").await;
    assert_eq!(reply.status, 502);
    proxy.logged("upstream=").await;
    let shown = format!("{reply:?}{}{}", proxy.log(), proxy.status().await);
    assert!(!shown.contains("hunter2"), "{shown}");
}
