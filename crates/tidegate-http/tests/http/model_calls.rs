//! Model calls through the reqwest middleware.

use axum::{Router, routing::post};
use http::StatusCode;
use tidegate::{Gate, Reason};
use tidegate_http::{GateMiddleware, Recognition, rejection};

use crate::dependency::{headers, http_client, serve};

/// What becomes of calls to these models, one after another.
async fn outcomes(middleware: &GateMiddleware, models: &[&str]) -> Vec<Result<u16, Reason>> {
    let answer = async |body: String| {
        let (status, head) = match &body {
            _ if body.contains("busy") => (429, headers(&[("retry-after", "50")])),
            _ if body.contains("spent") => {
                let limit = ("x-ratelimit-limit-tokens", "600");
                (200, headers(&[limit, ("x-ratelimit-remaining-tokens", "0")]))
            }
            _ => (200, headers(&[])),
        };
        let usage = r#"{"usage": {"prompt_tokens": 30, "completion_tokens": 12}}"#;
        (StatusCode::from_u16(status).unwrap(), head, usage)
    };
    let url = serve(Router::new().route("/v1/chat/completions", post(answer))).await;
    let (client, mut outcomes) = (middleware.clone().into_client(), Vec::new());
    for model in models {
        let request = client.post(format!("{url}/v1/chat/completions")).bearer_auth("k");
        let body = format!(r#"{{"model": "{model}", "max_tokens": 500}}"#);
        outcomes.push(match request.body(body).send().await {
            Ok(response) => {
                let status = response.status().as_u16();
                assert!(response.text().await.unwrap().contains("usage"));
                Ok(status)
            }
            Err(error) => Err(rejection(&error).unwrap().reason()),
        });
    }
    outcomes
}

fn middleware() -> GateMiddleware {
    let gate = Gate::builder("api").limit(2).max_wait(std::time::Duration::from_secs(5));
    GateMiddleware::new(gate.build().unwrap(), http_client().build().unwrap())
}

#[tokio::test]
async fn each_model_has_its_own_quota_pause_and_tokens() {
    let middleware = middleware();
    assert_eq!(
        outcomes(&middleware, &["spent", "spent", "busy", "busy", "free"]).await,
        [Ok(200), Err(Reason::RateLimited), Ok(429), Err(Reason::Paused), Ok(200)]
    );
    let stats = middleware.model_stats().unwrap();
    let (model, tokens) = &stats.tokens[0];
    assert_eq!((&**model, tokens.input, tokens.output), ("spent", 30, 12));
}

#[tokio::test]
async fn it_can_be_told_that_there_are_no_model_calls() {
    let middleware = middleware().model_calls(Recognition::Never);
    assert_eq!(
        outcomes(&middleware, &["spent", "spent", "busy", "free"]).await,
        [Ok(200), Ok(200), Ok(429), Err(Reason::Paused)]
    );
}
