//! What web pages can and cannot do through the proxy.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{Request, Response};

use super::peer::{Peer, configured, holds, with};
use crate::harness::{ConfigFile, Dependency, Reply, Tidegate, full, send};

const PAGE: &str = "https://app.example.test";
const OTHER_PAGE: &str = "https://other.example.test";

async fn asking_for(address: SocketAddr, host: &str) -> Reply {
    send(address, with("/", &[("host", host)])).await
}

async fn call(address: SocketAddr, method: &str, headers: &[(&str, &str)]) -> Reply {
    let mut request: Request<Bytes> = with("/", headers);
    *request.method_mut() = method.parse().unwrap();
    send(address, request).await
}

async fn preflight(address: SocketAddr, origin: &str) -> Reply {
    let asked = ("access-control-request-headers", "content-type,x-tier");
    call(
        address,
        "OPTIONS",
        &[("origin", origin), ("access-control-request-method", "POST"), asked],
    )
    .await
}

/// Allows [`PAGE`], with cookies.
async fn with_cors() -> Dependency {
    Dependency::with(|request, call| async move {
        if request.uri().path() == "/hold" {
            call.hold().await;
        }
        let mut response = Response::builder();
        if request.headers().get("origin").is_some_and(|origin| origin == PAGE) {
            response = (response.header("access-control-allow-origin", PAGE))
                .header("access-control-allow-credentials", "true");
        }
        response.body(full("ok")).unwrap()
    })
    .await
}

#[tokio::test]
async fn loopback_listeners_answer_only_to_names_that_no_page_can_take() {
    let dependency = Dependency::start().await;
    let route = format!("[[routes]]\nupstream = '{}'\ngate = false\n", dependency.url());
    let config =
        |listed| format!("allowed_hosts = ['{listed}']\n{route}{route}host = 'routed.test'");
    let file = ConfigFile::new(config("*.listed.test"));
    let (proxy, address) = file.proxy(&[]).await;
    let lab =
        Tidegate::start(&["lab", "--listen", "0", "--allowed-host", "*.listed.test,routed.test"]);
    let listeners = [address, proxy.address("admin").await, lab.address("lab").await];

    for listener in listeners {
        for host in
            ["LocalHost:1", "a.localhost", "10.0.0.1", "[::1]:80", "routed.test.", "a.listed.test"]
        {
            assert_eq!(asking_for(listener, host).await.status, 200, "{host}");
        }
        for host in ["rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test:80"] {
            let refused = asking_for(listener, host).await;
            assert!(refused.status == 403 && refused.text().contains("`allowed_hosts`"), "{host}");
        }
    }
    let mut by_url =
        Peer::call(address, "GET http://rebound.test/ HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
    assert_eq!(by_url.status().await, 403);
    assert_eq!(dependency.seen().paths.len(), 6);

    file.reload(&proxy, &config("*")).await;
    for listener in &listeners[..2] {
        assert_eq!(asking_for(*listener, "rebound.test").await.status, 200);
    }
}

#[tokio::test]
async fn a_routes_credential_is_not_spent_by_a_foreign_page_or_shown_by_trace() {
    for header in ["Authorization = 'Bearer ours'", "X-Acme = '${SECRET}'"] {
        let dependency = Dependency::start().await;
        let file = ConfigFile::new(format!(
            "[[routes]]\nupstream = '{}'\ngate = false\nset_headers = {{ {header} }}\n\
            allowed_origins = ['HTTPS://app.example.test:443/']",
            dependency.url()
        ));
        let (_proxy, address) = file.proxy(&[("SECRET", "ours")]).await;
        for foreign in [
            ("origin", OTHER_PAGE),
            ("origin", "null"),
            ("origin", "http://10.0.0.1"),
            ("origin", "http://localhost.example.test"),
            ("sec-fetch-site", "cross-site"),
        ] {
            let refused = call(address, "POST", &[foreign]).await;
            assert!(refused.status == 403 && refused.text().contains("`allowed_origins`"));
        }
        assert_eq!(call(address, "TRACE", &[]).await.status, 403);
        assert_eq!(dependency.seen().paths.len(), 0);

        for own in [
            &[][..],
            &[("origin", PAGE)],
            &[("origin", "http://localhost:3000")],
            &[("origin", "http://10.0.0.1:81"), ("host", "10.0.0.1:81")],
        ] {
            assert_eq!(call(address, "POST", own).await.status, 200, "{own:?}");
        }
    }
}

#[tokio::test]
async fn a_route_that_adds_no_credential_leaves_origins_to_its_upstream() {
    let url = Dependency::start().await.url();
    let route = "gate = false\nset_headers = { X-Team = 'search' }";
    let (_proxy, address) = configured(&format!("[[routes]]\nupstream = '{url}'\n{route}")).await;
    assert_eq!(call(address, "POST", &[("origin", OTHER_PAGE)]).await.status, 200);
}

#[tokio::test]
async fn a_preflight_spends_nothing_and_an_allowed_page_can_read_its_rejection() {
    let dependency = with_cors().await;
    let (proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 1 --rate 1/h").await;
    assert_eq!(preflight(address, PAGE).await.status, 200);
    let _only = Peer::get(address, "/hold").await;
    holds(&proxy, 1, 0).await;
    assert_eq!(preflight(address, OTHER_PAGE).await.status, 200, "though the gate is full");

    let refused = call(address, "POST", &[("origin", PAGE)]).await;
    assert_eq!((refused.status, refused.header("access-control-allow-origin")), (429, PAGE));
    assert_eq!(refused.header("access-control-allow-credentials"), "true");
    assert!(refused.header("access-control-expose-headers").contains("retry-after-ms"));
    let refused = call(address, "POST", &[("origin", OTHER_PAGE)]).await;
    assert_eq!((refused.status, refused.header("access-control-allow-origin")), (429, ""));
}

#[tokio::test]
async fn a_preflight_goes_where_its_call_will_and_what_it_taught_outlasts_a_reload() {
    let dependency = with_cors().await;
    let config = format!(
        "[[routes]]\nupstream = '{}'\ngate = 'a'\nmethods = ['POST']\nheaders = {{ x-tier = 'gold' }}\n\
        set_headers = {{ x-api-key = 'ours' }}\nallowed_origins = ['*']\n[gates.a]\nlimit = 1",
        dependency.url()
    );
    let file = ConfigFile::new(&config);
    let (proxy, address) = file.proxy(&[]).await;
    assert_eq!(preflight(address, PAGE).await.header("access-control-allow-origin"), PAGE);
    assert!(!dependency.seen().headers[0].contains_key("x-api-key"));

    file.reload(&proxy, &config).await;
    let sent = [("origin", PAGE), ("x-tier", "gold"), ("tidegate-timeout", "soon")];
    let ours = call(address, "POST", &sent).await;
    assert_eq!((ours.status, ours.header("access-control-allow-origin")), (400, PAGE));
}

#[tokio::test]
async fn preflights_are_held_to_the_gates_limit_too() {
    let dependency = Dependency::with(|_, call| async move {
        call.hold().await;
        Response::new(full(""))
    })
    .await;
    let (_proxy, address) = Tidegate::proxy(&dependency.url(), "--limit 2").await;
    let all = futures_util::future::join_all((0..20).map(|_| preflight(address, PAGE)));
    let one_by_one = async {
        for ended in 0..20 {
            dependency.until(|seen| seen.paths.len() >= (ended + 2).min(20)).await;
            dependency.release(1);
        }
    };
    assert!(tokio::join!(all, one_by_one).0.iter().all(|reply| reply.status == 200));
    assert_eq!(dependency.seen().peak, 2);
}
