//! Members that refuse a call which another can run.

use http::{Request, Response};
use http_body_util::BodyExt;

use super::pool_of;
use crate::{
    harness::{Dependency, full, get, send},
    proxy::peer::{Peer, echo, holds, pattern, with},
};

/// Reads each body whole, and then refuses it, once it is released if the path is `/hold`.
async fn refusing(status: u16, header: (&'static str, &'static str)) -> Dependency {
    Dependency::with(move |request, call| async move {
        let is_held = request.uri().path() == "/hold";
        request.into_body().collect().await.unwrap();
        if is_held {
            call.hold().await;
        }
        Response::builder().status(status).header(header.0, header.1).body(full("")).unwrap()
    })
    .await
}

#[tokio::test]
async fn a_refused_call_goes_to_another_member_while_its_body_is_held() {
    let none = ("x-none", "");
    for (status, header, flag, size, expected) in [
        (429, ("retry-after", "30"), "", 500_000, 200),
        (529, none, "", 500_000, 200),
        (503, ("tidegate-reason", "full"), "", 500_000, 200),
        (503, none, "--resend-on-503", 500_000, 200),
        (503, ("retry-after", "1"), "", 10, 503),
        (500, none, "--resend-on-503", 10, 500),
        (429, none, "", 2 << 20, 429),
    ] {
        let (refuser, other) = (refusing(status, header).await, echo().await);
        let flags = format!("--limit 1 --fallback {} {flag}", other.url());
        let (_proxy, address) = pool_of(&[refuser.url()], &flags).await;
        let reply = send(address, Request::post("/").body(pattern(size)).unwrap()).await;
        assert_eq!(reply.status, expected, "{status} with {header:?}");
        assert!(expected != 200 || reply.body == pattern(size));
        assert_eq!(other.seen().paths.len(), usize::from(expected == 200));
    }
}

#[tokio::test]
async fn a_refused_call_keeps_its_place_and_only_its_member_is_paused() {
    let (refuser, other) = (refusing(429, ("retry-after", "60")).await, Dependency::start().await);
    let flags = "--upstream-limit 1 --key-header none";
    let (proxy, address) = pool_of(&[refuser.url(), other.url()], flags).await;
    let mut callers = Vec::new();
    for (path, running, waiting) in [("/hold", 1, 0), ("/hold", 2, 0), ("/a", 2, 1), ("/b", 2, 2)] {
        callers.push(Peer::get(address, path).await);
        holds(&proxy, running, waiting).await;
    }
    refuser.release_all();
    holds(&proxy, 1, 3).await;
    other.release_all();
    for caller in &mut callers {
        assert_eq!(caller.status().await, 200);
    }
    assert_eq!(other.seen().paths, ["/hold", "/hold", "/a", "/b"]);
    assert_eq!(refuser.seen().paths, ["/hold"]);
}

#[tokio::test]
async fn a_429_for_one_caller_s_credential_keeps_no_other_caller_from_the_member() {
    let (refuser, other) = (refusing(429, ("retry-after", "60")).await, Dependency::start().await);
    let (_proxy, address) =
        pool_of(&[refuser.url()], &format!("--limit 1 --fallback {}", other.url())).await;
    for key in ["a", "a", "b", "a", "b"] {
        assert_eq!(send(address, with("/", &[("x-api-key", key)])).await.status, 200);
    }
    let asked: Vec<_> = refuser.seen().headers.iter().map(|it| it["x-api-key"].clone()).collect();
    assert_eq!(asked, ["a", "b"]);
}

#[tokio::test]
async fn a_call_that_three_members_refuse_gets_the_last_refusal() {
    let mut members = Vec::new();
    for _ in 0..5 {
        members.push(refusing(429, ("retry-after", "7")).await);
    }
    let urls: Vec<_> = members.iter().map(Dependency::url).collect();
    let (_proxy, address) = pool_of(&urls, "--limit 1 --key-header none").await;
    let reply = get(address, "/").await;
    assert_eq!((reply.status, reply.header("retry-after")), (429, "7"));
    assert_eq!(members.iter().map(|member| member.seen().paths.len()).sum::<usize>(), 3);
}

#[tokio::test]
async fn a_caller_that_every_member_has_paused_holds_up_no_other() {
    let member = Dependency::with(|request, _call| async move {
        let status = if request.headers()["x-api-key"] == "greedy" { 429 } else { 200 };
        Response::builder().status(status).header("retry-after", "60").body(full("")).unwrap()
    })
    .await;
    let (proxy, address) = pool_of(&[member.url()], "--upstream-limit 2 --max-wait 1h").await;
    let call = |key| send(address, with("/", &[("x-api-key", key)]));
    assert_eq!(call("greedy").await.status, 429);
    let _paused = tokio::spawn(call("greedy"));
    holds(&proxy, 0, 1).await;
    for _ in 0..3 {
        assert_eq!(call("modest").await.status, 200);
    }
    holds(&proxy, 0, 1).await;
}
