//! Learned quotas, pauses and token counts.

use http::Response;
use serde_json::json;

use super::{CHAT, chat, model_api, post, with_quota};
use crate::harness::{ConfigFile, Tidegate, get, send};

#[tokio::test]
async fn a_429_pauses_only_its_model_and_credential() {
    let api = model_api(|call| match call["model"].as_str() {
        Some("large") => Response::builder().status(429).header("retry-after", 7200),
        _ => Response::builder(),
    })
    .await;
    let (_proxy, address) = Tidegate::proxy(&api.url(), "--limit 4 --max-wait 5s").await;
    assert_eq!(chat(address, "k", "large").await.status, 429);
    assert_eq!(chat(address, "k", "large").await.header("tidegate-reason"), "paused");
    assert_eq!(chat(address, "k", "small").await.status, 200);
    assert_eq!(chat(address, "another", "large").await.header("tidegate-reason"), "");
    assert_eq!(api.seen().paths.len(), 3);
}

#[tokio::test]
async fn tenants_behind_one_credential_share_its_quota_and_a_reload_keeps_it() {
    let api = model_api(|call| with_quota(if call["model"] == "spent" { 0 } else { 600 })).await;
    let config = |wait| {
        format!(
            "gates.api = {{ limit = 1, max_wait = '{wait}' }}\n[[routes]]\nupstream = '{}'\ngate = 'api'\n\
             set_headers.Authorization = 'Bearer sk-secret'",
            api.url()
        )
    };
    let file = ConfigFile::new(config("5s"));
    let (proxy, address) = file.proxy(&[]).await;
    assert_eq!(chat(address, "first", "spent").await.status, 200);
    let refused = chat(address, "second", "spent").await;
    assert_eq!((refused.status, refused.header("tidegate-reason")), (429, "rate_limited"));
    assert_eq!((&refused.json()["gate"], &refused.json()["limit"]), (&json!("api"), &json!(1)));

    file.reload(&proxy, &config("10min")).await;
    let _waiting = tokio::spawn(chat(address, "second", "spent"));
    proxy.until("api", |gate| gate["queued"] == 1).await;
    assert_eq!(chat(address, "second", "free").await.status, 200, "a backlog holds up no other");

    let gate = proxy.until("api", |gate| gate["in_flight"] == 0).await;
    assert_eq!(gate["tokens"]["spent"], json!({"input": 30, "output": 12}));
    let spent = &gate["models"][1];
    assert_eq!([&spent["model"], &spent["queued"]], [&json!("spent"), &json!(1)]);
    assert_eq!(spent["quotas"]["tokens"]["limit"], 600);
    let metrics = get(proxy.address("admin").await, "/metrics").await;
    for line in [
        r#"tidegate_tokens_total{gate="api",model="free",direction="output"} 12"#,
        r#"tidegate_quota_limit{gate="api",model="spent",account="1",unit="tokens"} 600"#,
    ] {
        assert!(metrics.text().contains(line), "{}", metrics.text());
    }
    assert!(!format!("{gate}{}{}", metrics.text(), proxy.log()).contains("sk-secret"));
}

#[tokio::test]
async fn a_stated_cost_rate_is_charged_what_calls_really_use() {
    let api = model_api(|_| Response::builder()).await;
    let flags = "--limit 4 --cost-rate 1000/h --cost-burst 100 --policy shed";
    let (proxy, address) = Tidegate::proxy(&api.url(), flags).await;
    let mut statuses = Vec::new();
    for _ in 0..4 {
        let body = json!({"model": "a", "max_tokens": 1});
        statuses.push(send(address, post(CHAT, "k", body)).await.status);
        proxy.until("default", |gate| gate["in_flight"] == 0).await;
    }
    assert_eq!(statuses, [200, 200, 200, 429], "each is estimated at 1, and uses 42");
    assert_eq!(get(address, "/v1/models").await.status, 200, "other calls cost nothing");
}

/// A pool of two keys for an API.
fn two_keys(first: &str, second: &str) -> String {
    format!(
        "gates.api = {{ limit = 8, max_wait = '1h' }}
        upstreams.a = {{ url = '{first}', set_headers.Authorization = 'Bearer a' }}
        upstreams.b = {{ url = '{second}', set_headers.Authorization = 'Bearer b' }}
        routes = [{{ upstream = ['a', 'b'], gate = 'api' }}]"
    )
}

#[tokio::test]
async fn each_member_of_a_pool_learns_its_own_quotas_and_a_spent_model_holds_up_no_other() {
    let poor = model_api(|call| with_quota(if call["model"] == "free" { 600 } else { 0 })).await;
    let rich = model_api(|call| with_quota(if call["model"] == "spent" { 0 } else { 600 })).await;
    let (proxy, address) = ConfigFile::new(two_keys(&poor.url(), &rich.url())).proxy(&[]).await;
    let small = |model| send(address, post(CHAT, "k", json!({"model": model, "max_tokens": 100})));
    for _ in 0..4 {
        assert_eq!(small("half").await.status, 200);
    }
    assert_eq!([&poor, &rich].map(|api| api.seen().paths.len()), [1, 3]);
    let learned = &proxy.gate("upstream/a").await["quotas"][0];
    assert_eq!([&learned["unit"], &learned["limit"]], [&json!("tokens"), &json!(600)]);

    for _ in 0..2 {
        assert_eq!(chat(address, "k", "spent").await.status, 200);
    }
    let _waiting = tokio::spawn(chat(address, "k", "spent"));
    proxy.until("api", |gate| gate["queued"] == 1).await;
    for _ in 0..3 {
        assert_eq!(small("free").await.status, 200);
    }
    assert_eq!(proxy.gate("api").await["queued"], 1);
}

#[tokio::test]
async fn a_429_from_a_member_pauses_only_that_model_there() {
    let refuses_large = model_api(|call| match call["model"].as_str() {
        Some("large") => Response::builder().status(429).header("retry-after", 60),
        _ => Response::builder(),
    })
    .await;
    let other = model_api(|_| Response::builder()).await;
    let (_proxy, address) =
        ConfigFile::new(two_keys(&refuses_large.url(), &other.url())).proxy(&[]).await;
    for (model, calls_there) in [("large", 1), ("small", 3)] {
        for _ in 0..4 {
            assert_eq!(chat(address, "k", model).await.status, 200);
        }
        assert_eq!(refuses_large.seen().paths.len(), calls_there);
    }
}
