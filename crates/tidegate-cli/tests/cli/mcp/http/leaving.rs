//! Cancellations and broken connections, which mean different things in the two eras.

use serde_json::json;

use super::{SESSION, Web};
use crate::{harness::full, mcp::rig::*};

#[tokio::test]
async fn a_call_that_is_cancelled_or_left_while_it_waits_never_arrives() {
    let mut web = Web::start("--limit 1").await;
    let (_reply, running) = web.up(&call(1, "t")).await;
    let (cancelled, left) = (web.post(&call(2, "t")), web.post(&call(3, "t")));
    web.until("queued", 2).await;
    let _stranger = web.send("POST", &[("mcp-session-id", "other")], cancel(2));
    web.expect(&cancel(2)).await.accept();

    assert_eq!(web.post(&cancel(2)).await.unwrap().status, 202);
    assert_eq!(cancelled.await.unwrap().text(), "");
    left.abort();
    web.until("queued", 0).await;
    running.json(&done(1));
    web.until("in_flight", 0).await;
    web.quiet().await;
}

#[tokio::test]
async fn without_sessions_clients_share_ids_and_only_an_unambiguous_cancellation_counts() {
    let mut web = Web::start("--limit 1 --cancel-grace 1ms").await;
    web.teach("t").await;
    let first = web.send("POST", &[], call(1, "t"));
    let running = web.next().await;
    let (second, third) =
        (web.send("POST", &[], call(1, "t")), web.send("POST", &[], call(2, "t")));
    web.until("queued", 2).await;
    for (headers, id) in [(&[][..], 1), (&[("authorization", "Bearer other")], 2)] {
        let _passed = web.send("POST", headers, cancel(id));
        web.expect(&cancel(id)).await.accept();
    }
    assert_eq!(web.send("POST", &[], cancel(2)).await.unwrap().status, 202);
    assert!(third.await.unwrap().text().contains("did not run"));

    running.json(&failure(1));
    web.expect(&call(1, "t")).await.json(&done(1));
    assert_eq!([first.await.unwrap().json(), second.await.unwrap().json()], [failure(1), done(1)]);
    // The error may have been the answer to the cancellation, with the tool still at work.
    assert_eq!(web.gate.gate("default").await["released_unseen"], 1);
}

#[tokio::test]
async fn in_the_old_era_a_call_whose_caller_left_keeps_its_permit_until_it_is_answered() {
    let mut web = Web::start("--limit 1 --cancel-grace 1ms").await;
    for (round, streams) in [(1, false), (2, true)] {
        let (reply, arrival) = web.up(&call(1, "t")).await;
        let running = if streams { Ok(arrival.stream()) } else { Err(arrival) };
        web.quiet().await;
        reply.abort();
        web.until("abandoned", round).await;
        assert_eq!(web.in_flight().await, 1);
        match running {
            Ok(events) => events.send(&done(1)).await,
            Err(arrival) => arrival.json(&done(1)),
        }
        web.until("in_flight", 0).await;
    }
    assert_eq!(web.gate.gate("default").await["released_unseen"], 0);
}

#[tokio::test]
async fn in_the_new_era_leaving_closes_the_servers_stream_and_the_permit_waits_out_the_grace() {
    for (grace, held) in [("1h", 1), ("1ms", 0)] {
        let mut web = Web::start(&format!("--limit 1 --cancel-grace {grace}")).await;
        web.teach("t").await;
        let reply = web.send("POST", &[], modern(call(1, "t")));
        let events = web.next().await.stream();
        reply.abort();
        events.closed().await;
        web.until("abandoned", 1).await;
        web.until("in_flight", held).await;
    }
}

#[tokio::test]
async fn a_stream_that_is_resumed_keeps_its_permit_until_the_answer_comes_there() {
    let mut web = Web::start("--limit 1 --cancel-grace 1ms").await;
    for server_closes in [true, false] {
        let (reply, arrival) = web.up(&call(1, "t")).await;
        let first = arrival.stream();
        first.write("id: 1\ndata:\n\n".into()).await;
        let first = if server_closes {
            drop(first);
            reply.await.unwrap();
            None
        } else {
            web.quiet().await;
            reply.abort();
            web.until("abandoned", 1).await;
            Some(first)
        };
        let _resumed = web.send("GET", &[SESSION[0], ("last-event-id", "1")], "");
        let second = web.next().await.stream();
        if let Some(first) = first {
            first.closed().await;
        }
        assert_eq!(web.in_flight().await, 1);
        second.send(&done(1)).await;
        web.until("in_flight", 0).await;
    }
    assert_eq!(web.gate.gate("default").await["released_unseen"], 0);
}

#[tokio::test]
async fn a_cancellation_a_lost_stream_and_a_sessions_end_each_hold_for_a_bounded_time() {
    let mut web = Web::start("--limit 1 --cancel-grace 1ms").await;
    for tool in ["a", "b", "c"] {
        web.teach(tool).await;
    }
    let _cancelled = web.up(&call(1, "a")).await;
    web.up(&cancel(1)).await.1.accept();
    web.until("released_unseen", 1).await;

    drop(web.up(&call(2, "b")).await.1.stream());
    web.until("released_unseen", 2).await;

    let task = json!({"task": {"taskId": "t", "status": "working"}});
    web.ask(SESSION, &call(3, "c"), &answer(3, task)).await;
    assert_eq!(web.in_flight().await, 1);
    let _reply = web.send("DELETE", SESSION, "");
    web.next().await.accept();
    web.until("released_unseen", 3).await;
}

#[tokio::test]
async fn calls_that_a_restarted_server_has_forgotten_do_not_keep_their_permits() {
    let mut web = Web::start("--limit 1 --cancel-grace 1ms").await;
    web.teach("t").await;
    for (round, resumes) in [(1, true), (2, false)] {
        let (reply, arrival) = web.up(&call(round, "t")).await;
        arrival.stream().write("id: 1\ndata:\n\n".into()).await;
        reply.await.unwrap();
        let no_listening_stream = web.send("GET", SESSION, "");
        web.next().await.reply(404, &[], full(""));
        no_listening_stream.await.unwrap();
        web.quiet().await;
        assert_eq!(web.in_flight().await, 1);

        let _asked = if resumes {
            web.send("GET", &[SESSION[0], ("last-event-id", "1")], "")
        } else {
            web.post(&request(9, "ping", json!({})))
        };
        web.next().await.reply(404, &[], full(""));
        web.until("released_unseen", round).await;
    }
}

#[tokio::test]
async fn resuming_the_listening_stream_does_not_free_a_call_that_runs_on() {
    let mut web = Web::start("--limit 1 --cancel-grace 1ms").await;
    let (reply, running) = web.up(&call(1, "t")).await;
    reply.abort();
    web.until("abandoned", 1).await;
    let _listening = web.send("GET", &[SESSION[0], ("last-event-id", "7")], "");
    let _events = web.next().await.stream();
    web.quiet().await;
    running.json(&done(1));
    web.until("in_flight", 0).await;
    assert_eq!(web.gate.gate("default").await["released_unseen"], 0);
}

#[tokio::test]
async fn a_404_frees_no_call_whose_stream_is_open_and_none_at_all_if_it_is_for_another_path() {
    let mut web = Web::start("--limit 3 --on-abandon cancel --cancel-grace 1ms").await;
    web.teach("t").await;
    let ping = request(9, "ping", json!({}));
    let (_reply, running) = web.up(&call(1, "t")).await;
    let task = json!({"task": {"taskId": "t", "status": "working"}});
    web.ask(SESSION, &call(2, "t"), &answer(2, task)).await;
    for (path, message) in
        [("/wrong", &ping), ("/wrong", &cancel(1)), ("/mcp", &modern(ping.clone()))]
    {
        let reply = web.send_to(path, "POST", SESSION, message);
        web.next().await.reply(404, &[], full(""));
        assert_eq!(reply.await.unwrap().status, 404);
    }
    // A call that goes out of sight now is freed no sooner than those would have been.
    drop(web.up(&call(3, "t")).await.1.stream());
    web.gate.until("default", |gate| gate["released_unseen"] != 0).await;
    assert_eq!(web.in_flight().await, 2);

    let _reply = web.post(&ping);
    web.next().await.reply(404, &[], full(""));
    web.until("in_flight", 1).await;
    running.json(&done(1));
    web.until("in_flight", 0).await;
    assert_eq!(web.gate.gate("default").await["released_unseen"], 2);
}
