//! Callers that leave, and calls that fail.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::{net::TcpSocket, time::sleep};

use super::peer::{Listener, OK, Peer, holds, with};
use crate::harness::{Dependency, Tidegate, get, send};

#[tokio::test]
async fn impatient_clients_do_not_push_a_server_that_works_on_past_the_limit() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 4").await;
    let first = join_all((0..4).map(|_| Peer::get(address, "/sleep?1000"))).await;
    dependency.until(|seen| seen.paths.len() == 4).await;
    drop(first);
    join_all((0..200).map(|client| async move {
        sleep(Duration::from_millis(client * 6)).await;
        let caller = Peer::get(address, "/sleep?1000").await;
        sleep(Duration::from_millis(100)).await;
        if client % 2 == 0 {
            caller.reset();
        }
    }))
    .await;
    holds(&proxy, 0, 0).await;
    assert_eq!(dependency.seen().peak, 4);
}

#[tokio::test]
async fn waiters_that_close_free_their_places_and_never_reach_the_upstream() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --policy block").await;
    let first = tokio::spawn(get(address, "/hold"));
    holds(&proxy, 1, 0).await;
    for leave in [drop, Peer::reset] {
        let pipelined = "GET /left HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(2);
        let mut waiters =
            vec![Peer::get(address, "/left").await, Peer::call(address, &pipelined).await];
        for (stated, sent) in [(10, 10), (20_000, 20_000), (65_536, 65_536), (1 << 20, 65_536)] {
            let mut waiter = Peer::post(address, "/left", stated).await;
            waiter.write(vec![b'x'; sent]).await;
            waiters.push(waiter);
        }
        holds(&proxy, 1, waiters.len()).await;
        waiters.into_iter().for_each(leave);
        holds(&proxy, 1, 0).await;
    }
    dependency.release_all();
    assert_eq!(first.await.unwrap().status, 200);
    assert_eq!(get(address, "/last").await.status, 200);
    assert_eq!(dependency.seen().paths, ["/hold", "/last"]);
}

#[tokio::test]
async fn a_running_call_keeps_its_permit_until_the_upstream_answers() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1 --policy shed").await;
    for (left, leave) in [(1, drop as fn(Peer)), (2, Peer::reset)] {
        let caller = Peer::get(address, "/").await;
        let mut server = upstream.called().await;
        leave(caller);
        proxy.until("default", |gate| gate["abandoned"] == left).await;
        assert_eq!(get(address, "/").await.status, 503);
        server.write("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").await;
        assert_eq!(holds(&proxy, 0, 0).await["released_unseen"], 0);
    }
}

#[tokio::test]
async fn a_call_whose_body_was_cut_short_keeps_its_permit_until_the_upstream_is_done() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1 --policy shed").await;
    let mut caller = Peer::post(address, "/", 1000).await;
    caller.write("part").await;
    let mut server = upstream.called().await;
    server.until("part").await;
    drop(caller);
    assert_eq!(server.rest().await, "");
    assert_eq!(get(address, "/").await.status, 503);
    drop(server);
    holds(&proxy, 0, 0).await;
}

#[tokio::test]
async fn a_deadline_that_passes_in_mid_call_is_a_504_and_the_permit_stays() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1 --policy shed").await;
    let late = send(address, with("/", &[("tidegate-timeout", "100ms")])).await;
    assert_eq!(late.status, 504);
    assert_eq!(late.header("proxy-status"), "tidegate; error=http_response_timeout");
    let mut server = upstream.called().await;
    assert_eq!(get(address, "/").await.status, 503);
    server.write(OK).await;
    holds(&proxy, 0, 0).await;
}

#[tokio::test]
async fn a_stream_whose_caller_left_is_closed_and_stops_before_the_next_starts() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    let mut caller = Peer::get(address, "/stream").await;
    caller.until("tick").await;
    let next = tokio::spawn(get(address, "/"));
    holds(&proxy, 1, 1).await;
    drop(caller);
    assert_eq!(next.await.unwrap().status, 200);
    assert_eq!(dependency.seen().peak, 1);
}

#[tokio::test]
async fn on_abandon_cancel_closes_the_upstream_connection() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1 --on-abandon cancel").await;
    let caller = Peer::get(address, "/").await;
    let mut server = upstream.called().await;
    drop(caller);
    assert_eq!(server.rest().await, "");
    holds(&proxy, 0, 0).await;
}

#[tokio::test]
async fn on_abandon_drain_reads_a_stream_to_its_end() {
    let upstream = Listener::bind().await;
    let flags = "--limit 1 --policy shed --on-abandon drain";
    let (proxy, address) = Tidegate::proxy(&upstream.url(), flags).await;
    let mut caller = Peer::get(address, "/").await;
    let mut server = upstream.called().await;
    server.write("HTTP/1.1 200 OK\r\nContent-Length: 16777217\r\n\r\n").await;
    caller.head().await;
    drop(caller);
    server.write(vec![0; 16 << 20]).await;
    assert_eq!(get(address, "/").await.status, 503);
    server.write("!").await;
    assert_eq!(holds(&proxy, 0, 0).await["released_unseen"], 0);
}

#[tokio::test]
async fn an_upstream_that_falls_silent_is_given_up_on_and_that_is_counted() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1 --call-timeout 500ms").await;
    let reply = get(address, "/").await;
    assert_eq!(reply.status, 504);
    assert_eq!(reply.header("proxy-status"), "tidegate; error=http_response_timeout");
    upstream.accept().await.rest().await;
    assert_eq!(holds(&proxy, 0, 0).await["released_unseen"], 1);

    let mut caller = Peer::get(address, "/").await;
    let mut server = upstream.called().await;
    server.write("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n").await;
    assert!(caller.rest().await.ends_with("x\r\n"), "a cut stream must not look complete");
    assert_eq!(holds(&proxy, 0, 0).await["released_unseen"], 2);
}

#[tokio::test]
async fn fifty_of_each_kind_of_failure_leave_nothing_in_flight() {
    let upstream = Listener::bind().await;
    let (proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 50 --call-timeout 2s").await;
    let fifty = async || {
        let callers = join_all((0..50).map(|_| Peer::get(address, "/"))).await;
        callers.into_iter().zip(join_all((0..50).map(|_| upstream.called())).await).unzip()
    };
    let answer = async |servers: &mut Vec<Peer>, text: &str| {
        join_all(servers.iter_mut().map(|server| server.write(text))).await;
    };
    let all_get = async |callers: &mut Vec<Peer>, status: u16| {
        assert_eq!(join_all(callers.iter_mut().map(Peer::status)).await, [status; 50]);
    };

    // The callers leave before the head, and the upstream then closes.
    drop::<(Vec<_>, Vec<_>)>(fifty().await);
    holds(&proxy, 0, 0).await;

    let (mut callers, mut servers) = fifty().await;
    answer(&mut servers, "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart").await;
    all_get(&mut callers, 200).await;
    drop(callers);
    holds(&proxy, 0, 0).await;

    for text in ["HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n\r\n", "nonsense\r\n\r\n", ""] {
        let (mut callers, mut servers) = fifty().await;
        answer(&mut servers, text).await;
        drop(servers);
        all_get(&mut callers, 502).await;
        holds(&proxy, 0, 0).await;
    }

    let (mut callers, _silent) = fifty().await;
    all_get(&mut callers, 504).await;
    holds(&proxy, 0, 0).await;

    let mut callers = join_all((0..50).map(|_| Peer::call(address, "GET / / /\r\n\r\n"))).await;
    all_get(&mut callers, 400).await;
    assert_eq!(holds(&proxy, 0, 0).await["available"], 50);
}

#[tokio::test]
async fn refused_connections_are_502s_that_free_their_permits_and_barely_log() {
    // Bound, so that no other test takes the port, and not listening.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", closed.local_addr().unwrap());
    let (proxy, address) = Tidegate::proxy(&format!("{url}/sk-key"), "--limit 4").await;
    for reply in join_all((0..50).map(|_| get(address, "/"))).await {
        assert_eq!(reply.status, 502);
        assert_eq!(reply.header("proxy-status"), "tidegate; error=connection_refused");
    }
    holds(&proxy, 0, 0).await;
    assert!(proxy.logged("the upstream refused the connection").await.contains(&url));
    assert!(proxy.log().matches("refused the connection").count() < 25, "{}", proxy.log());
    assert!(!proxy.log().contains("sk-key"), "a base path may be a credential");
}

#[tokio::test]
async fn a_malformed_body_is_a_400() {
    let dependency = Dependency::with(|request, _| async {
        let _ = http_body_util::BodyExt::collect(request.into_body()).await;
        http::Response::new(crate::harness::full(""))
    })
    .await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    let text = "POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n";
    assert_eq!(Peer::call(address, text).await.status().await, 400);
    holds(&proxy, 0, 0).await;
}
