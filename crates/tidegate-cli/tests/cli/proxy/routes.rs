//! Which route takes a call.

use bytes::Bytes;
use http::Request;

use super::peer::{Peer, configured, with};
use crate::harness::{Dependency, get, send};

#[tokio::test]
async fn host_then_path_then_headers_then_methods_decide() {
    let dependency = Dependency::start().await;
    let routes = [
        ("v1", "path = '/v1'"),
        ("post", "path = '/v1'\nmethods = ['POST']"),
        ("batch", "path = '/v1'\nheaders = { x-kind = 'batch' }"),
        ("chat", "path = '/v1/chat/'"),
        ("any-host", "host = '*.example.com'"),
        ("api-host", "host = 'api.example.com'"),
    ];
    let url = dependency.url();
    let table = |(name, matcher)| {
        format!("[[routes]]\nupstream = '{url}/{name}'\ngate = false\n{matcher}\n")
    };
    let (_proxy, address) =
        configured(&format!("allowed_hosts = ['example.com']\n{}", routes.map(table).concat()))
            .await;
    for (method, path, header, winner) in [
        ("GET", "/v1", ("x-kind", "other"), "v1"),
        ("GET", "/v1/chatter", ("host", "example.com"), "v1"),
        ("POST", "/v1/x", ("x-kind", "other"), "post"),
        ("POST", "/v1/x", ("x-kind", "batch"), "batch"),
        ("POST", "/v1/chat", ("x-kind", "batch"), "chat"),
        ("GET", "/v1/chat", ("host", "a.b.example.com"), "any-host"),
        ("GET", "/v1/chat", ("host", "API.example.com.:8080"), "api-host"),
    ] {
        let request = Request::builder().method(method).uri(path).header(header.0, header.1);
        send(address, request.body(Bytes::new()).unwrap()).await;
        assert_eq!(dependency.seen().paths.last(), Some(&format!("/{winner}{path}")));
    }
    let unrouted = send(address, with("/v10", &[("host", "[::1]:80")])).await;
    assert_eq!(
        (unrouted.status, unrouted.header("content-type")),
        (404, "application/problem+json")
    );
}

#[tokio::test]
async fn no_spelling_of_a_gated_path_passes_as_exempt() {
    let dependency = Dependency::start().await;
    let url = dependency.url();
    let route =
        |(path, gate)| format!("[[routes]]\npath = '{path}'\nupstream = '{url}'\ngate = {gate}\n");
    let routes = [("/", "false"), ("/v1", "'full'"), ("/v1/models", "false")].map(route).concat();
    let (_proxy, address) =
        configured(&format!("[gates.full]\nlimit = 1\npolicy = 'shed'\n{routes}")).await;
    let _first = Peer::get(address, "/v1/hold").await;
    dependency.until(|seen| seen.running == 1).await;

    let exempt = [
        "/",
        "/v10",
        "/v1/models",
        "/v1/models/a%2Fb",
        "/v1/models?x=/../",
        "/a..b/...",
        "/.well-known",
    ];
    let gated = [
        "/v1",
        "//v1/chat",
        "/./v1/chat",
        "/%761/chat",
        "/%25761/chat",
        "/V1/chat",
        "/v1%2fchat",
        "/v1\\chat",
        "/v1;x/chat",
        "/;x/v1/chat",
        "/v1/modelsx",
        "/v1/%6dodels",
        "/v1/MODELS",
    ];
    let climbing = [
        "/v1/models/../chat",
        "/v1/models/%2e%2E/chat",
        "/v1/models/..%2fchat",
        "/v1/models/%252e%252e/chat",
        "/v1/models/..;/chat",
        "/v1/models/..\\chat",
        "/v1/chat/../models",
        "/x/..",
    ];
    for (paths, status) in [(&exempt[..], 200), (&gated, 503), (&climbing, 400)] {
        for path in paths {
            assert_eq!(get(address, path).await.status, status, "{path}");
        }
    }
    assert_eq!(dependency.seen().paths[1..], exempt);
}
