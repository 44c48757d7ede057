//! The layer as a tower service.

use std::{convert::Infallible, sync::Arc, sync::Mutex};

use axum::{body::Body, extract::Request, response::Response};
use futures_util::future::join_all;
use tidegate::{Gate, Policy, Reason};
use tidegate_http::{GateLayer, Origin};
use tokio::time::sleep;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::dependency::{Dependency, call, gated, ms, request, slow, text};

#[tokio::test(start_paused = true)]
async fn ready_clones_hold_nothing_here_or_further_in() {
    let layer = GateLayer::new(Gate::new(1));
    let inner = service_fn(async |_: Request| Ok::<_, Infallible>(Response::new(Body::empty())));
    let service = ServiceBuilder::new().layer(layer.clone()).concurrency_limit(1).service(inner);
    let mut clones = vec![service.clone(); 10];
    for clone in &mut clones {
        clone.ready().await.unwrap();
    }
    assert_eq!(layer.gate().stats().available, 1);
    assert_eq!(service.oneshot(request(&[])).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn an_inner_service_that_is_not_ready_is_waited_for() {
    let dependency = Dependency::new();
    let inner = slow(&GateLayer::new(Gate::new(9)), &dependency, ms(10));
    let layer = GateLayer::new(Gate::new(3));
    let mut service = ServiceBuilder::new().layer(layer).concurrency_limit(1).service(inner);
    let calls: Vec<_> = (0..6).map(|_| service.call(request(&[]))).collect();
    let statuses = join_all(calls.into_iter().map(async |call| call.await.unwrap().status())).await;
    assert_eq!(statuses, [200; 6]);
    assert_eq!(dependency.counts().peak, 1);
}

#[tokio::test(start_paused = true)]
async fn an_inner_error_passes_through_and_frees_the_slot() {
    let layer = GateLayer::new(Gate::new(1));
    let service = layer.layer(service_fn(async |_: Request| Err::<Response, _>("refused")));
    assert_eq!(service.oneshot(request(&[])).await.unwrap_err(), "refused");
    assert_eq!(layer.gate().stats().available, 1);
}

#[tokio::test(start_paused = true)]
async fn a_closure_gives_priority_weight_and_exemption() {
    let layer = GateLayer::new(Gate::new(2)).classify(|head, call| {
        match head.headers["kind"].to_str().unwrap() {
            "health" => None,
            "urgent" => Some(call.priority(1).weight(2)),
            "huge" => Some(call.weight(3)),
            _ => Some(call.weight(2)),
        }
    });
    let order = Arc::new(Mutex::new(Vec::new()));
    let seen = order.clone();
    let service = gated(&layer, move |request| {
        seen.lock().unwrap().push(request.headers()["kind"].clone());
        async {
            sleep(ms(10)).await;
            Response::default()
        }
    });
    let kinds = ["first", "batch", "urgent", "health", "huge"];
    let answers = join_all(kinds.map(|kind| call(&service, &[("kind", kind)]))).await;
    assert_eq!(*order.lock().unwrap(), ["first", "health", "urgent", "batch"]);
    assert_eq!(answers[4].status(), 413);
    assert_eq!(layer.gate().stats().admitted, 3);
}

#[tokio::test(start_paused = true)]
async fn a_closure_renders_rejections_on_arrival_and_after_a_wait() {
    for (policy, reason) in
        [(Policy::Shed, Reason::Full), (Policy::Timeout(ms(5)), Reason::Timeout)]
    {
        let gate = Gate::builder("test").limit(1).policy(policy).build().unwrap();
        let _held = gate.try_acquire().unwrap();
        let layer = GateLayer::new(gate).render(|rejected, head| {
            let page = format!("{} {}", head.method, rejected.reason());
            Response::builder().status(529).body(page.into()).unwrap()
        });
        let response = call(&slow(&layer, &Dependency::new(), ms(1)), &[]).await;
        assert_eq!(response.status(), 529);
        assert_eq!(response.body().origin(), Origin::Rejected(reason));
        assert_eq!(text(response).await, format!("GET {reason}"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_permit_returns_with_a_101_unless_the_tunnel_takes_it() {
    let layer = GateLayer::new(Gate::new(1));
    let service =
        gated(&layer, async |_| Response::builder().status(101).body(Body::empty()).unwrap());
    drop(call(&service, &[]).await);
    assert_eq!(layer.gate().stats().in_flight, 0);

    let tunnel = call(&service, &[]).await.into_body().take_permit();
    assert_eq!(layer.gate().stats().in_flight, 1);
    drop(tunnel);
    assert_eq!((layer.gate().stats().in_flight, layer.gate().stats().abandoned), (0, 0));
}
