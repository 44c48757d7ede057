//! The flags and the `[store]` table, and what the log and `/status` say.

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{
    fleet::Replica,
    server::{Server, prime},
};
use crate::harness::{Dependency, Signal, Tidegate, command, get, run, send, soon};

#[tokio::test]
async fn replicas_without_a_store_take_a_fixed_part() {
    let dependency = Dependency::start().await;
    let flags = "--limit 8 --rate 3000/s --burst 30 --replicas 3";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let _calls = [(); 3].map(|()| tokio::spawn(get(address, "/hold")));
    dependency.until(|seen| seen.running == 2).await;
    let gate = proxy.until("default", |gate| gate["queued"] == 1).await;
    assert_eq!(
        [&gate["limit"], &gate["rate"], &gate["scope"]],
        [&json!(2), &json!("1000/s"), &json!("process")]
    );
}

#[tokio::test]
async fn flags_that_cannot_work_are_refused_without_showing_the_password() {
    for (flags, problem) in [
        ("--redis redis://:hunter2@127.0.0.1", "--name"),
        ("--lease 1s", "--redis"),
        ("--name a --redis redis://:hunter2@127.0.0.1:port", "host or port"),
        ("--name a --redis redis://:hunter2@127.0.0.1 --lease 1ms", "from 100ms to 1h"),
        ("--name a --redis redis://:hunter2@127.0.0.1 --replicas 2", "counts the replicas itself"),
        ("--replicas 3", "a limit of 2 cannot be split among 3 replicas"),
        ("--replicas 0", "more than zero"),
    ] {
        let line = format!("proxy --upstream http://127.0.0.1:1 --listen 0 --limit 2 {flags}");
        let ran = run(&line.split(' ').collect::<Vec<_>>()).await;
        assert_ne!(ran.code, Some(0));
        assert!(ran.stderr.contains(problem) && !ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn check_reads_the_documented_table_and_finds_its_mistakes() {
    let docs = include_str!("../../../../../docs/replicas.md");
    let example = docs.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, code) in
        [(example.to_owned(), 0), (example.replace("redis://", "http://:hunter2@"), 1)]
    {
        std::fs::write(&file, text).unwrap();
        let ran = run(&["check", file.path().to_str().unwrap()]).await;
        assert_eq!(ran.code, Some(code), "{}", ran.stderr);
        assert!(!format!("{ran:?}").contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_file_shares_its_gates_and_a_reload_changes_the_limit_for_all() {
    let (server, dependency) =
        (Server::with("requirepass hunter2").await, Dependency::start().await);
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |limit: usize| {
        let (store, upstream) = (server.url(), dependency.url());
        let text = format!(
            "listen = '0'\nadmin = '0'\n[store]\nredis = '{store}'\nlease = '1s'\n\
             [gates.test]\nlimit = {limit}\n[[routes]]\nupstream = '{upstream}'\ngate = 'test'"
        );
        std::fs::write(&file, text).unwrap();
    };
    write(4);
    let mut by_file = command(&["proxy", "--config", file.path().to_str().unwrap()]);
    let by_file = Tidegate::spawn(by_file.env("TIDEGATE_REDIS_PASSWORD", "hunter2\n"));
    by_file.logged("this is its first use").await;
    let store = server.url().replace("//", "//:hunter2@");
    let by_flags = Replica::start(&dependency, &store, "--limit 4 --lease 1s").await;
    assert_eq!(get(by_flags.address, "/").await.status, 200);

    write(2);
    by_file.signal(Signal::HUP);
    by_flags.process.logged("replicas disagree on the limit (2 to 4)").await;
    let gate = by_flags.process.gate("test").await;
    assert_eq!((&gate["scope"], &gate["limit"]), (&json!("deployment"), &json!(2)));
    assert_eq!(
        (&gate["store"]["replicas"], &gate["store"]["highest_limit"]),
        (&json!(2), &json!(4))
    );

    write(4);
    by_file.signal(Signal::HUP);
    by_flags.process.until("test", |gate| gate["limit"] == 4).await;

    let wrong =
        Replica::start(&dependency, &store.replace("hunter2", "hunter23"), "--limit 4").await;
    wrong.process.logged("the store is unreachable").await;
    for (replica, up) in [(&by_flags, 1), (&wrong, 0)] {
        let page = get(replica.process.address("admin").await, "/metrics").await;
        let metrics = page.text();
        assert!(
            metrics.contains(&format!("tidegate_store_up{{gate=\"test\"}} {up}\n")),
            "{metrics}"
        );
    }
    for process in [&by_file, &by_flags.process, &wrong.process] {
        assert!(!format!("{}{}", process.log(), process.status().await).contains("hunter2"));
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn mcp_gates_share_a_limit() {
    let server = Server::start().await;
    prime(&server.url(), "test").await;
    let line = format!("mcp --limit 1 --policy shed --name test --redis {} -- cat", server.url());
    // `cat` sends back the call if it gets there, and never answers it.
    let call = async |gate: &mut Tidegate| {
        gate.logged("the store is granting").await;
        let call =
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "t"}});
        let input = gate.child.stdin.as_mut().unwrap();
        input.write_all(format!("{call}\n").as_bytes()).await.unwrap();
        let mut output = BufReader::new(gate.child.stdout.as_mut().unwrap()).lines();
        let line = soon("a message", output.next_line()).await.unwrap().unwrap();
        serde_json::from_str::<Value>(&line).unwrap()
    };
    let [mut a, mut b] = [(); 2].map(|()| Tidegate::start(&line.split(' ').collect::<Vec<_>>()));
    assert_eq!(call(&mut a).await["method"], "tools/call");
    let refusal = call(&mut b).await;
    let facts = &refusal["result"]["_meta"]["tidegate/rejection"];
    assert_eq!((&facts["reason"], &facts["scope"]), (&json!("full"), &json!("deployment")));

    a.signal(Signal::TERM);
    a.exit().await;
    assert_eq!(server.run::<String>("GET tidegate:v1:{test}").matches("\"id\"").count(), 1);
    assert_eq!(call(&mut b).await["method"], "tools/call");
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_tenants_limit_and_rate_hold_over_three_proxies() {
    let (server, dependency) = (Server::start().await, Dependency::start().await);
    prime(&server.url(), "test").await;
    let flags = "--limit 8 --policy shed --key-limit 2 --key-rate 1/h --key-burst 3";
    let url = server.url();
    let proxies = join_all([(); 3].map(|()| Replica::start(&dependency, &url, flags))).await;
    for proxy in &proxies {
        proxy.process.logged("the store is granting").await;
    }
    let call = |proxy: usize, tenant: &str, path: &str| {
        let request = http::Request::get(path).header("authorization", format!("Bearer {tenant}"));
        tokio::spawn(send(proxies[proxy].address, request.body(bytes::Bytes::new()).unwrap()))
    };
    let running = [call(0, "a", "/hold"), call(1, "a", "/hold")];
    dependency.until(|seen| seen.running == 2).await;
    assert_eq!(call(2, "a", "/").await.unwrap().header("tidegate-reason"), "key_limit");
    assert_eq!(call(2, "b", "/").await.unwrap().status, 200);

    dependency.release_all();
    join_all(running).await;
    assert_eq!(call(2, "a", "/").await.unwrap().status, 200);
    for proxy in 0..3 {
        let refused = call(proxy, "a", "/").await.unwrap();
        assert_eq!((refused.status, refused.header("tidegate-reason")), (429, "rate_limited"));
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_members_of_a_pool_hold_their_limits_over_replicas() {
    let server = Server::start().await;
    let (first, second) = (Dependency::start().await, Dependency::start().await);
    let flags = format!("--upstream {} --upstream-limit 3 --lease 1s", second.url());
    let mut replicas = Vec::new();
    for _ in 0..2 {
        let replica = Replica::start(&first, &server.url(), &flags).await;
        replicas.push((replica.backlog("/sleep?30"), replica));
    }
    for (_, replica) in &replicas {
        replica.process.until("test", |gate| gate["admitted"].as_u64() > Some(60)).await;
    }
    for member in [&first, &second] {
        member.until(|seen| seen.peak >= 3).await;
        assert_eq!(member.seen().peak, 3);
    }
}
