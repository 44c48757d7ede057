//! Calls to the model APIs.

mod leaving;
mod quotas;
mod routes;
mod tenants;

use std::net::SocketAddr;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::harness::{Body, Dependency, Reply, full, send};

const CHAT: &str = "/v1/chat/completions";

fn post(path: &str, credential: &str, body: impl ToString) -> Request<Bytes> {
    let request = Request::post(path).header("authorization", format!("Bearer {credential}"));
    request.body(body.to_string().into()).unwrap()
}

fn chat(address: SocketAddr, credential: &str, model: &str) -> impl Future<Output = Reply> + use<> {
    send(address, post(CHAT, credential, json!({"model": model, "max_tokens": 1000})))
}

/// A dependency that answers by the request's JSON.
async fn model_api(answer: fn(&Value) -> http::response::Builder) -> Dependency {
    Dependency::with(move |request, _| async move {
        let body = request.into_body().collect().await.unwrap().to_bytes();
        let usage = json!({"usage": {"prompt_tokens": 30, "completion_tokens": 12}});
        let head = answer(&serde_json::from_slice(&body).unwrap_or_default());
        head.body::<Body>(full(usage.to_string())).unwrap()
    })
    .await
}

/// The head of an answer that leaves `remaining` of 600 tokens a minute.
fn with_quota(remaining: u64) -> http::response::Builder {
    (Response::builder().header("x-ratelimit-limit-tokens", 600))
        .header("x-ratelimit-remaining-tokens", remaining)
}
