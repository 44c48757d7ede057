//! Whose call it is: turns, limits, pauses and priorities.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::Response;
use serde_json::{Value, json};

use super::peer::{Peer, configured, holds, with};
use crate::harness::{Dependency, Tidegate, full, get, send};

/// Answers `/STATUS` with that status and a hint of an hour, after a hold if the query asks.
async fn hinting() -> Dependency {
    Dependency::with(|request, call| async move {
        if request.uri().query() == Some("hold") {
            call.hold().await;
        }
        let response = Response::builder().status(&request.uri().path()[1..]);
        response.header("retry-after", "3600").body(full("theirs")).unwrap()
    })
    .await
}

#[tokio::test]
async fn a_credential_is_one_key_however_it_is_sent_and_is_never_shown() {
    let dependency = Dependency::start().await;
    let flags = "--limit 4 --key-limit 1 --policy shed";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let head = "GET /sk-one/hold?key=sk-one HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sk-one\r\n\r\n";
    let _first = Peer::call(address, head).await;
    holds(&proxy, 1, 0).await;
    let mut shown = String::new();
    for same in
        [("authorization", "bearer  sk-one"), ("x-api-key", "sk-one"), ("api-key", "sk-one")]
    {
        let reply = send(address, with("/", &[same])).await;
        assert_eq!((reply.status, reply.header("tidegate-reason")), (429, "key_limit"));
        shown += reply.text();
    }
    assert_eq!(send(address, with("/", &[("authorization", "Bearer sk-two")])).await.status, 200);
    assert_eq!(get(address, "/").await.status, 200);

    assert_eq!(proxy.gate("default").await["holders"][0]["label"], "GET /");
    for page in ["/status", "/metrics"] {
        shown += get(proxy.address("admin").await, page).await.text();
    }
    assert!(!(shown + &proxy.log()).contains("sk-"));
}

#[tokio::test]
async fn a_429_passes_through_and_pauses_its_key_for_at_most_max_pause() {
    let dependency = hinting().await;
    let (proxy, address) =
        Tidegate::proxy(&dependency.url(), "--limit 1 --key-header x-tenant").await;
    let call = |path, tenant| tokio::spawn(send(address, with(path, &[("x-tenant", tenant)])));
    let limited = call("/429?hold", "a");
    holds(&proxy, 1, 0).await;
    let (same, other) = (call("/200", "a"), call("/201", "b"));
    holds(&proxy, 1, 2).await;
    dependency.release_all();

    let limited = limited.await.unwrap();
    assert_eq!(
        (limited.status, limited.text(), limited.header("retry-after")),
        (429, "theirs", "3600")
    );
    assert_eq!(limited.header("proxy-status"), "");
    for refused in [same.await.unwrap(), call("/200", "a").await.unwrap()] {
        assert_eq!(refused.header("tidegate-reason"), "paused");
        assert!((30..=120).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
    }
    assert_eq!(other.await.unwrap().status, 201);
    assert_eq!(dependency.seen().paths, ["/429?hold", "/201"]);
}

#[tokio::test]
async fn callers_without_a_credential_pause_only_their_like_and_only_after_three_refusals_in_a_row()
{
    let dependency = hinting().await;
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    for path in ["/429", "/429", "/200", "/429", "/429", "/429"] {
        assert_eq!(get(address, path).await.text(), "theirs");
    }
    assert_eq!(get(address, "/200").await.header("tidegate-reason"), "paused");
    assert_eq!(send(address, with("/200", &[("authorization", "Bearer k")])).await.status, 200);
}

#[tokio::test]
async fn the_whole_gate_pauses_only_where_that_is_asked_for() {
    let dependency = hinting().await;
    for (flags, path, next) in [
        ("", "/503", ""),
        ("--pause-on-503", "/503", "paused"),
        ("--key-header none", "/429", "paused"),
        ("--key-header none --max-pause 0s", "/429", ""),
    ] {
        let (_proxy, address) =
            Tidegate::proxy(&dependency.url(), &format!("--limit 1 {flags}")).await;
        assert_eq!(get(address, path).await.text(), "theirs");
        let reply = send(address, with("/200", &[("authorization", "Bearer other")])).await;
        assert_eq!(reply.header("tidegate-reason"), next, "{flags}");
    }
}

#[tokio::test]
async fn a_caller_states_its_priority_only_in_a_header_that_the_route_names() {
    for (flags, order) in [("", ["/low", "/high"]), ("--priority-header x-rank", ["/high", "/low"])]
    {
        let dependency = Dependency::start().await;
        let (proxy, address) =
            Tidegate::proxy(&dependency.url(), &format!("--limit 1 {flags}")).await;
        let mut calls = Vec::new();
        for (queued, (path, rank)) in
            [("/hold", "0"), ("/low", "-1"), ("/high", "5")].iter().enumerate()
        {
            calls.push(tokio::spawn(send(address, with(path, &[("x-rank", rank)]))));
            holds(&proxy, 1, queued).await;
        }
        dependency.release_all();
        futures_util::future::join_all(calls).await;
        assert_eq!(dependency.seen().paths[1..], order);
        let worded = send(address, with("/", &[("x-rank", "high")])).await;
        assert_eq!(worded.text().contains("x-rank must be a whole number"), !flags.is_empty());
    }
}

#[tokio::test]
async fn one_refusal_pauses_callers_that_share_the_routes_credential() {
    let url = hinting().await.url();
    let route = "gate = 'a'\nset_headers = { authorization = 'Bearer ours' }";
    let (_proxy, address) =
        configured(&format!("gates.a.limit = 1\n[[routes]]\nupstream = '{url}'\n{route}")).await;
    get(address, "/429").await;
    assert_eq!(get(address, "/200").await.header("tidegate-reason"), "paused");
}

/// Each row is a query and an `Authorization` for a caller, for the same one again and for another.
async fn assert_callers(flags: &str, rows: &[[(&str, String); 3]]) {
    let dependency = Dependency::start().await;
    let flags = format!("--limit 99 --key-limit 1 --policy shed {flags}");
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), &flags).await;
    let call = |path, (query, credential): &(&str, String)| {
        let headers = [("authorization", credential.as_str())];
        let headers = if credential.is_empty() { &[][..] } else { &headers };
        send(address, with(&format!("{path}?{query}"), headers))
    };
    for (held, [first, again, other]) in rows.iter().enumerate() {
        tokio::spawn(call("/hold", first));
        dependency.until(|seen| seen.running == held + 1).await;
        assert_eq!(call("/", again).await.status, 429, "{again:?}");
        assert_eq!(call("/", other).await.status, 200, "{other:?}");
    }
}

#[tokio::test]
async fn a_signature_or_a_query_names_its_caller() {
    let signed = |form: &str| {
        [("a", 1), ("a", 2), ("b", 1)]
            .map(|(who, call)| ("", form.replace("WHO", who).replace("CALL", &call.to_string())))
    };
    let in_query = |queries: [&'static str; 3]| queries.map(|query| (query, String::new()));
    let rows = [
        signed(
            "AWS4-HMAC-SHA256 Credential=AKIAWHO/2025010CALL/us-east-1/bedrock/aws4_request, SignedHeaders=host, Signature=CALL",
        ),
        signed("SharedKey accountWHO:CALL="),
        signed("OAuth oauth_consumer_key=\"app\", oauth_nonce=\"CALL\", oauth_token=\"WHO\""),
        signed("Digest nonce=\"CALL\", username=\"user-WHO\""),
        in_query(["key=AIza1", "alt=sse&key=AIza1", "key=AIza2"]),
        in_query(["X-Amz-Credential=A%2F1", "X-Amz-Credential=A%2F2", "X-Amz-Credential=B%2F1"]),
    ];
    assert_callers("", &rows).await;
}

#[tokio::test]
async fn a_claim_is_one_key_however_often_its_token_is_renewed() {
    let token = |claims: Value| {
        ("", format!("Bearer e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())))
    };
    let rows = [
        [("a", 1), ("a", 2), ("b", 1)].map(|(id, iat)| token(json!({"org.id": id, "iat": iat}))),
        [(7, 1), (7, 2), (8, 1)].map(|(id, iat)| token(json!({"org": {"id": id}, "iat": iat}))),
        // Without the claim, the whole token is the key.
        [1, 1, 2].map(|iat| token(json!({"iat": iat}))),
        ["a.!.c", "a.!.c", "opaque"].map(|text| ("", text.into())),
    ];
    assert_callers("--key-claim org.id", &rows).await;
}

#[tokio::test]
async fn a_429_pauses_for_as_long_as_its_body_says_and_not_at_all_for_spent_credit() {
    for (error, reason) in [
        (json!({"code": 429, "details": [{"retryDelay": "59s"}]}), "paused"),
        (json!({"code": "insufficient_quota"}), ""),
    ] {
        let body = json!({"error": error}).to_string();
        let sent = body.clone();
        let dependency = Dependency::with(move |_, _| {
            std::future::ready(Response::builder().status(429).body(full(sent.clone())).unwrap())
        })
        .await;
        let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --policy shed").await;
        let call = || send(address, with("/", &[("x-goog-api-key", "k")]));
        assert_eq!(call().await.text(), body);
        let next = call().await;
        assert_eq!(next.header("tidegate-reason"), reason);
        assert!(reason.is_empty() || next.header("retry-after").parse::<u32>().unwrap() > 10);
    }
}
