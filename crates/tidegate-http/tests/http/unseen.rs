//! Work that the gate cannot see end. The servers here work on until their writes fail.

use std::time::Duration;

use axum::{extract::Request, response::Response};
use futures_util::future::join_all;
use http::Method;
use http_body_util::BodyExt;
use tidegate::Gate;
use tidegate_http::{GateLayer, StillRunning};
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt};

use crate::dependency::{Dependency, Gated, call, gated, ms, request, slow, stream};

const MINUTE: Duration = Duration::from_secs(60);

fn layer() -> GateLayer {
    GateLayer::new(Gate::new(4))
}

/// Teaches the gate that its calls last 100 ms.
async fn with_history(layer: GateLayer) -> GateLayer {
    let quick = slow(&layer, &Dependency::new(), ms(100));
    for _ in 0..20 {
        call(&quick, &[]).await.into_body().collect().await.unwrap();
    }
    layer
}

/// Sends its head at once, and then a write after each of `gaps`. It stops at its second write to a
/// closed connection, as over TCP.
fn model(layer: &GateLayer, dependency: &Dependency, gaps: Vec<Duration>) -> Gated {
    let dependency = dependency.clone();
    gated(layer, move |_| {
        let ((chunks, body), busy, gaps) = (stream(), dependency.enter(), gaps.clone());
        tokio::spawn(async move {
            let mut failed = 0;
            for gap in gaps {
                sleep(gap).await;
                failed += usize::from(chunks.send(Ok("token".into())).await.is_err());
                if failed == 2 {
                    break;
                }
            }
            drop(busy);
        });
        async { Response::new(body) }
    })
}

/// Reads the whole answer to a call with `method`, or leaves after `patience`.
async fn read_for(service: &Gated, method: Method, patience: Duration) {
    let mut request: Request = request(&[]);
    *request.method_mut() = method;
    let whole =
        async { service.clone().oneshot(request).await.unwrap().into_body().collect().await };
    let _ = timeout(patience, whole).await;
}

/// Four callers leave after 2 s and come again, for two minutes.
async fn impatient_callers(service: &Gated, method: &Method) {
    let caller = async |_| {
        for _ in 0..60 {
            read_for(service, method.clone(), ms(2000)).await;
        }
    };
    join_all((0..4).map(caller)).await;
}

#[tokio::test(start_paused = true)]
async fn a_late_first_token_does_not_raise_the_peak_whatever_the_gate_has_seen() {
    for (first_token, method) in [(10, Method::POST), (30, Method::POST), (30, Method::GET)] {
        for layer in [layer(), with_history(layer()).await] {
            let dependency = Dependency::new();
            let gaps = [vec![ms(first_token * 1000)], vec![ms(50); 1000]].concat();
            impatient_callers(&model(&layer, &dependency, gaps), &method).await;
            let counts = dependency.counts();
            assert_eq!(counts.peak, 4, "{first_token} s");
            assert!(counts.started as u64 >= 4 * 120 / (first_token + 2), "{counts:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nor_does_a_server_that_thinks_after_its_first_write_or_writes_slowly() {
    let thinking = [vec![ms(0), ms(30_000)], vec![ms(50); 1000]].concat();
    let slow = [vec![ms(0), ms(0)], vec![ms(4000); 10]].concat();
    for gaps in [thinking, slow] {
        let dependency = Dependency::new();
        impatient_callers(&model(&layer(), &dependency, gaps), &Method::POST).await;
        assert_eq!(dependency.counts().peak, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_subscription_does_not_keep_its_slot_for_long() {
    for (gaps, longest) in
        [(vec![ms(0), MINUTE * 60], ms(5100)), (vec![MINUTE * 60], MINUTE + ms(100))]
    {
        let layer = layer();
        read_for(&model(&layer, &Dependency::new(), gaps), Method::GET, ms(10_000)).await;
        timeout(longest, layer.gate().idle()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn hung_calls_lose_their_slots_after_a_minute_and_only_a_handler_runs_on() {
    for (layer, running) in [(layer(), 4), (layer().forwarding(), 0)] {
        let (layer, dependency) = (with_history(layer).await, Dependency::new());
        let (hanging, began) = (slow(&layer, &dependency, MINUTE * 60), Instant::now());
        join_all((0..4).map(|_| read_for(&hanging, Method::POST, ms(1000)))).await;
        layer.gate().idle().await;
        assert!((MINUTE..MINUTE + ms(1000)).contains(&began.elapsed()), "{:?}", began.elapsed());
        assert_eq!(dependency.counts().running, running);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_grpc_stream_with_no_head_does_not_shut_even_a_new_gate_for_long() {
    let (layer, dependency) = (layer().forwarding(), Dependency::new());
    let mut request = request(&[("content-type", "application/grpc")]);
    *request.method_mut() = Method::POST;
    let silent = slow(&layer, &dependency, MINUTE * 60).oneshot(request);
    timeout(ms(1000), silent).await.unwrap_err();
    timeout(MINUTE + ms(100), layer.gate().idle()).await.unwrap();
    assert_eq!(dependency.counts().running, 0);
}

#[tokio::test(start_paused = true)]
async fn slots_stay_busy_with_real_work_when_a_fifth_of_callers_leave() {
    let (layer, dependency) = (layer(), Dependency::new());
    let service = model(&layer, &dependency, [vec![ms(500)], vec![ms(50); 50]].concat());
    let mut random = fastrand::Rng::with_seed(14);
    let patiences: Vec<_> =
        (0..1000).map(|call| (call % 5 == 0).then(|| ms(random.u64(..3000)))).collect();
    let caller = async |patiences: &[Option<Duration>]| {
        for patience in patiences {
            // Its patience starts when its call does, so that it leaves a running call.
            let mut request = request(&[]);
            *request.method_mut() = Method::POST;
            let body = service.clone().oneshot(request).await.unwrap().into_body();
            let _ = timeout(patience.unwrap_or(MINUTE), body.collect()).await;
        }
    };
    let sampled = async {
        let mut busy = 0;
        for _ in 0..40_000 {
            sleep(ms(10)).await;
            busy += dependency.counts().running;
        }
        busy as f64 / 40_000.0 / 4.0
    };
    let (_, share) = tokio::join!(join_all(patiences.chunks(125).map(caller)), sampled);
    println!("the dependency's slots were {share:.3} busy");
    assert!(share >= 0.85 && dependency.counts().peak == 4, "{share}");
}

/// A handler whose remote work takes a second, and goes on if the handler is dropped.
async fn remote_work(dependency: Dependency) -> Result<Response, BoxError> {
    let busy = dependency.enter();
    tokio::spawn(async move {
        sleep(ms(1000)).await;
        drop(busy);
    })
    .await?;
    Ok(Response::default())
}

/// The dependency's peak under 40 callers, 20 ms apart, of the service that `stack` makes.
async fn peak_behind<S, T>(stack: impl Fn(Remote) -> S) -> usize
where
    S: tower::Service<Request, Response = T> + Clone,
{
    let dependency = Dependency::new();
    let counted = dependency.clone();
    let service = stack(Remote::new(tower::service_fn(move |_| remote_work(counted.clone()))));
    join_all((0..40).map(async |caller| {
        sleep(ms(caller * 20)).await;
        drop(service.clone().oneshot(request(&[])).await);
    }))
    .await;
    dependency.counts().peak
}

type Remote = tower::util::BoxCloneService<Request, Response, BoxError>;

#[tokio::test(start_paused = true)]
async fn no_order_of_a_timeout_and_the_layer_passes_the_limit() {
    let (stack, short) = (ServiceBuilder::new, ms(50));
    let own = peak_behind(|remote| layer().timeout(short).layer(remote)).await;
    let outside = peak_behind(|remote| stack().timeout(short).layer(layer()).service(remote)).await;
    let inside = peak_behind(|remote| stack().layer(layer()).timeout(short).service(remote)).await;
    assert_eq!([own, outside, inside], [4; 3]);

    let as_408 = || Response::builder().status(408).body(Default::default());
    let marked =
        || Response::builder().status(504).extension(StillRunning).body(Default::default());
    for answer in [as_408 as fn() -> http::Result<Response>, marked] {
        let handled = move |result: Result<Response, BoxError>| {
            result.or_else(|_| answer().map_err(BoxError::from))
        };
        let service =
            |remote| stack().layer(layer()).map_result(handled).timeout(short).service(remote);
        assert_eq!(peak_behind(service).await, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn the_layers_timeout_covers_the_wait_and_the_call() {
    let layer = GateLayer::new(Gate::new(1)).timeout(ms(300));
    let (service, began) = (slow(&layer, &Dependency::new(), ms(1000)), Instant::now());
    let (running, waiting) = tokio::join!(call(&service, &[]), call(&service, &[]));
    assert_eq!((running.status().as_u16(), began.elapsed()), (504, ms(300)));
    assert_eq!(waiting.headers()["tidegate-reason"], "deadline");
    assert_eq!(layer.gate().stats().in_flight, 1);
}
