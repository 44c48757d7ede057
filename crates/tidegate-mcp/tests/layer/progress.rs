//! What a waiting call that asked for progress hears.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::*;

fn asking() -> Value {
    let mut call = call(2);
    call["params"]["_meta"] = json!({"progressToken": 7});
    call
}

/// Lets the call wait for `seconds`, and has `answer` play the server. Returns the response's status,
/// and the second in which each of its events came.
async fn heard(seconds: u64, answer: impl AsyncFnOnce(Arrival)) -> (u16, Vec<(u64, Value)>) {
    let gate = Gate::builder("t").limit(1).max_wait(Duration::from_secs(45)).build().unwrap();
    let (client, mut arrivals) = connect(&gate);
    let (running, start) = (gate.try_acquire().unwrap(), Instant::now());
    let response = client.post(&asking());
    let reading = tokio::spawn(async move {
        let (head, body) = response.await.unwrap().into_parts();
        let (mut pieces, mut unread, mut events) = (body.into_data_stream(), String::new(), vec![]);
        while let Some(piece) = pieces.next().await {
            unread.push_str(std::str::from_utf8(&piece.unwrap()).unwrap());
            while let Some(end) = unread.find("\n\n") {
                let event: String = unread.drain(..end + 2).collect();
                let data = event.split_once("data: ").map(|it| serde_json::from_str(it.1).unwrap());
                events.extend(data.map(|message| (start.elapsed().as_secs(), message)));
            }
        }
        (head.status.as_u16(), events)
    });
    sleep(Duration::from_secs(seconds)).await;
    if gate.stats().queued == 1 {
        drop(running);
        answer(arrivals.recv().await.unwrap()).await;
    }
    reading.await.unwrap()
}

fn seconds(events: &[(u64, Value)]) -> Vec<u64> {
    events.iter().map(|(second, _)| *second).collect()
}

#[tokio::test(start_paused = true)]
async fn notices_come_every_ten_seconds_and_at_the_start_and_rise_to_the_servers_own() {
    let own = json!({"jsonrpc": "2.0", "method": "notifications/progress",
        "params": {"progressToken": 7, "progress": 0}});
    let (_, events) = heard(32, async |arrival| {
        let stream = arrival.begin(200, &[EVENTS]);
        stream.send(event(&own)).unwrap();
        sleep(Duration::from_secs(32)).await;
        stream.send(event(&done(2))).unwrap();
    })
    .await;
    assert_eq!(seconds(&events), [11, 20, 30, 32, 32, 64]);
    assert_eq!([&events[4].1, &events[5].1], [&own, &done(2)]);
    let values = events[..5].iter().map(|(_, it)| it["params"]["progress"].as_f64().unwrap());
    assert!(values.is_sorted_by(|a, b| a < b));
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_in_plain_json_follows_the_notice_as_an_event() {
    let (_, events) = heard(5, async |arrival| {
        sleep(Duration::from_secs(58)).await;
        arrival.json(200, &done(2));
    })
    .await;
    assert_eq!((seconds(&events), &events[1].1), (vec![6, 63], &done(2)));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_keeps_its_status_until_a_notice_has_gone_and_then_comes_as_an_error() {
    let unauthorized = async |arrival: Arrival| arrival.json(401, &json!({"error": "expired"}));
    assert_eq!(heard(9, unauthorized).await, (401, vec![]));
    let (_, error) = heard(15, unauthorized).await.1.pop().unwrap();
    assert!(error["id"] == 2 && error["error"]["message"].to_string().contains("401"), "{error}");

    let own = json!({"jsonrpc": "2.0", "id": 2, "error": {"code": -32602, "message": "no"}});
    assert_eq!(heard(15, async |arrival| arrival.json(400, &own)).await.1.pop().unwrap().1, own);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_follows_the_notices_and_a_call_that_hardly_waits_hears_none() {
    let (_, events) = heard(50, async |_| unreachable!()).await;
    assert_eq!(seconds(&events), [11, 20, 30, 40, 45]);
    assert_eq!(events[4].1["result"]["_meta"]["tidegate/rejection"]["reason"], "timeout");

    let gate = Gate::new(1);
    let (client, mut arrivals) = connect(&gate);
    let response = client.post(&asking());
    arrivals.recv().await.unwrap().begin(200, &[EVENTS]).send(event(&done(2))).unwrap();
    assert_eq!(text(response.await.unwrap()).await, event(&done(2)));
}
