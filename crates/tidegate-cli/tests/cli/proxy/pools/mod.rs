//! Several upstreams behind one queue, counted at each of them.

mod changes;
mod failures;
mod refusals;
mod sessions;

use std::net::SocketAddr;

use futures_util::future::join_all;
use serde_json::Value;

use super::peer::{Peer, configured, holds, with};
use crate::harness::{ConfigFile, Dependency, Tidegate, get, run, send};

async fn dependencies<const N: usize>() -> [Dependency; N] {
    let all = join_all((0..N).map(|_| Dependency::start())).await;
    all.try_into().ok().unwrap()
}

async fn pool_of(urls: &[String], flags: &str) -> (Tidegate, SocketAddr) {
    let others: Vec<_> = urls[1..].iter().map(|url| format!("--upstream {url}")).collect();
    Tidegate::proxy(&urls[0], &format!("{} {flags}", others.join(" "))).await
}

/// Waits until the member at `address` satisfies `wanted` in `/status`.
async fn until_member(proxy: &Tidegate, address: SocketAddr, wanted: impl Fn(&Value) -> bool) {
    proxy.until(&format!("upstream/{address}"), wanted).await;
}

#[tokio::test]
async fn no_slot_is_idle_while_a_call_waits_and_no_member_passes_its_limit() {
    let members = dependencies::<3>().await;
    let (proxy, address) =
        pool_of(&members.each_ref().map(Dependency::url), "--upstream-limit 4").await;
    let mut callers = join_all((0..80).map(|_| Peer::get(address, "/hold"))).await;
    holds(&proxy, 12, 68).await;
    // The first is eight times slower than the others, and each slot that frees is filled at once.
    for round in 1..=4 {
        for (member, calls) in members.iter().zip([1, 8, 8]) {
            member.release(calls);
            member.until(|seen| seen.running == 4 && seen.paths.len() == 4 + round * calls).await;
        }
    }
    holds(&proxy, 12, 0).await;
    members.iter().for_each(Dependency::release_all);
    assert_eq!(join_all(callers.iter_mut().map(Peer::status)).await, [200; 80]);
    assert_eq!(members.each_ref().map(|member| member.seen().peak), [4; 3]);

    let slow = proxy.gate(&format!("upstream/{}", members[0].address)).await;
    assert_eq!(
        (&slow["admitted"], &slow["upstream"]),
        (&8.into(), &members[0].address.to_string().into())
    );
    let metrics = get(proxy.address("admin").await, "/metrics").await;
    let line = format!("tidegate_unavailable{{gate=\"upstream/{}\"}} 0", members[0].address);
    assert!(metrics.text().contains(&line));
}

#[tokio::test]
async fn the_gate_s_limit_is_the_total_and_an_exempt_route_takes_no_slot() {
    let members = dependencies::<2>().await;
    let flags = "--upstream-limit 4 --limit 6 --exempt /free";
    let (proxy, address) = pool_of(&members.each_ref().map(Dependency::url), flags).await;
    let _callers = join_all((0..9).map(|_| Peer::get(address, "/hold"))).await;
    holds(&proxy, 6, 3).await;
    for _ in 0..2 {
        assert_eq!(get(address, "/free").await.status, 200);
    }
    for member in &members {
        member.until(|seen| seen.running == 3 && seen.paths.len() == 4).await;
    }
}

#[tokio::test]
async fn a_member_has_its_own_path_and_key_and_its_limit_holds_over_every_route() {
    let api = Dependency::start().await;
    let (proxy, address) = configured(&format!(
        "gates = {{ default = {{}}, other.limit = 9 }}
        upstreams.a = {{ url = '{url}/a', limit = 1, set_headers.authorization = 'key-a' }}
        upstreams.b = {{ url = '{url}/b', limit = 2, set_headers.authorization = 'key-b' }}
        [[routes]]
        upstream = ['a', 'b']
        gate = 'default'
        set_headers = {{ authorization = 'the route s', x-team = 'tide' }}
        [[routes]]
        path = '/other'
        strip_prefix = true
        upstream = 'a'
        gate = 'other'",
        url = api.url()
    ))
    .await;
    let _direct = Peer::get(address, "/other/hold?x").await;
    api.until(|seen| seen.running == 1).await;
    let _pooled = join_all((0..3).map(|_| Peer::get(address, "/hold"))).await;
    holds(&proxy, 2, 1).await;
    api.until(|seen| seen.running == 3).await;
    let seen = api.seen();
    assert_eq!(seen.paths, ["/a/hold?x", "/b/hold", "/b/hold"]);
    let keys: Vec<_> = seen.headers.iter().map(|headers| &headers["authorization"]).collect();
    assert_eq!(keys, ["key-a", "key-b", "key-b"]);
    assert_eq!(seen.headers[1]["x-team"], "tide");
    let foreign = send(address, with("/", &[("origin", "https://page.invalid")])).await;
    assert_eq!(foreign.status, 403, "a member's credential is guarded like a route's");
}

#[tokio::test]
async fn a_key_stays_on_one_member_while_that_has_room() {
    let members = dependencies::<3>().await;
    let flags = "--upstream-limit 2 --sticky-keys";
    let (proxy, address) = pool_of(&members.each_ref().map(Dependency::url), flags).await;
    let call = |path| send(address, with(path, &[("authorization", "Bearer tide")]));
    for _ in 0..6 {
        call("/").await;
    }
    assert!(members.iter().any(|member| member.seen().paths.len() == 6));
    let _held = tokio::spawn(join_all((0..3).map(|_| call("/hold"))));
    holds(&proxy, 3, 0).await;
}

#[tokio::test]
async fn a_pool_that_cannot_work_is_refused_with_its_cause() {
    let (a, b) = ("http://127.0.0.1:1", "http://127.0.0.1:2");
    let route = |keys: &str| format!("gates.g.limit = 4\n[[routes]]\ngate = 'g'\n{keys}");
    let table = |keys: &str| format!("upstreams.u = {{ url = '{a}', {keys} }}\n");
    let of_both = format!("upstream = ['u', '{b}']");
    for (file, cause) in [
        (route("upstream = []"), "`upstream` must be a URL"),
        (route(&format!("upstream = ['{a}', 'http://localhost:1/']")), "lists 127.0.0.1:1 twice"),
        (route(&format!("upstream = '{a}'\nfallback = 'b'")), "`fallback`: start the URL"),
        (route(&format!("upstream = '{a}'\nfallback_after = '1s'")), "without a fallback"),
        (table("limit = 0") + &route(&of_both), "`limit` must be"),
        (table("health_path = 'health'") + &route(&of_both), "must be a path"),
        (table("limit = 1") + &route(&format!("{of_both}\nweight = 2")), "never fit upstream u"),
        (
            table("limit = 1") + &route(&of_both).replace(".limit = 4", " = {}"),
            "`limit` is required",
        ),
    ] {
        let ran = ConfigFile::new(&file).check(&[]).await;
        assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{file}\n{}", ran.stderr);
    }
    let ran = run(&["proxy", "--upstream", a, "--upstream", b]).await;
    assert!(ran.stderr.contains("--limit"), "{}", ran.stderr);
}
