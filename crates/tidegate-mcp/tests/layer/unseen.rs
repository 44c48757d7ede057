//! Tools that work on after their callers have gone. The server does the counting.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};

use super::*;

/// What a server says when a call is cancelled. None of them stops the tool.
#[derive(Clone, Copy, Debug)]
enum OnCancel {
    Nothing,
    Error,
    ToolError,
}

/// Runs each call for `length`, but fails call 0 at once. Returns the calls running, and their peak.
fn serve(
    mut arrivals: mpsc::UnboundedReceiver<Arrival>,
    length: Duration,
    on_cancel: OnCancel,
) -> Arc<Mutex<(u32, u32)>> {
    let counts = Arc::new(Mutex::new((0, 0)));
    let seen = counts.clone();
    let failed = |id: &Value| json!({"jsonrpc": "2.0", "id": id, "result": {"isError": true}});
    tokio::spawn(async move {
        let streams = Arc::new(Mutex::new(std::collections::HashMap::new()));
        while let Some(arrival) = arrivals.recv().await {
            let id = arrival.message["id"].clone();
            if id == 0 {
                arrival.json(200, &failed(&id));
            } else if id.is_null() {
                let id = &arrival.message["params"]["requestId"];
                let stream: Option<mpsc::UnboundedSender<_>> = streams.lock().unwrap().remove(id);
                let said = match on_cancel {
                    OnCancel::Nothing => None,
                    OnCancel::Error => Some(json!({"jsonrpc": "2.0", "id": id, "error": {}})),
                    OnCancel::ToolError => Some(failed(id)),
                };
                stream.zip(said).map(|(stream, said)| stream.send(event(&said)));
                arrival.begin(202, &[]);
            } else {
                streams.lock().unwrap().insert(id.clone(), arrival.begin(200, &[EVENTS]));
                let (counts, streams) = (counts.clone(), streams.clone());
                tokio::spawn(async move {
                    let running = counts.lock().unwrap().0 + 1;
                    let peak = counts.lock().unwrap().1.max(running);
                    *counts.lock().unwrap() = (running, peak);
                    sleep(length).await;
                    counts.lock().unwrap().0 -= 1;
                    streams.lock().unwrap().remove(&id).map(|it| it.send(event(&done(id))));
                });
            }
        }
    });
    seen
}

/// Makes a call, and cancels it if it has no answer within `patience`.
async fn try_call(client: &Client, id: u32, patience: Duration) {
    let response = client.post(&call(id));
    let mut reading = tokio::spawn(async { text(response.await.unwrap()).await });
    if timeout(patience, &mut reading).await.is_err() {
        let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled",
            "params": {"requestId": id}});
        client.post(&cancel).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_of_40_s_that_is_cancelled_at_7_s_and_tried_again_stays_within_the_limit() {
    for on_cancel in [OnCancel::Nothing, OnCancel::Error, OnCancel::ToolError] {
        let gate = Gate::new(4);
        let (client, arrivals) = connect(&gate);
        let counts = serve(arrivals, Duration::from_secs(40), on_cancel);
        let patience = Duration::from_secs(7);
        try_call(&client, 0, patience).await;
        for round in 0..100 {
            let calls = (1..=4).map(|id| try_call(&client, 4 * round + id, patience));
            futures_util::future::join_all(calls).await;
        }
        assert_eq!(counts.lock().unwrap().1, 4, "{on_cancel:?}");
        assert!(gate.stats().admitted > 12, "the slots came back");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_whose_caller_has_left_loses_its_slot_and_its_connection_in_a_minute() {
    let gate = Gate::new(1);
    let (client, mut arrivals) = connect(&gate);
    for id in 0..10 {
        let response = client.post(&call(id));
        let arrival = arrivals.recv().await.unwrap();
        sleep(Duration::from_millis(100)).await;
        arrival.json(200, &done(id));
        text(response.await.unwrap()).await;
    }
    let (response, start) = (client.post(&call(1)), Instant::now());
    let stream = arrivals.recv().await.unwrap().begin(200, &[EVENTS]);
    drop(response.await);
    stream.closed().await;
    gate.idle().await;
    assert_eq!(start.elapsed().as_secs(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_connection_is_lost_before_its_answer_keeps_its_slot() {
    let gate = Gate::new(1);
    let (client, mut arrivals) = connect(&gate);
    let (response, start) = (client.post(&call(1)), Instant::now());
    let lost = Response::builder().status(502).extension(tidegate_http::StillRunning);
    let _ = arrivals.recv().await.unwrap().respond.send(lost.body(ServerBody::default()).unwrap());
    assert_eq!(response.await.unwrap().status(), 502);
    gate.idle().await;
    assert_eq!(start.elapsed().as_secs(), 60);
}
