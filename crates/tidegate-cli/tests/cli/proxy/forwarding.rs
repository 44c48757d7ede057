//! What the upstream and the caller each see of the other.

use bytes::Bytes;
use http::{Request, Response};

use super::peer::{Listener, OK, OK_AND_CLOSE, Peer, configured, holds, with};
use crate::harness::{Dependency, Tidegate, full, get, send};

fn lines(head: &str) -> Vec<&str> {
    let mut lines: Vec<_> = head.lines().skip(1).filter(|line| !line.is_empty()).collect();
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn hop_by_hop_headers_stop_here_and_forwarding_headers_start_here() {
    let upstream = Listener::bind().await;
    let (_proxy, address) =
        Tidegate::proxy(&upstream.url(), "--limit 1 --allowed-host front").await;
    let head = "GET /a%2Fb//c?x=%20&y HTTP/1.1\r\nHost: front:81\r\nConnection: keep-alive, X-Hop, Host\r\n\
        X-Hop: 1\r\nKeep-Alive: timeout=5\r\nProxy-Authorization: Basic eA==\r\nTE: gzip\r\n\
        X-Forwarded-For: 10.0.0.1\r\nX-Forwarded-Proto: https\r\nX-Real-IP: 10.0.0.1\r\n\
        Forwarded: for=10.0.0.1\r\nAuthorization: Bearer k\r\nX-Twice: 1\r\nX-Twice: 2\r\n\r\n";
    let mut caller = Peer::call(address, &head.replace(", Host", "")).await;
    let mut server = upstream.accept().await;
    let seen = server.head().await;
    assert!(seen.starts_with("GET /a%2Fb//c?x=%20&y HTTP/1.1\r\n"), "{seen}");
    let host = upstream.url().replace("http://", "host: ");
    let expected = [
        "authorization: Bearer k",
        &host,
        "via: 1.1 tidegate",
        "x-forwarded-for: 127.0.0.1",
        "x-forwarded-host: front:81",
        "x-forwarded-proto: http",
        "x-twice: 1",
        "x-twice: 2",
    ];
    assert_eq!(lines(&seen), expected);

    let answer = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 299 Fine\r\nConnection: close, X-Hop\r\n\
        X-Hop: 1\r\nKeep-Alive: max=1\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nDate: today\r\n\r\nbody";
    server.write(answer).await;
    drop(server);
    let seen = caller.head().await;
    assert!(seen.starts_with("HTTP/1.1 299 Fine\r\n"), "{seen}");
    let expected =
        ["date: today", "set-cookie: a=1", "set-cookie: b=2", "transfer-encoding: chunked"];
    assert_eq!(lines(&seen), expected);
    assert_eq!(caller.until("0\r\n\r\n").await, "4\r\nbody\r\n0\r\n\r\n");

    // A caller cannot have our headers dropped by naming them.
    caller.write(head.replace("X-Hop, Host", "X-Hop, Host, X-Forwarded-For")).await;
    let seen = upstream.accept().await.head().await;
    assert!(seen.contains(&host) && seen.contains("x-forwarded-for: 127.0.0.1"), "{seen}");
}

#[tokio::test]
async fn a_trusted_caller_s_forwarding_headers_are_added_to() {
    let dependency = Dependency::start().await;
    let flags = "--limit 1 --trust-forwarded --preserve-host --allowed-host front";
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), flags).await;
    let sent = [("host", "front"), ("x-forwarded-for", "10.0.0.1"), ("x-forwarded-proto", "https")];
    send(address, with("/", &sent)).await;
    let seen = &dependency.seen().headers[0];
    assert_eq!(seen["x-forwarded-for"], "10.0.0.1, 127.0.0.1");
    assert_eq!(seen["x-forwarded-proto"], "https");
    assert_eq!(seen["host"], "front");
}

#[tokio::test]
async fn an_offer_of_h2c_on_a_post_is_ignored_and_the_host_is_the_upstream_s() {
    let upstream = Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    // As Java's HttpClient writes it.
    let text = "POST /api/chat HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nContent-Length: 2\r\n\
        Host: localhost:8080\r\nHTTP2-Settings: AAEAAEAAAAIAAAABAAMAAABkAAQBAAAAAAUAAEAA\r\nUpgrade: h2c\r\n\r\n{}";
    let mut caller = Peer::call(address, &text.repeat(2)).await;
    for _ in 0..2 {
        let mut server = upstream.accept().await;
        let seen = server.until("{}").await;
        assert!(seen.contains(&upstream.url().replace("http://", "\nhost: ")), "{seen}");
        assert!(!seen.contains("upgrade") && !seen.contains("http2"), "{seen}");
        server.write(OK_AND_CLOSE).await;
        assert!(caller.until("\r\n\r\nok").await.starts_with("HTTP/1.1 200"));
    }
}

#[tokio::test]
async fn a_base_path_is_added_to_calls_and_taken_off_redirects() {
    let upstream = Listener::bind().await;
    let url = upstream.url();
    let (_proxy, address) = Tidegate::proxy(&format!("{url}/base/"), "--limit 1").await;
    for (location, expected) in [
        (format!("{url}/base/next?x"), "/next?x".to_owned()),
        (format!("{url}/base"), "/".into()),
        (format!("{}/base/next", url.to_uppercase()), "/next".into()),
        (format!("{}/base/next", url.replace("http://127.0.0.1", "//LocalHost")), "/next".into()),
        (format!("{url}0/base/next"), format!("{url}0/base/next")),
        ("/base/next".into(), "/next".into()),
        ("next".into(), "next".into()),
        (format!("{url}/basement"), format!("{url}/basement")),
        (format!("{url}/base//example.com"), format!("{url}/base//example.com")),
        ("https://example.com/base/".into(), "https://example.com/base/".into()),
    ] {
        let reply = tokio::spawn(get(address, "/call?q"));
        let mut server = upstream.accept().await;
        assert!(server.head().await.starts_with("GET /base/call?q HTTP/1.1"));
        let fields = "Connection: close\r\nContent-Length: 0";
        server.write(format!("HTTP/1.1 307 Go\r\nLocation: {location}\r\n{fields}\r\n\r\n")).await;
        assert_eq!(reply.await.unwrap().header("location"), expected);
    }
}

#[tokio::test]
async fn a_route_s_own_headers_replace_the_caller_s() {
    let dependency = Dependency::start().await;
    let url = dependency.url();
    let route = "gate = false\nset_headers = { authorization = 'Bearer ours' }";
    let (_proxy, address) = configured(&format!("[[routes]]\nupstream = '{url}'\n{route}")).await;
    send(address, with("/", &[("authorization", "Bearer a"), ("authorization", "Bearer b")])).await;
    let seen = dependency.seen();
    assert_eq!(
        seen.headers[0].get_all("authorization").iter().collect::<Vec<_>>(),
        ["Bearer ours"]
    );
}

#[tokio::test]
async fn bodies_keep_their_framing_whatever_the_method() {
    let upstream = Listener::bind().await;
    let (_proxy, address) = Tidegate::proxy(&upstream.url(), "--limit 1").await;
    let chunked = "GET / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\nTE: trailers\r\n\
        Trailer: X-Sum\r\n\r\n2\r\nhi\r\n0\r\nX-Sum: 1\r\n\r\n";
    let mut caller = Peer::call(address, chunked).await;
    let mut server = upstream.accept().await;
    assert!(server.head().await.contains("te: trailers"));
    assert_eq!(server.head().await, "2\r\nhi\r\n0\r\nx-sum: 1\r\n\r\n");
    let head = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: X-Sum\r\n\r\n";
    server.write(format!("{head}2\r\nok\r\n0\r\nX-Sum: 2\r\n\r\n")).await;
    caller.head().await;
    assert_eq!(caller.head().await, "2\r\nok\r\n0\r\nx-sum: 2\r\n\r\n");

    caller.write("HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\nGET / HTTP/1.0\r\n\r\n").await;
    assert!(server.head().await.starts_with("HEAD / "));
    server.write("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n").await;
    assert!(caller.head().await.contains("content-length: 99"));
    assert!(server.head().await.starts_with("GET / HTTP/1.1"));
    server.write(OK).await;
    assert!(caller.rest().await.starts_with("HTTP/1.0 200"));
}

#[tokio::test]
async fn requests_that_are_not_for_a_reverse_proxy_are_refused_by_name() {
    let dependency = Dependency::start().await;
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    let looping =
        format!("GET / HTTP/1.1\r\nHost: localhost\r\n{}", "Via: 1.1 tidegate\r\n".repeat(8));
    for (head, status, cause) in [
        ("GET / HTTP/1.1\r\n", 400, "Host"),
        ("GET / HTTP/1.1\r\nHost: localhost\r\nHost: b\r\n", 400, "Host"),
        ("CONNECT a:80 HTTP/1.1\r\nHost: localhost\r\n", 501, "tunnels"),
        (
            "POST / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: gzip, chunked\r\n",
            501,
            "chunked",
        ),
        (
            "GET / HTTP/1.1\r\nHost: localhost\r\nTidegate-Timeout: soon\r\n",
            400,
            "tidegate-timeout",
        ),
        (&looping, 508, "back to this proxy"),
    ] {
        let mut caller = Peer::call(address, &format!("{head}\r\n")).await;
        assert_eq!(caller.status().await, status, "{head}");
        assert!(caller.until("}").await.contains(cause), "{head}");
    }
    // A full URL names a route's host, and never where the call goes.
    let mut caller =
        Peer::call(address, "GET http://named.localhost/x HTTP/1.1\r\nHost: localhost\r\n\r\n")
            .await;
    assert_eq!(caller.status().await, 200);
    assert_eq!(dependency.seen().paths, ["/x"]);
    assert_eq!(dependency.seen().headers[0]["x-forwarded-host"], "named.localhost");
}

#[tokio::test]
async fn a_call_that_has_waited_still_has_the_headers_that_it_signed() {
    let dependency = Dependency::start().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    let _first = Peer::get(address, "/hold").await;
    holds(&proxy, 1, 0).await;
    let signed = [
        ("x-stainless-read-timeout", "600"),
        ("x-stainless-timeout", "600"),
        ("accept-encoding", "gzip, br"),
        ("max-forwards", "3"),
    ];
    let second = tokio::spawn(send(address, with("/", &signed)));
    holds(&proxy, 1, 1).await;
    dependency.release_all();
    assert_eq!(second.await.unwrap().status, 200);
    for (name, value) in signed {
        assert_eq!(dependency.seen().headers[1][name], value);
    }
}

#[tokio::test]
async fn max_forwards_counts_down_and_ends_here_at_zero() {
    let dependency = Dependency::start().await;
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1").await;
    for (method, hops, status) in
        [("OPTIONS", "0", 200), ("TRACE", "0", 501), ("OPTIONS", "1", 200), ("TRACE", "5", 200)]
    {
        let request = Request::builder().method(method).header("max-forwards", hops);
        assert_eq!(send(address, request.body(Bytes::new()).unwrap()).await.status, status);
    }
    let passed_on = dependency.seen().headers.into_iter().map(|seen| seen["max-forwards"].clone());
    assert_eq!(passed_on.collect::<Vec<_>>(), ["0", "4"]);
}

#[tokio::test]
async fn removed_headers_still_say_whose_call_it_is() {
    let dependency = Dependency::start().await;
    let (url, gate) = (dependency.url(), "gates.a = { limit = 4, key_limit = 1, policy = 'shed' }");
    let route = "gate = 'a'\nremove_headers = ['Authorization', ' x-forwarded-for ']";
    let (_proxy, address) =
        configured(&format!("{gate}\n[[routes]]\nupstream = '{url}'\n{route}")).await;
    tokio::spawn(send(address, with("/hold", &[("authorization", "a"), ("x-kept", "1")])));
    dependency.until(|seen| seen.running == 1).await;
    assert_eq!(send(address, with("/", &[("authorization", "a")])).await.status, 429);
    assert_eq!(send(address, with("/", &[("authorization", "b")])).await.status, 200);
    let has = |name| dependency.seen().headers[0].contains_key(name);
    assert_eq!(["authorization", "x-forwarded-for", "x-kept"].map(has), [false, false, true]);
}

#[tokio::test]
async fn a_prefix_is_taken_off_calls_in_any_spelling_and_put_back_on_redirects() {
    let dependency = Dependency::with(|request, _| async move {
        let to = request.uri().query().unwrap_or("/").to_owned();
        Response::builder().status(307).header("location", to).body(full("")).unwrap()
    })
    .await;
    let route = |(path, base)| {
        let url = dependency.url();
        format!(
            "[[routes]]\npath = '{path}'\nupstream = '{url}{base}'\ngate = 'a'\nstrip_prefix = true\n"
        )
    };
    let routes = [("/search/", "/"), ("/files", "/mcp")].map(route).concat();
    let (_proxy, address) = configured(&format!("gates.a.limit = 1\n{routes}")).await;
    for (asked, arrives, location) in [
        ("/search/mcp?/next", "/mcp?/next", "/search/next"),
        ("/search?/search/known", "/?/search/known", "/search/known"),
        ("//%53earch/a%2Fb/", "/a%2Fb/", "/search/"),
        ("/files?/mcp", "/mcp?/mcp", "/files"),
        ("/files/x?/mcp/y", "/mcp/x?/mcp/y", "/files/y"),
    ] {
        assert_eq!(get(address, asked).await.header("location"), location);
        assert_eq!(dependency.seen().paths.last().unwrap(), arrives);
    }
    assert_eq!(dependency.seen().headers[0]["x-forwarded-prefix"], "/search");
    assert_eq!(get(address, "/search%2Fmcp").await.status, 400);
}
