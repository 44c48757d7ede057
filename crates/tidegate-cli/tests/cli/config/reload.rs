//! SIGHUP. Whatever a reload does to the gates, the dependency never sees more than the limit.

use std::net::SocketAddr;

use tokio::task::JoinHandle;

use crate::harness::{ConfigFile, Dependency, Reply, Tidegate, get, soon};

/// `gates` as an inline table's content, and a route to `$URL` for each path and gate.
fn config(gates: &str, routes: &[(&str, &str)]) -> String {
    let route = |(path, gate): &(&str, &str)| {
        format!("[[routes]]\npath = '{path}'\nupstream = '${{URL}}'\ngate = '{gate}'\n")
    };
    format!("gates = {{ {gates} }}\n{}", routes.iter().map(route).collect::<String>())
}

struct Busy {
    dependency: Dependency,
    file: ConfigFile,
    proxy: Tidegate,
    address: SocketAddr,
    calls: Vec<JoinHandle<Reply>>,
}

impl Busy {
    /// Two calls run at gate `a`, and `waiting` more wait.
    async fn start(config: &str, waiting: usize) -> Self {
        let (dependency, file) = (Dependency::start().await, ConfigFile::new(config));
        let (proxy, address) = file.proxy(&[("URL", &dependency.url())]).await;
        let mut this = Self { dependency, file, proxy, address, calls: Vec::new() };
        this.call(2 + waiting);
        this.proxy.until("a", |gate| gate["queued"] == waiting).await;
        this.dependency.until(|seen| seen.running == 2).await;
        this
    }

    fn call(&mut self, times: usize) {
        self.calls.extend((0..times).map(|_| tokio::spawn(get(self.address, "/hold"))));
    }

    async fn reload(&self, config: &str) {
        let verdict = self.file.reload(&self.proxy, config).await;
        assert!(verdict.ends_with("reload done"), "{verdict}");
    }

    /// Lets the calls go one by one, sees that all succeed, and returns the dependency's peak.
    async fn finish(mut self) -> usize {
        for ended in 1..=self.calls.len() {
            self.dependency.release(1);
            let running = (self.calls.len() - ended).min(2);
            self.dependency.until(|seen| seen.paths.len() >= ended + running).await;
        }
        for call in self.calls.drain(..) {
            assert_eq!(call.await.unwrap().status, 200);
        }
        self.dependency.seen().peak
    }
}

#[tokio::test]
async fn a_kept_gate_keeps_its_calls_and_counts_under_the_new_limit() {
    let busy = Busy::start(&config("a.limit = 2", &[("/", "a")]), 3).await;
    busy.reload(&config("a.limit = 3", &[("/", "a")])).await;
    busy.dependency.until(|seen| seen.running == 3).await;
    let gate = busy.proxy.gate("a").await;
    assert_eq!([&gate["limit"], &gate["admitted"], &gate["queued"]], [3, 3, 2]);
    assert_eq!(busy.finish().await, 3);
}

#[tokio::test]
async fn a_bad_file_changes_nothing() {
    let busy = Busy::start(&config("a.limit = 2", &[("/", "a")]), 1).await;
    let wider = config("a.limit = 9", &[("/", "a")]);
    for (content, cause) in [
        (config("a.limit = 9, b.limit = 0", &[("/", "a")]), "tidegate.toml:1:34: `limit` must be"),
        (String::new(), "needs a [[routes]] table"),
        (format!("idle_timeout = '5s'\n{wider}"), "`idle_timeout` needs a restart"),
        (format!("store.replicas = 2\n{wider}"), "[store] needs a restart"),
    ] {
        let verdict = busy.file.reload(&busy.proxy, &content).await;
        assert!(verdict.contains("nothing has changed") && verdict.contains(cause), "{verdict}");
    }
    let status = busy.proxy.status().await;
    assert_eq!(status["gates"].as_array().unwrap().len(), 1);
    assert_eq!(status["reloads"], serde_json::json!({"applied": 0, "last_failed": true}));
    assert_eq!(busy.finish().await, 2);
}

#[tokio::test]
async fn a_gate_that_takes_over_waits_for_the_calls_of_the_one_before() {
    let alone = config("a.limit = 2", &[("/", "a")]);
    let nested = config("o.limit = 2, a = { limit = 2, within = 'o' }", &[("/", "a")]);
    let pair = "a.limit = 2, b.limit = 2";
    let changes = [
        ("renamed", &alone, config("b.limit = 2", &[("/", "b")]), "b"),
        ("renamed with its path", &alone, config("b.limit = 2", &[("/hold", "b")]), "b"),
        ("nested", &alone, nested.clone(), "a"),
        ("taken out", &nested, alone.clone(), "a"),
        ("outer renamed", &nested, nested.replace("o.", "p.").replace("'o'", "'p'"), "a"),
        (
            "removed",
            &config(pair, &[("/", "a"), ("/b", "b")]),
            config("b.limit = 2", &[("/", "b")]),
            "b",
        ),
        (
            "swapped",
            &config(pair, &[("/", "a"), ("/b", "b")]),
            config(pair, &[("/", "b"), ("/b", "a")]),
            "b",
        ),
    ];
    for (change, before, after, successor) in changes {
        let mut busy = Busy::start(before, 2).await;
        busy.reload(&after).await;
        busy.call(3);
        let gate =
            busy.proxy.until(successor, |gate| gate["queued"] == 3 || gate["admitted"] != 0).await;
        assert_eq!([&gate["admitted"], &gate["withheld"]], [0, 2], "{change}");
        assert_eq!(busy.finish().await, 2, "{change}");
    }
}

#[tokio::test]
async fn a_second_rename_still_waits_for_the_first_gates_calls() {
    let mut busy = Busy::start(&config("a.limit = 2", &[("/", "a")]), 0).await;
    for name in ["b", "c", "a"] {
        busy.reload(&config(&format!("{name}.limit = 2"), &[("/", name)])).await;
        busy.call(1);
        busy.proxy.until(name, |gate| gate["queued"] == 1).await;
    }
    assert_eq!(busy.proxy.status().await["retiring"].as_array().unwrap().len(), 3);
    assert_eq!(busy.finish().await, 2);
}

#[tokio::test]
async fn a_rename_holds_back_no_more_than_it_must() {
    let routes = |gate| [("/", gate), ("/other", "other")];
    let mut busy = Busy::start(&config("a.limit = 2, other.limit = 1", &routes("a")), 0).await;
    busy.reload(&config("b.limit = 3, other.limit = 1", &routes("b"))).await;

    assert_eq!(get(busy.address, "/other").await.status, 200);
    busy.call(3);
    busy.proxy.until("b", |gate| gate["in_flight"] == 1 && gate["queued"] == 2).await;
    busy.dependency.until(|seen| seen.running == 3).await;
    busy.dependency.release(2);
    busy.proxy.until("b", |gate| gate["in_flight"] == 3 && gate["withheld"] == 0).await;
    assert_eq!(busy.proxy.status().await["retiring"], serde_json::json!([]));
    assert_eq!(busy.dependency.seen().peak, 3);
}

#[tokio::test]
async fn a_tools_gate_follows_the_file_within_its_servers() {
    let with = |tools| config("a.limit = 4", &[("/", "a")]) + "protocol = 'mcp'\n" + tools;
    let file = ConfigFile::new(with("tool_limits = { search = 1, fetch = 1 }"));
    let (proxy, _) = file.proxy(&[("URL", "http://127.0.0.1:1")]).await;
    file.reload(&proxy, &with("tool_limits = { search = 2 }")).await;

    let search = proxy.gate("a/search").await;
    assert_eq!([&search["limit"], &search["max_wait_ms"]], [2, 45_000]);
    assert_eq!(search["within"], "a");
    assert_eq!(proxy.logged("retires").await.split('"').nth(1), Some("a/fetch"));
    assert!(proxy.gate("a/fetch").await.is_null());
}

/// Runs `running` calls under `before`, then offers more than `after` allows on each of `paths`, and
/// lets the calls end one by one. Returns the dependency's peak, which `after` alone must reach.
async fn peak_across(before: &str, running: &[&str], after: &str, paths: &[&str]) -> usize {
    let (dependency, file) = (Dependency::start().await, ConfigFile::new(before));
    let (url, port) = (dependency.url(), dependency.address.port().to_string());
    let (proxy, address) = file.proxy(&[("URL", &url), ("PORT", &port)]).await;
    let call = |path: &&str| tokio::spawn(get(address, &format!("{path}/hold")));
    let mut calls: Vec<_> = running.iter().map(call).collect();
    dependency.until(|seen| seen.running == running.len()).await;
    assert!(file.reload(&proxy, after).await.ends_with("reload done"));

    calls.extend(paths.repeat(8).iter().map(call));
    let count = |status: &serde_json::Value, list: &str| -> u64 {
        let gates = status[list].as_array().unwrap().iter();
        gates
            .map(|gate| gate["queued"].as_u64().unwrap() + gate["in_flight"].as_u64().unwrap())
            .sum()
    };
    let all_have_come = async {
        loop {
            let status = proxy.status().await;
            if count(&status, "gates") + count(&status, "retiring") == calls.len() as u64 {
                break;
            }
        }
    };
    soon("the calls to reach their gates", all_have_come).await;
    for ended in 1..=running.len() {
        dependency.release(1);
        dependency.until(|seen| seen.paths.len() - seen.running >= ended).await;
    }
    dependency.until(|seen| seen.running >= 4).await;
    dependency.release_all();
    for call in calls {
        assert_eq!(call.await.unwrap().status, 200);
    }
    dependency.seen().peak
}

#[tokio::test]
async fn slots_that_move_between_gates_are_never_in_both() {
    let one = config("a.limit = 4", &[("/", "a")]);
    let two = |(a, first), (b, second)| {
        config(&format!("{a}.limit = {first}, {b}.limit = {second}"), &[("/", a), ("/batch", b)])
    };
    let (uneven, busy) = (two(("a", 3), ("b", 1)), ["", "", "", "/batch"]);
    for (change, before, running, after) in [
        ("split", &one, [""; 4], two(("a", 2), ("b", 2))),
        ("split and renamed", &one, [""; 4], two(("c", 2), ("d", 2))),
        ("moved", &uneven, busy, two(("a", 1), ("b", 3))),
        ("moved and renamed", &uneven, busy, two(("c", 1), ("d", 3))),
        ("merged", &uneven, busy, one.clone()),
    ] {
        assert_eq!(peak_across(before, &running, &after, &["", "/batch"]).await, 4, "{change}");
    }
    let after = config("b.limit = 4", &[("/batch", "b")]);
    assert_eq!(peak_across(&uneven, &busy, &after, &["/batch"]).await, 4, "one is removed");
}

#[tokio::test]
async fn an_upstreams_calls_count_however_its_address_is_spelt() {
    let before = config("a.limit = 4", &[("/old", "a")]);
    // The second is 127.0.0.1 too, but only a resolver would know.
    for host in ["LocalHost", "127.1"] {
        let after = config("b.limit = 4", &[("/new", "b")]);
        let after = after.replace("${URL}", &format!("http://{host}:${{PORT}}/"));
        assert_eq!(peak_across(&before, &["/old"; 4], &after, &["/new"]).await, 4, "{host}");
    }
}

#[tokio::test]
async fn a_lower_limit_holds_back_no_gate_before_another_upstream() {
    let other = Dependency::start().await.url();
    let busy = Busy::start(&config("a.limit = 2", &[("/", "a")]), 0).await;
    let added = format!("[[routes]]\npath = '/other'\nupstream = '{other}'\ngate = 'b'");
    busy.reload(&(config("a.limit = 1, b.limit = 1", &[("/", "a")]) + &added)).await;
    assert_eq!(get(busy.address, "/other").await.status, 200);
}
