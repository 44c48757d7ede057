//! Answers that pause the gate, and what they teach an adaptive limit.

use std::{convert::Infallible, io::Read, time::Duration};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use flate2::{Compression, read::GzEncoder};
use futures_util::{future::join_all, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tidegate::{Gate, Signal};
use tidegate_http::{GateLayer, Pauses};
use tokio::time::{Instant, sleep, timeout};

use crate::dependency::{Gated, call, gated, headers, ms, text};

/// Answers with the request's own headers, under the status in `status`.
fn mirror(layer: &GateLayer) -> Gated {
    gated(layer, async |request| {
        sleep(ms(10)).await;
        let mut response = Response::new(Body::from("answer"));
        if let Some(status) = request.headers().get("status") {
            *response.status_mut() = status.to_str().unwrap().parse().unwrap();
        }
        *response.headers_mut() = request.headers().clone();
        response
    })
}

async fn pause_after(pauses: Pauses, answer: &[(&str, &str)]) -> Option<Duration> {
    let layer = GateLayer::new(Gate::new(4)).pauses(pauses);
    assert_eq!(text(call(&mirror(&layer), answer).await).await, "answer");
    layer.gate().stats().paused_for
}

#[tokio::test(start_paused = true)]
async fn a_429_pauses_for_its_hint_within_bounds() {
    for (hint, pause) in [
        ("1.5", 1500),
        ("86400", 60_000),
        ("1e400", 60_000),
        ("0", 250),
        ("-3", 250),
        ("soon", 250),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 250),
    ] {
        let answer = [("status", "429"), ("retry-after", hint)];
        assert_eq!(pause_after(Pauses::new(), &answer).await, Some(ms(pause)), "{hint}");
    }
    let answer = [("status", "429"), ("retry-after", "9")];
    assert_eq!(pause_after(Pauses::new().max_pause(ms(700)), &answer).await, Some(ms(700)));
    assert_eq!(pause_after(Pauses::new().max_pause(ms(0)), &answer).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_503_pauses_only_with_a_hint_and_when_asked() {
    let (hinted, on) = ([("status", "503"), ("retry-after", "2")], Pauses::new().on_503(true));
    assert_eq!(pause_after(Pauses::new(), &hinted).await, None);
    assert_eq!(pause_after(on, &hinted).await, Some(ms(2000)));
    assert_eq!(pause_after(on, &hinted[..1]).await, None);
}

#[tokio::test(start_paused = true)]
async fn resource_exhausted_pauses_only_with_a_pushback() {
    let answer = [
        ("content-type", "application/grpc"),
        ("grpc-status", "8"),
        ("grpc-retry-pushback-ms", "300"),
    ];
    assert_eq!(pause_after(Pauses::new(), &answer).await, Some(ms(300)));
    assert_eq!(pause_after(Pauses::new(), &answer[..2]).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_403_pauses_only_if_it_says_to_slow_down() {
    let forbidden = async |more: &[(&str, &str)]| {
        pause_after(Pauses::new(), &[&[("status", "403")], more].concat()).await
    };
    let reset = ("x-ratelimit-reset", "9");
    assert_eq!(forbidden(&[("retry-after", "2")]).await, Some(ms(2000)));
    assert_eq!(forbidden(&[reset, ("x-ratelimit-remaining", "0")]).await, Some(ms(9000)));
    assert_eq!(forbidden(&[reset, ("x-ratelimit-remaining", "4999")]).await, None);
    assert_eq!(forbidden(&[]).await, None);
}

/// The pause after a 429 with this body, which comes in two pieces and must arrive whole.
async fn pause_after_body(fields: &'static [(&str, &str)], body: &[u8]) -> Option<Duration> {
    let layer = GateLayer::new(Gate::new(4)).pauses(Pauses::new());
    let sent = Bytes::copy_from_slice(body);
    let service = gated(&layer, move |_| {
        let pieces = [sent.slice(..3), sent.slice(3..)].map(Ok::<_, Infallible>);
        let mut response = with_status(429).map(|_| Body::from_stream(stream::iter(pieces)));
        *response.headers_mut() = headers(fields);
        async { response }
    });
    let response = call(&service, &[]).await;
    let pause = layer.gate().stats().paused_for;
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), body);
    assert_eq!(layer.gate().stats().in_flight, 0);
    pause
}

#[tokio::test(start_paused = true)]
async fn a_hint_in_the_body_is_read_before_the_caller_reads_it() {
    let gemini = r#"{"error":{"code":429,"details":[{"violations":[]},{"retryDelay":"3.5s"}]}}"#;
    assert_eq!(pause_after_body(&[], gemini.as_bytes()).await, Some(ms(3500)));
    assert_eq!(pause_after_body(&[], format!("[{gemini}]").as_bytes()).await, Some(ms(3500)));
    assert_eq!(pause_after_body(&[("retry-after", "1")], gemini.as_bytes()).await, Some(ms(1000)));

    let mut zipped = Vec::new();
    GzEncoder::new(gemini.as_bytes(), Compression::fast()).read_to_end(&mut zipped).unwrap();
    assert_eq!(pause_after_body(&[("content-encoding", "gzip")], &zipped).await, Some(ms(3500)));

    let openai = br#"{"error":{"message":"Limit 30000. Please try again in 1.82s. Visit us."}}"#;
    let quota = &[("x-ratelimit-reset-tokens", "59s")];
    assert_eq!(pause_after_body(quota, openai).await, Some(ms(1820)));
    assert_eq!(pause_after_body(&[], &vec![b'x'; 1 << 20]).await, Some(ms(250)));
}

#[tokio::test(start_paused = true)]
async fn a_429_that_no_wait_will_help_pauses_nobody() {
    for error in [
        r#"{"code":"insufficient_quota"}"#,
        r#"{"type":"insufficient_quota","code":"credit_balance_exhausted"}"#,
        r#"{"code":"project_spend_limit_exceeded"}"#,
        r#"{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}"#,
        r#"{"code":"rate_limit_exceeded","message":"Request too large for a model: Limit 30000"}"#,
    ] {
        let (quota, body) =
            (&[("x-ratelimit-reset-tokens", "9s")], format!(r#"{{"error":{error}}}"#));
        assert_eq!(pause_after_body(quota, body.as_bytes()).await, None, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_whose_body_is_late_or_fails_is_judged_by_its_head() {
    let layer = GateLayer::new(Gate::new(4)).pauses(Pauses::new());
    let service = gated(&layer, async |request| {
        let failure = stream::once(async move {
            sleep(ms(request.headers()["after"].to_str().unwrap().parse().unwrap())).await;
            Err::<Bytes, _>(std::io::Error::other("cut"))
        });
        with_status(429).map(|_| Body::from_stream(failure))
    });
    for after in ["1", "60000"] {
        let response = timeout(ms(1000), call(&service, &[("after", after)])).await.unwrap();
        assert_eq!(layer.gate().stats().paused_for, Some(ms(250)));
        assert_eq!(response.into_body().collect().await.unwrap_err().to_string(), "cut");
    }
}

#[tokio::test(start_paused = true)]
async fn a_servers_own_429_pauses_nothing_by_default() {
    let layer = GateLayer::edge(4);
    assert_eq!(call(&mirror(&layer), &[("status", "429")]).await.status(), 429);
    assert_eq!(layer.gate().stats().paused_for, None);
}

#[tokio::test(start_paused = true)]
async fn a_429_holds_its_keys_waiters_and_no_other_key() {
    let layer = GateLayer::new(Gate::new(1))
        .pauses(Pauses::new())
        .classify(|head, call| Some(call.key(&head.headers["user"])));
    let (service, began) = (mirror(&layer), Instant::now());
    let calls = [
        call(&service, &[("user", "a"), ("status", "429"), ("retry-after", "2")]),
        call(&service, &[("user", "a")]),
        call(&service, &[("user", "b")]),
    ];
    let ended = join_all(calls.map(async |call| {
        text(call.await).await;
        began.elapsed()
    }))
    .await;
    assert!(ended[1] >= ms(2010), "{ended:?}");
    assert_eq!(ended[2], ms(20));
}

#[tokio::test(start_paused = true)]
async fn a_429_counts_although_its_caller_has_left() {
    let layer = GateLayer::new(Gate::new(1)).pauses(Pauses::new());
    let refused = call(&mirror(&layer), &[("status", "429"), ("retry-after", "2")]);
    timeout(ms(1), refused).await.unwrap_err();
    sleep(ms(20)).await;
    assert!(layer.gate().stats().paused_for.is_some());
}

/// The limit that an adaptive gate comes to under a backlog of calls that all end alike.
async fn limit_after(answer: fn() -> Response) -> usize {
    let layer = GateLayer::new(Gate::builder("auto").adaptive(1..=32).seed(1).build().unwrap());
    let service = gated(&layer, move |_| async move {
        sleep(ms(10)).await;
        answer()
    });
    join_all((0..40).map(async |_| {
        for _ in 0..30 {
            text(call(&service, &[]).await).await;
        }
    }))
    .await;
    layer.gate().stats().limit
}

fn with_status(status: u16) -> Response {
    Response::builder().status(status).body("answer".into()).unwrap()
}

fn with_trailer(code: &str) -> Response {
    let frames = [Frame::data("answer".into()), Frame::trailers(headers(&[("grpc-status", code)]))];
    let frames = stream::iter(frames.map(Ok::<Frame<Bytes>, Infallible>));
    Response::new(Body::new(StreamBody::new(frames)))
}

#[tokio::test(start_paused = true)]
async fn statuses_trailers_and_extensions_steer_an_adaptive_limit() {
    let healthy = limit_after(|| with_status(200)).await;
    assert_eq!(limit_after(|| with_trailer("0")).await, healthy);

    let failing = limit_after(|| with_status(500)).await;
    assert_eq!(limit_after(|| with_trailer("13")).await, failing);

    let overloaded = limit_after(|| with_status(503)).await;
    assert_eq!(limit_after(|| with_status(429)).await, overloaded);
    assert_eq!(limit_after(|| with_status(529)).await, overloaded);
    assert_eq!(limit_after(|| with_trailer("8")).await, overloaded);
    let overridden = || {
        let mut response = with_status(200);
        response.extensions_mut().insert(Signal::Overloaded);
        response
    };
    assert_eq!(limit_after(overridden).await, overloaded);

    assert!(overloaded <= failing && failing < healthy, "{overloaded} {failing} {healthy}");
}

#[test]
fn a_callers_mistake_is_not_the_dependencys_failure() {
    for (status, grpc_status, signal) in [
        (404, None, Signal::Invalid),
        (403, None, Signal::Invalid),
        (408, None, Signal::Failed),
        (500, None, Signal::Failed),
        (200, Some("5"), Signal::Invalid),
        (200, Some("13"), Signal::Failed),
    ] {
        let mut response = Response::builder().status(status).body(()).unwrap();
        if let Some(code) = grpc_status {
            *response.headers_mut() =
                headers(&[("content-type", "application/grpc"), ("grpc-status", code)]);
        }
        assert_eq!(tidegate_http::signal_of_head(&response), signal, "{status} {grpc_status:?}");
    }
}
