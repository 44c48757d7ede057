//! A handler under the layer is a gated task like any other.

use axum::{Router, response::Response, routing::get};
use futures_util::future::join_all;
use tidegate::{Gate, Reason, Rejected, current};
use tidegate_http::{GateLayer, Origin};
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use crate::dependency::{Dependency, call, gated, ms, request, slow, stream, text};

#[tokio::test(start_paused = true)]
async fn it_knows_its_callers_deadline() {
    let layer = GateLayer::edge(1);
    let tell = async |_| Response::new(format!("{:?}", current().time_left()).into());
    assert_eq!(text(call(&gated(&layer, tell), &[]).await).await, "None");
    for (stated, left) in [("2s", "Some(2s)"), ("9s", "Some(5s)")] {
        let service = gated(&layer.clone().timeout(ms(5000)), tell);
        assert_eq!(text(call(&service, &[("tidegate-timeout", stated)]).await).await, left);
    }
}

#[tokio::test(start_paused = true)]
async fn it_can_stop_once_its_caller_has_left() {
    let layer = GateLayer::edge(1);
    let service = gated(&layer, async |_| {
        while !current().has_caller_left() {
            sleep(ms(30)).await;
        }
        Response::default()
    });
    let began = Instant::now();
    timeout(ms(100), call(&service, &[])).await.unwrap_err();
    layer.gate().idle().await;
    assert_eq!(began.elapsed(), ms(120));
}

#[tokio::test(start_paused = true)]
async fn it_is_listed_and_a_shutdown_aborts_it_whether_or_not_its_caller_is_there() {
    let layer = GateLayer::edge(2).classify(|_, call| Some(call.label("search")));
    let dependency = Dependency::new();
    let service = slow(&layer, &dependency, ms(60_000));
    timeout(ms(100), call(&service, &[])).await.unwrap_err();
    let attended = tokio::spawn(call(&service, &[]));
    sleep(ms(100)).await;
    let labels: Vec<_> = layer.gate().holders().into_iter().map(|it| it.label.unwrap()).collect();
    assert_eq!(labels, ["search"; 2]);

    let shutdown = layer.gate().shutdown(ms(100)).await;
    assert_eq!((shutdown.aborted, shutdown.still_running, dependency.counts().running), (2, 0, 0));
    let response = attended.await.unwrap();
    assert_eq!((response.status().as_u16(), response.body().origin()), (503, Origin::Aborted));
    assert!(!response.headers().contains_key("tidegate-reason"), "it ran, so it is no rejection");
}

#[tokio::test(start_paused = true)]
async fn its_label_stays_listed_while_its_answer_streams() {
    let layer = GateLayer::edge(1).classify(|_, call| Some(call.label("events")));
    let _response = call(&gated(&layer, async |_| Response::new(stream().1)), &[]).await;
    assert_eq!(layer.gate().holders()[0].label.as_deref(), Some("events"));
}

#[tokio::test(start_paused = true)]
async fn its_wait_at_its_own_gate_ends_at_once() {
    let layer = GateLayer::edge(2);
    let inner = Gate::builder("route").limit(2).within(layer.gate()).build().unwrap();
    for gate in [layer.gate().clone(), inner] {
        let service = gated(&layer, move |_| {
            let gate = gate.clone();
            async move {
                sleep(ms(10)).await;
                let refused = gate.acquire().await.err().map(|rejected| rejected.reason());
                Response::builder().extension(refused).body(Default::default()).unwrap()
            }
        });
        let began = Instant::now();
        let answers = join_all([call(&service, &[]), call(&service, &[])]).await;
        let was_nested = |it: &Response<_>| it.extensions().get() == Some(&Some(Reason::Nested));
        assert!(answers.iter().any(was_nested));
        assert_eq!(began.elapsed(), ms(10));
    }
}

#[tokio::test]
async fn it_can_return_another_gates_rejection() {
    let gate = Gate::builder("database").limit(1).build().unwrap();
    let _taken = gate.try_acquire().unwrap();
    let handler = async move || -> Result<(), Rejected> { gate.try_acquire().map(drop) };
    let response = Router::new().route("/", get(handler)).oneshot(request(&[])).await.unwrap();
    assert_eq!(response.status(), 503);
    assert_eq!(response.headers()["tidegate-reason"], "full");
    assert!(response.headers().contains_key("retry-after-ms"));
    let body = axum::body::to_bytes(response.into_body(), 4096).await.unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&body).unwrap()["gate"], "database");
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_tells_callers_to_come_back() {
    let layer = GateLayer::edge(1);
    layer.gate().set_limit(0);
    let response = call(&slow(&layer, &Dependency::new(), ms(1)), &[]).await;
    assert_eq!(response.status(), 503);
    assert!(response.headers().contains_key("retry-after"));
}
