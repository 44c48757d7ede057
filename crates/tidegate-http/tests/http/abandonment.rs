//! What happens when the caller leaves.

use std::time::Duration;

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::future::join_all;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tidegate::{Abandon, Builder, Gate};
use tidegate_http::{DEFAULT_CALL_TIMEOUT, GateLayer, Unseen};
use tokio::time::{Instant, sleep, timeout};
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::dependency::{Dependency, Gated, call, gated, ms, request, slow, stream};

fn layer(set: impl FnOnce(Builder) -> Builder) -> GateLayer {
    GateLayer::new(set(Gate::builder("test").limit(1)).build().unwrap())
}

/// How long the permit stays from now, and the counts of abandoned and of unseen calls.
async fn aftermath(layer: &GateLayer) -> (Duration, u64, u64) {
    let began = Instant::now();
    layer.gate().idle().await;
    let stats = layer.gate().stats();
    (began.elapsed(), stats.abandoned, stats.released_unseen)
}

/// Streams this many events, and stops at its second write to a closed connection, as over TCP.
fn events(layer: &GateLayer, dependency: &Dependency, count: usize, gap: Duration) -> Gated {
    let dependency = dependency.clone();
    gated(layer, move |_| {
        let ((chunks, body), busy) = (stream(), dependency.enter());
        tokio::spawn(async move {
            let mut failed = 0;
            for _ in 0..count {
                sleep(gap).await;
                failed += usize::from(chunks.send(Ok("event".into())).await.is_err());
                if failed == 2 {
                    break;
                }
            }
            drop(busy);
        });
        async { Response::new(body) }
    })
}

async fn leave_after(service: &Gated, frames: usize) {
    let mut body = call(service, &[]).await.into_body();
    for _ in 0..frames {
        body.frame().await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_do_not_raise_the_peak() {
    let (layer, dependency) = (layer(|gate| gate.limit(4)), Dependency::new());
    let service = slow(&layer, &dependency, ms(1000));
    join_all((0..200).map(async |client| {
        sleep(ms(client * 20)).await;
        timeout(ms(100), call(&service, &[])).await.unwrap_err();
    }))
    .await;
    layer.gate().idle().await;
    let (counts, stats) = (dependency.counts(), layer.gate().stats());
    assert_eq!(counts.peak, 4);
    assert_eq!((stats.abandoned, stats.left), (counts.started as u64, 200 - counts.started as u64));
    assert_eq!(stats.released_unseen, 0);
}

#[tokio::test(start_paused = true)]
async fn a_running_call_is_finished_cancelled_or_capped_as_the_gate_says() {
    for (layer, lasts, expected) in [
        (layer(|gate| gate), ms(1000), (ms(900), 1, 0)),
        (layer(|gate| gate.on_abandon(Abandon::Cancel)), ms(1000), (ms(0), 1, 0)),
        (layer(|gate| gate.call_timeout(ms(300))), ms(1000), (ms(300), 1, 1)),
        (layer(|gate| gate.call_timeout(Duration::MAX)), ms(500_000), (ms(499_900), 1, 0)),
    ] {
        let dependency = Dependency::new();
        timeout(ms(100), call(&slow(&layer, &dependency, lasts), &[])).await.unwrap_err();
        assert_eq!(aftermath(&layer).await, expected);
        assert_eq!(dependency.counts().running, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_never_ends_is_dropped_at_the_default_call_timeout() {
    let (layer, dependency) = (layer(|gate| gate), Dependency::new());
    timeout(ms(100), call(&slow(&layer, &dependency, ms(86_400_000)), &[])).await.unwrap_err();
    // With no history, that is also the age at which it is hung.
    assert_eq!(aftermath(&layer).await, (DEFAULT_CALL_TIMEOUT - ms(100), 1, 1));
    sleep(ms(101)).await;
    assert_eq!(dependency.counts().running, 0);
}

#[tokio::test(start_paused = true)]
async fn a_cut_stream_keeps_its_permit_until_the_server_has_stopped() {
    for (gap, read) in [(5, 50), (200, 0), (200, 1), (200, 20), (450, 0), (1500, 3)] {
        let (layer, dependency) = (layer(|gate| gate), Dependency::new());
        leave_after(&events(&layer, &dependency, usize::MAX, ms(gap)), read).await;
        let (linger, abandoned, unseen) = aftermath(&layer).await;
        assert_eq!((dependency.counts().running, abandoned, unseen), (0, 1, 1), "{gap} {read}");
        let longest = if read < 3 { gap * 6 } else { gap * 3 }.max(270);
        assert!(linger <= ms(longest), "{gap} {read}: {linger:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_stream_is_drained_or_dropped_as_the_gate_says() {
    for (layer, expected) in [
        (layer(|gate| gate.on_abandon(Abandon::Drain)), (ms(9900), 1, 0)),
        (layer(|gate| gate.on_abandon(Abandon::Drain).call_timeout(ms(2050))), (ms(2050), 1, 1)),
        (layer(|gate| gate.on_abandon(Abandon::Cancel)), (ms(0), 1, 0)),
    ] {
        leave_after(&events(&layer, &Dependency::new(), 100, ms(100)), 1).await;
        assert_eq!(aftermath(&layer).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_begins_after_its_caller_left_is_closed() {
    let layer = layer(|gate| gate);
    let (chunks, body) = stream();
    let body = std::sync::Arc::new(std::sync::Mutex::new(Some(body)));
    let service = gated(&layer, move |_| {
        let body = body.lock().unwrap().take().unwrap();
        async {
            sleep(ms(500)).await;
            Response::new(body)
        }
    });
    timeout(ms(100), call(&service, &[])).await.unwrap_err();
    let writing = async {
        while chunks.send(Ok("event".into())).await.is_ok() {
            sleep(ms(100)).await;
        }
    };
    timeout(ms(1000), writing).await.unwrap();
    let (linger, abandoned, unseen) = aftermath(&layer).await;
    assert_eq!((abandoned, unseen), (1, 1));
    assert!((ms(100)..=ms(250)).contains(&linger), "{linger:?}");
}

#[tokio::test(start_paused = true)]
async fn an_unread_answer_that_is_complete_does_not_linger() {
    let layer = layer(|gate| gate);
    drop(call(&slow(&layer, &Dependency::new(), ms(1)), &[]).await);
    assert_eq!((layer.gate().stats().in_flight, layer.gate().stats().abandoned), (0, 0));

    leave_after(&events(&layer, &Dependency::new(), 3, ms(1)), 0).await;
    assert_eq!(aftermath(&layer).await, (ms(3), 1, 0));
}

#[tokio::test]
async fn a_body_that_is_always_ready_is_not_read_for_ever() {
    for on_abandon in [Abandon::Finish, Abandon::Drain] {
        let layer = layer(|gate| gate.on_abandon(on_abandon).call_timeout(ms(30)));
        let service = gated(&layer, async |_| {
            let endless = futures_util::stream::repeat_with(|| Ok::<_, std::io::Error>(""));
            Response::new(Body::from_stream(endless))
        });
        leave_after(&service, 1).await;
        assert_eq!(aftermath(&layer).await.2, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_ends_the_call() {
    let layer = layer(|gate| gate);
    let in_handler = gated(&layer, async |_| panic!("in the handler"));
    let in_body = gated(&layer, async |_| {
        let frames = futures_util::stream::repeat_with(|| -> std::io::Result<&str> { panic!() });
        Response::new(Body::from_stream(frames))
    });
    for service in [in_handler, in_body] {
        let task = tokio::spawn(async move { leave_after(&service, 1).await });
        assert!(task.await.unwrap_err().is_panic());
        assert_eq!(aftermath(&layer).await, (ms(0), 0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_can_say_that_it_gave_up() {
    let layer = layer(|gate| gate);
    let service = gated(&layer, async |_| {
        Response::builder().status(504).extension(Unseen).body("late".into()).unwrap()
    });
    let _response = call(&service, &[]).await;
    assert_eq!(aftermath(&layer).await, (ms(0), 0, 1));

    let in_body = layer.layer(service_fn(async |_| {
        let frames = futures_util::stream::iter([Err::<Frame<Bytes>, BoxError>(Unseen.into())]);
        Ok::<_, BoxError>(Response::new(StreamBody::new(frames)))
    }));
    in_body.oneshot(request(&[])).await.unwrap().into_body().collect().await.unwrap_err();
    assert_eq!(aftermath(&layer).await, (ms(0), 0, 2));
}

#[test]
fn permits_return_when_the_runtime_goes() {
    let layer = layer(|gate| gate.limit(3));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let outlives_it = runtime.block_on(async {
        let service = slow(&layer, &Dependency::new(), ms(60_000));
        tokio::spawn(call(&service, &[]));
        timeout(ms(1), call(&service, &[])).await.unwrap_err();
        call(&events(&layer, &Dependency::new(), 9, ms(60_000)), &[]).await
    });
    assert_eq!(layer.gate().stats().in_flight, 3);
    drop(runtime);
    drop(outlives_it);
    assert_eq!(layer.gate().stats().in_flight, 0);
}
