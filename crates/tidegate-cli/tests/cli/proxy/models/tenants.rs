//! `[keys.NAME]`.

use bytes::Bytes;
use http::{Request, Response};
use serde_json::json;

use super::{CHAT, chat, model_api, post};
use crate::harness::{ConfigFile, Dependency, get, send};

fn config(upstream: &Dependency, limit: usize, rest: &str) -> String {
    let route = format!("[[routes]]\nupstream = '{}'\ngate = 'api'", upstream.url());
    format!("gates.api = {{ limit = {limit}, order = 'fifo' }}\n{route}\n{rest}")
}

fn with_header(path: &str, name: &str, value: &str) -> Request<Bytes> {
    Request::post(path).header(name, value).body(r#"{"model": "a"}"#.into()).unwrap()
}

#[tokio::test]
async fn only_a_whole_listed_credential_opens_a_route_and_it_goes_no_further() {
    let api = model_api(|_| Response::builder()).await;
    let rest = "only_listed = true\nkey_header = 'X-Tenant'\nset_headers.Authorization = 'Bearer sk-api'\n\
        [keys.search]\ncredential = ['${OLD}', 'Bearer tg-new']\n[keys.batch]";
    let file = ConfigFile::new(config(&api, 4, rest));
    let (proxy, address) = file.proxy(&[("OLD", "tg-old\n")]).await;
    for (name, value) in [
        ("authorization", "Bearer tg-ol"),
        ("authorization", "Bearer tg-old2"),
        ("authorization", "AWS tg-old:unchecked"),
        ("x-tenant", "search"),
        ("x-tenant", "batch"),
    ] {
        let refused = send(address, with_header(CHAT, name, value)).await;
        assert_eq!(
            (refused.status, refused.header("www-authenticate")),
            (401, "Bearer"),
            "{value}"
        );
    }
    assert_eq!(api.seen().paths.len(), 0);

    assert_eq!(chat(address, "tg-old", "a").await.status, 200);
    assert_eq!(send(address, with_header(CHAT, "x-api-key", "tg-new")).await.status, 200);
    let preflight = Request::options(CHAT).header("origin", "http://localhost");
    let preflight = preflight.header("access-control-request-method", "POST").body(Bytes::new());
    assert_eq!(send(address, preflight.unwrap()).await.status, 200);
    let seen = api.seen().headers;
    assert_eq!(seen[1]["authorization"], "Bearer sk-api");
    assert!(!seen[1].contains_key("x-api-key") && !seen[2].contains_key("authorization"));

    proxy.until("api", |gate| gate["in_flight"] == 0).await;
    file.reload(&proxy, &config(&api, 5, rest)).await;
    let status = proxy.status().await;
    assert_eq!(status["keys"]["search"], json!({"input": 60, "output": 24}));
    let metrics = get(proxy.address("admin").await, "/metrics").await;
    assert!(metrics.text().contains(r#"key_tokens_total{key="search",direction="input"} 60"#));
    let checked = file.check(&[("OLD", "tg-old")]).await.stdout;
    assert!(!format!("{status}{}{}{checked}", metrics.text(), proxy.log()).contains("tg-"));
}

#[tokio::test]
async fn a_listed_key_has_its_own_limit_rate_and_priority() {
    let api = Dependency::start().await;
    let rest = "key_header = 'X-Tenant'\n[keys]\nsmall.limit = 1\nslow.rate = '1/h'\n\
        urgent = { value = [7, 'ops'], priority = 5 }";
    let file = ConfigFile::new(config(&api, 2, rest));
    let (proxy, address) = file.proxy(&[]).await;
    let call =
        |path: &str, tenant| tokio::spawn(send(address, with_header(path, "x-tenant", tenant)));
    assert_eq!(call("/", "slow").await.unwrap().status, 200);
    assert_eq!(call("/", "slow").await.unwrap().header("tidegate-reason"), "rate_limited");

    let _small = [call("/hold", "small"), call("/hold", "small")];
    proxy.until("api", |gate| gate["in_flight"] == 1 && gate["queued"] == 1).await;
    let _unlisted = [call("/hold", "x"), call("/hold", "y")];
    proxy.until("api", |gate| gate["queued"] == 2).await;
    let _urgent = call("/urgent/hold", "7");
    proxy.until("api", |gate| gate["queued"] == 3).await;
    api.release(1);
    api.until(|seen| seen.paths.len() == 4).await;
    assert_eq!(api.seen().paths[3], "/urgent/hold");
    assert_eq!(proxy.status().await["keys"].as_object().unwrap().len(), 3, "none for x or y");
}

#[tokio::test]
async fn backlogged_keys_get_tokens_in_proportion_to_their_shares() {
    let api = Dependency::with(|request, call| async move {
        drop(request);
        call.hold().await;
        Response::new(crate::harness::full(r#"{"usage": {"prompt_tokens": 100}}"#))
    })
    .await;
    let rest = "[keys]\nlarge = { credential = 'large', share = 3 }";
    let file = ConfigFile::new(
        config(&api, 1, rest).replace("order", "policy = 'block', cost_rate = '1000/s', order"),
    );
    let (proxy, address) = file.proxy(&[]).await;
    let body = json!({"max_tokens": 0, "prompt": "tide".repeat(100)});
    let call = |key| tokio::spawn(send(address, post(CHAT, key, &body)));
    let _calls: Vec<_> = ["large", "other"].repeat(20).into_iter().map(call).collect();
    proxy.until("api", |gate| gate["queued"] == 39).await;
    api.release(20);
    api.until(|seen| seen.paths.len() == 21).await;
    let large =
        api.seen().headers.iter().filter(|it| it["authorization"] == "Bearer large").count();
    assert!((13..=18).contains(&large), "{large} of 21");
}

#[tokio::test]
async fn a_mistake_in_a_key_is_named_and_shows_no_credential() {
    let api = Dependency::start().await;
    for (rest, message) in [
        (
            "only_listed = true\n[keys.a]",
            "`only_listed` needs a [keys.NAME] table with a `credential`",
        ),
        (
            "[keys.a]\ncredential = 'tg-1'\n[keys.b]\ncredential = 'Bearer tg-1'",
            "is also that of key \"a\"",
        ),
        ("[keys.a]\ncredential = 'tg-1'\nvalue = 'a'", "`value` would let anyone pass"),
        ("[keys.a]\ncredential = ' '", "`credential`: write one line of text"),
        ("[keys.a]\napi_key = 'tg-1'", "did you mean `credential`?"),
        ("[keys.a]\nshare = '25%'", "`share`: write a weight"),
        ("[keys.a]\nlimit = 0", "`limit` must be more than zero"),
        ("models = ['a, b']", "`models` must list names one by one"),
        ("models = ['a']\nprotocol = 'http'", "`models` needs `protocol` to be llm"),
    ] {
        let ran = ConfigFile::new(config(&api, 1, rest)).check(&[]).await;
        assert!(ran.stderr.contains(message) && !ran.stderr.contains("tg-1"), "{rest}\n{ran:?}");
    }
    let ran = ConfigFile::new(config(&api, 1, "[keys.a]")).check(&[]).await;
    assert!(ran.stdout.contains("warning: key \"a\" has no `credential`"), "{ran:?}");
}
