use axum::response::Response;
use tidegate::{Gate, Reason};
use tidegate_http::{GateLayer, Origin};
use tokio::time::{Instant, sleep};

use crate::dependency::{Dependency, call, gated, ms, slow, text};

/// What the service is told in this header, by a call that waits this long.
async fn passed_on(name: &'static str, value: &str, wait: u64) -> String {
    let layer = GateLayer::new(Gate::new(1));
    let service = gated(&layer, move |request| async move {
        Response::new(request.headers()[name].as_bytes().to_vec().into())
    });
    if wait > 0 {
        let permit = layer.gate().try_acquire().unwrap();
        tokio::spawn(async move {
            sleep(ms(wait)).await;
            drop(permit);
        });
    }
    text(call(&service, &[(name, value)]).await).await
}

#[tokio::test(start_paused = true)]
async fn time_spent_waiting_is_taken_off_what_is_passed_on() {
    assert_eq!(passed_on("tidegate-timeout", "1.5s", 400).await, "1100ms");
    assert_eq!(passed_on("grpc-timeout", "2S", 400).await, "1600000u");
    assert_eq!(passed_on("grpc-timeout", "1H", 400).await, "3599600m");
    assert_eq!(passed_on("tidegate-timeout", "1.5s", 0).await, "1.5s");
}

#[tokio::test(start_paused = true)]
async fn enormous_timeouts_are_cut_to_a_year() {
    assert_eq!(passed_on("grpc-timeout", "99999999H", 1000).await, "31535999S");
    assert_eq!(passed_on("tidegate-timeout", "500000000000y", 1000).await, "31535999000ms");
}

#[tokio::test(start_paused = true)]
async fn an_sdks_timeout_may_be_signed_and_is_passed_on_as_it_came() {
    for name in ["x-stainless-read-timeout", "x-stainless-timeout"] {
        for value in ["600", "1e400", "NOT_GIVEN"] {
            assert_eq!(passed_on(name, value, 400).await, value);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_node_rounded_down_bounds_the_wait_and_fails_no_call_that_is_in_time() {
    let (layer, dependency) = (GateLayer::new(Gate::new(1)), Dependency::new());
    for (stated, lasts, status) in [("0", 900, 200), ("1", 1900, 200), ("1", 2100, 504)] {
        let service = slow(&layer, &dependency, ms(lasts));
        assert_eq!(call(&service, &[("x-stainless-timeout", stated)]).await.status(), status);
    }
    layer.gate().idle().await;
    let (_held, began) = (layer.gate().try_acquire().unwrap(), Instant::now());
    let refused = call(&slow(&layer, &dependency, ms(1)), &[("x-stainless-timeout", "3")]).await;
    assert_eq!((refused.status().as_u16(), began.elapsed()), (503, ms(3000)));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_refused_at_the_earliest_of_its_deadlines() {
    let (layer, dependency) = (GateLayer::new(Gate::new(1)), Dependency::new());
    let service = slow(&layer, &dependency, ms(10));
    let _held = layer.gate().try_acquire().unwrap();
    for stated in [
        &[("tidegate-timeout", "300ms")][..],
        &[("tidegate-timeout", "2s"), ("grpc-timeout", "300m")],
        &[("tidegate-timeout", "2s"), ("tidegate-timeout", "300ms")],
        &[("x-stainless-read-timeout", "0.3")],
    ] {
        let began = Instant::now();
        assert_eq!(call(&service, stated).await.status(), 503);
        assert_eq!(began.elapsed(), ms(300), "{stated:?}");
    }
    assert_eq!(dependency.counts().started, 0);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_that_has_passed_starts_nothing() {
    let (layer, dependency) = (GateLayer::new(Gate::new(1)), Dependency::new());
    let response = call(&slow(&layer, &dependency, ms(1)), &[("tidegate-timeout", "0ms")]).await;
    assert_eq!(response.body().origin(), Origin::Rejected(Reason::Deadline));
    assert_eq!(dependency.counts().started, 0);
}

#[tokio::test(start_paused = true)]
async fn at_its_deadline_a_running_call_gets_504_and_keeps_its_permit() {
    let (layer, dependency) = (GateLayer::new(Gate::new(1)), Dependency::new());
    let (service, began) = (slow(&layer, &dependency, ms(1000)), Instant::now());

    let response = call(&service, &[("tidegate-timeout", "200ms")]).await;
    assert_eq!((response.status().as_u16(), began.elapsed()), (504, ms(200)));
    assert_eq!(response.body().origin(), Origin::DeadlinePassed);
    assert_eq!((layer.gate().stats().in_flight, dependency.counts().running), (1, 1));

    layer.gate().idle().await;
    assert_eq!(began.elapsed(), ms(1000));

    let grpc = [("content-type", "application/grpc+proto"), ("grpc-timeout", "200m")];
    assert_eq!(call(&service, &grpc).await.headers()["grpc-status"], "4");
}

#[tokio::test(start_paused = true)]
async fn a_read_timeout_does_not_refuse_a_stream_that_lasts_longer() {
    let layer = GateLayer::new(Gate::new(1));
    for _ in 0..20 {
        let _long_stream = layer.gate().acquire().await.unwrap();
        sleep(ms(20_000)).await;
    }
    let service = slow(&layer, &Dependency::new(), ms(10));
    let held = layer.gate().try_acquire().unwrap();
    let waiter = tokio::spawn(call(&service, &[("x-stainless-read-timeout", "5")]));
    sleep(ms(1000)).await;
    drop(held);
    assert_eq!(waiter.await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_malformed_timeout_is_a_400_that_names_it() {
    let (layer, dependency) = (GateLayer::new(Gate::new(1)), Dependency::new());
    let service = slow(&layer, &dependency, ms(1));
    for (name, values) in [
        ("tidegate-timeout", ["1500", "-1s", "soon", "", "18446744073709551615s 1000ms"]),
        ("grpc-timeout", ["100", "+1S", "123456789m", "é", "1.5S"]),
    ] {
        for value in values {
            let response = call(&service, &[(name, value)]).await;
            assert_eq!(response.status(), 400, "{name}: {value}");
            assert!(text(response).await.contains(&format!("the {name} header is not a timeout")));
        }
    }
    assert_eq!(dependency.counts().started, 0);
    assert_eq!(call(&service, &[("x-stainless-read-timeout", "None")]).await.status(), 200);
}
