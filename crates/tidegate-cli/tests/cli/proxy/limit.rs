//! The limit, as the dependency counts it.

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};

use super::peer::{Listener, OK, OK_AND_CLOSE, Peer, holds, pattern, with};
use crate::harness::{Dependency, Tidegate, from_repository, get, send};

#[tokio::test]
async fn twelve_calls_at_a_limit_of_four_are_four_admitted_and_eight_shed() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 4 --policy shed").await;
    let mut calls: FuturesUnordered<_> = (0..12).map(|_| get(address, "/hold")).collect();
    for _ in 0..8 {
        let reply = calls.next().await.unwrap();
        assert_eq!((reply.status, reply.header("tidegate-reason")), (503, "full"));
        assert_eq!(reply.header("content-type"), "application/problem+json");
        assert_eq!(reply.header("proxy-status"), "tidegate; error=connection_limit_reached");
        assert!(reply.header("retry-after").parse::<u32>().unwrap() >= 1);
        assert!(reply.header("retry-after-ms").parse::<u32>().unwrap() >= 1);
        assert_eq!(reply.json()["limit"], 4);
    }
    dependency.until(|seen| seen.running == 4).await;
    dependency.release_all();
    assert_eq!(calls.map(|reply| reply.status).collect::<Vec<_>>().await, [200; 4]);
    assert_eq!((dependency.seen().peak, dependency.seen().paths.len()), (4, 4));
    assert_eq!(holds(&proxy, 0, 0).await["available"], 4);
}

#[tokio::test]
async fn two_hundred_calls_that_block_at_a_limit_of_eight_all_finish() {
    let dependency = Dependency::start().await;
    let flags = "--limit 8 --policy block --threads 3";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let calls = tokio::spawn(join_all((0..200).map(|_| get(address, "/hold"))));
    holds(&proxy, 8, 192).await;
    dependency.until(|seen| seen.running == 8).await;
    dependency.release_all();
    assert!(calls.await.unwrap().iter().all(|reply| reply.text() == "ok"));
    let seen = dependency.seen();
    assert_eq!((seen.peak, seen.paths.len()), (8, 200));
    assert_eq!(seen.connections, 8, "a waiter has no connection, and threads share them");
}

#[tokio::test]
async fn exempt_routes_and_the_admin_listener_answer_while_gate_and_queue_are_full() {
    let dependency = Dependency::start().await;
    let flags = "--limit 1 --queue 1 --edge-limit 2 --exempt /health";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let _calls = [Peer::get(address, "/hold").await, Peer::get(address, "/hold").await];
    holds(&proxy, 1, 1).await;
    assert_eq!(get(address, "/work").await.status, 503);
    assert_eq!(get(address, "/health").await.text(), "ok");
    assert_eq!(get(proxy.address("admin").await, "/healthz").await.status, 200);
}

#[tokio::test]
async fn the_edge_cap_counts_waiting_calls_and_names_itself() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --edge-limit 3").await;
    let calls = tokio::spawn(join_all((0..3).map(|_| get(address, "/hold"))));
    holds(&proxy, 1, 2).await;
    let refused = get(address, "/hold").await;
    assert_eq!((refused.status, refused.json()["gate"].as_str()), (503, Some("edge")));
    dependency.release_all();
    assert!(calls.await.unwrap().iter().all(|reply| reply.status == 200));
    proxy.until("edge", |gate| gate["available"] == 3).await;
}

#[tokio::test]
async fn time_spent_waiting_is_taken_off_what_the_upstream_is_told() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    let _first = Peer::get(address, "/hold").await;
    holds(&proxy, 1, 0).await;
    let patient = tokio::spawn(send(address, with("/", &[("tidegate-timeout", "1000s")])));
    holds(&proxy, 1, 1).await;
    let hasty = send(address, with("/", &[("tidegate-timeout", "100ms")])).await;
    assert_eq!(hasty.header("tidegate-reason"), "deadline");
    dependency.release_all();
    assert_eq!(patient.await.unwrap().status, 200);
    let told = &dependency.seen().headers[1]["tidegate-timeout"];
    let told: u32 = told.to_str().unwrap().trim_end_matches("ms").parse().unwrap();
    assert!((900_000..=999_900).contains(&told), "{told}");
}

#[tokio::test]
async fn a_large_post_to_a_full_gate_can_read_its_rejection() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --policy shed").await;
    let _first = Peer::get(address, "/hold").await;
    holds(&proxy, 1, 0).await;

    // As most clients do, it writes everything before it reads anything.
    let mut eager = Peer::post(address, "/", 10 << 20).await;
    eager.write(pattern(10 << 20)).await;
    let answer = eager.rest().await;
    assert!(answer.starts_with("HTTP/1.1 503") && answer.ends_with("}\n"), "{answer}");
    assert!(answer.contains("connection: close"), "{answer}");

    let head = "POST / HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 10485760\r\n\r\n";
    let answer = Peer::call(address, head).await.rest().await;
    assert!(answer.starts_with("HTTP/1.1 503") && !answer.contains("Continue"), "{answer}");

    let mut endless = Peer::post(address, "/", 1 << 40).await;
    let (piece, mut mebibytes) = (vec![0; 1 << 20], 0);
    while tokio::io::AsyncWriteExt::write_all(&mut endless.stream, &piece).await.is_ok() {
        mebibytes += 1;
        assert!(mebibytes < 128, "an unwanted body is read without end");
    }
}

#[tokio::test]
async fn a_rejection_keeps_the_connection_of_a_small_post() {
    let dependency = Dependency::start().await;
    let flags = "--limit 1 --policy shed --exempt /free";
    let (proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let _first = Peer::get(address, "/hold").await;
    holds(&proxy, 1, 0).await;
    let mut caller = Peer::post(address, "/", 5).await;
    assert_eq!(caller.status().await, 503);
    caller.until("}\n").await;
    caller.write("helloGET /free HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
    assert_eq!(caller.status().await, 200);
}

#[tokio::test]
async fn a_caller_is_told_to_continue_only_once_it_is_admitted() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let _first = Peer::get(address, "/").await;
    let mut server = upstream.called().await;
    let head =
        "POST / HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n";
    let mut caller = Peer::call(address, head).await;
    holds(&proxy, 1, 1).await;
    assert!(caller.stream.try_read(&mut [0]).is_err(), "it was answered while it waited");
    server.write(OK_AND_CLOSE).await;
    let mut server = upstream.accept().await;
    assert_eq!(caller.status().await, 100);
    caller.write("hello").await;
    assert!(server.until("hello").await.contains("expect: 100-continue"), "it may be signed");
    server.write(format!("HTTP/1.1 100 Continue\r\n\r\n{OK}")).await;
    assert_eq!(caller.status().await, 200);
}

#[tokio::test]
async fn the_command_and_the_rejection_in_the_docs_are_real() {
    let page = from_repository("docs/proxy.md");
    let after = |mark| page.split_once(mark).unwrap().1.split_once("```").unwrap().0;
    let flags = after("```sh\ntidegate proxy --upstream http://127.0.0.1:11434");
    let dependency = Dependency::start().await;
    let (_proxy, address) =
        Tidegate::proxy(&dependency.url(), &format!("{flags} --policy shed")).await;
    let _running = join_all((0..4).map(|_| Peer::get(address, "/hold"))).await;
    dependency.until(|seen| seen.running == 4).await;
    assert_eq!(get(address, "/api/tags").await.status, 200);
    let head = Peer::get(address, "/").await.head().await;
    for line in after("```http\n").lines() {
        // The hints have jitter.
        assert!(head.contains(line.trim_end_matches(char::is_numeric)), "{line} is not in {head}");
    }
}

#[tokio::test]
async fn a_gate_may_have_a_rate_and_no_limit() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--rate 1/h --burst 50").await;
    let _callers =
        futures_util::future::join_all((0..50).map(|_| Peer::get(address, "/hold"))).await;
    dependency.until(|seen| seen.running == 50).await;
    assert_eq!(get(address, "/").await.header("tidegate-reason"), "rate_limited");
    proxy.logged("no limit, rate 1/h").await;
}
