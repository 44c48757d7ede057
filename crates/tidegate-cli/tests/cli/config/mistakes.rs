//! What is said of a wrong file or flag. No message may show the word `hunter2`.

use std::fmt::Write;

use crate::harness::{ConfigFile, run};

const GATE: &str = "[gates.llm]\nlimit = 4\n";
const ROUTE: &str = "[[routes]]\nupstream = \"http://127.0.0.1:1\"\ngate = \"llm\"\n";

async fn messages(files: impl IntoIterator<Item = String>) -> String {
    let mut all = String::new();
    for content in files {
        let ran = ConfigFile::new(&content).check(&[("SECRET", "hunter2")]).await;
        assert_eq!((ran.code, &*ran.stdout), (Some(1), ""), "{content}");
        writeln!(all, "{}", ran.stderr).unwrap();
    }
    assert!(!all.contains("hunter2"), "{all}");
    all
}

#[tokio::test]
async fn at_the_top() {
    let lines = [
        "lisen = 8080",
        "listen = \":8080\"",
        "listen = 8080\nadmin = \"127.0.0.1:8080\"",
        "limit = 4",
        "threads = 0",
        "edge_limit = 0",
        "header_timeout = \"0s\"",
        "max_header_bytes = 64",
        "trust_forwarded = \"yes\"",
        "version = 2\nnovelty = true",
        "store = \"redis://:hunter2@127.0.0.1:1\"",
        "[store]\npassword = \"hunter2\"",
        "[gate.other]\nlimit = 1",
        "edge_limit = 9\n[gates.edge]\nlimit = 1",
        "[upstreams.api]\nca = \"ca.pem\"",
        "[upstreams.api]\nurl = \"https://127.0.0.1:1\"\nca = \"missing.pem\"",
    ];
    let files = lines.map(|line| format!("{line}\n{GATE}{ROUTE}"));
    let many = format!("{GATE}{}", ROUTE.repeat(2001));
    let whole = [String::new(), many, format!("{GATE}{}", ROUTE.replace("[[routes]]", "[routes]"))];
    insta::assert_snapshot!(messages(files.into_iter().chain(whole)).await);
}

#[tokio::test]
async fn in_a_gate() {
    let lines = [
        "",
        "limt = 4",
        "limit = 0",
        "limit = -1",
        "limit = 2.5",
        "limit = \"${SECRET}\"",
        "limit = \"${NOT_SET_ANYWHERE}\"",
        "limit = \"${SECRET\"",
        "limit = 4\nmax-wait = \"5s\"",
        "limit = 4\nmax_wait = 30",
        "limit = 4\nmax_wait = \"5s\"\npolicy = \"shed\"",
        "limit = 4\npolicy = \"drop\"",
        "limit = 4\nqueue = \"1,000\"",
        "limit = 4\nrate = 50",
        "limit = 4\nrate = \"1.500/min\"",
        "limit = 4\nburst = 5",
        "limit = 4\ncost_burst = 5",
        "limit = 4\ncolour = \"red\"",
        "limit = 4\nlisten = 8080",
        "limit = 4\ntimeout = \"5s\"",
        "limit = 4\n[gates.gpt-4.1]\nlimit = 1",
        "limit = 4\nwithin = \"modle\"\n[gates.model]\nlimit = 8",
        "limit = 4\nwithin = \"llm\"",
    ];
    let files = lines.map(|line| format!("[gates.llm]\n{line}\n{ROUTE}"));
    insta::assert_snapshot!(messages(files).await);
}

#[tokio::test]
async fn in_a_route() {
    let more = [
        "path = \"v1\"",
        "host = \"example.com:8080\"",
        "methods = \"GET\"",
        "methods = [\"GET, POST\"]",
        "weight = 5",
        "weight = 4\n[store]\nreplicas = 2",
        "path = \"/users/{id}/export\"",
        "path = \"/users/:id\"",
        "methods = [\"any\"]",
        "key = \"X-Tenant\"",
        "idle_timeout = \"4s\"",
        "limit = 2",
        "key_header = \"Authorization: Bearer hunter2\"",
        "set_header = { Authorization = \"Bearer hunter2\" }",
        "set_headers = \"Authorization: Bearer hunter2\"",
        "set_headers = { Authorization = \"Bearer hunter2\", Retries = 3 }",
        "set_headers = { Authorization = \"hunter2\\nX: y\" }",
        "set_headers = { Content-Length = \"0\" }",
        "tool_limits = { search = 1 }",
        "protocol = \"mcp\"\ntool_limits = { search = 0 }",
        ROUTE,
    ];
    let instead = [
        "gate = \"llm\"",
        "upstream = \"http://127.0.0.1:1\"",
        "upstream = \"http://127.0.0.1:1\"\ngate = \"lllm\"",
        "upstream = \"127.0.0.1:1\"\ngate = \"llm\"",
        "upstream = \"http://me:hunter2@127.0.0.1:1\"\ngate = \"llm\"",
        "upstream = \"http://localhost:8080\"\ngate = \"llm\"",
        "upstream = \"modle\"\ngate = \"llm\"\n[upstreams.model]\nurl = \"http://127.0.0.1:1\"",
    ];
    let files = (more.map(|line| format!("{GATE}{ROUTE}{line}\n")).into_iter())
        .chain(instead.map(|lines| format!("{GATE}[[routes]]\n{lines}\n")));
    insta::assert_snapshot!(messages(files).await);
}

#[tokio::test]
async fn a_variable_without_braces_is_warned_of() {
    let file = format!("{GATE}{ROUTE}set_headers = {{ Authorization = \"Bearer $SECRET\" }}");
    let ran = ConfigFile::new(&file).check(&[]).await;
    assert!(ran.stdout.contains("warning: authorization is sent with its $"), "{ran:?}");
}

#[tokio::test]
async fn in_the_syntax() {
    let lines = [
        "max_wait = 20s",
        "rate = 60/min",
        "policy = shed",
        "policy = “shed”",
        "queue\u{a0}= 5",
        "limit = 5",
        "queue: 5",
        "ca = \"C:\\certs\\ca.pem\"",
        "Authorization = Bearer hunter2",
        "hunter2",
        "[gates.other",
    ];
    let deep = format!("queue = {}", "[".repeat(100_000));
    let large = format!("# {}", "x".repeat(1 << 20));
    let files = lines.into_iter().chain([&*deep, &*large]);
    insta::assert_snapshot!(messages(files.map(|line| format!("{GATE}{line}\n{ROUTE}"))).await);
}

#[tokio::test]
async fn in_flags() {
    let after_upstream = [
        "",
        "--limt 4",
        "--limit four",
        "--limit -1",
        "--limit 4 --max-wait 30",
        "--limit 4 --max-wait 5s --policy shed",
        "--limit 4 --rate 60",
        "--limit 4 --threads 0",
        "--limit 4 --exempt /",
        "--limit 4 --upstream-ca ca.pem",
        "--limit 4 --listen 127.0.0.1",
        "--limit 4 --tool-limit search=1",
    ];
    let whole = [
        "proxy",
        "proxy --limit 4 --upstream localhost:1",
        "proxy --limit 4 --upstream http://me:hunter2@127.0.0.1:1",
        "proxy --config tidegate.toml --limit 4",
        "check missing.toml",
        "size --throughput 200 --latency 50ms",
        "size --throughput 0/s --latency 50ms",
        "size --throughput 9m/s --latency 1h",
    ];
    let lines = after_upstream.map(|flags| format!("proxy --upstream http://127.0.0.1:1 {flags}"));
    let mut all = String::new();
    for line in lines.iter().map(String::as_str).chain(whole) {
        let ran = run(&line.split_whitespace().collect::<Vec<_>>()).await;
        assert!(ran.code > Some(0) && !ran.stderr.contains("hunter2"), "{ran:?}");
        let message =
            ran.stderr.split("\nUsage:").next().unwrap().split("\nFor more").next().unwrap();
        writeln!(all, "$ tidegate {}\n{message}", line.trim()).unwrap();
    }
    insta::assert_snapshot!(all);
}
