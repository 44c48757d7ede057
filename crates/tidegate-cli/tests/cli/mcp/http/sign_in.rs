//! OAuth sign-in, for which a client must find the URL that it dialled in the server's metadata.

use std::net::SocketAddr;

use http::{Request, Response};
use serde_json::json;

use crate::{
    harness::{Dependency, Reply, Tidegate, full, get, send},
    mcp::rig::request,
};

const METADATA: &str = "/.well-known/oauth-protected-resource/mcp";

/// A server that takes a token only if it is the `resource` that `origin` makes of the request's
/// `Host`. Where `origin` gives nothing, it refuses that `Host`.
async fn server(origin: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Dependency {
    Dependency::with(move |request, _| {
        let header = |name| request.headers().get(name).map_or("", |it| it.to_str().unwrap());
        let response = match origin(header("host")) {
            None => Response::builder().status(403).body(full("")),
            Some(origin) if request.uri().path() == METADATA => {
                Ok(Response::new(full(json!({"resource": format!("{origin}/mcp")}).to_string())))
            }
            Some(origin) if header("authorization") == format!("Bearer {origin}/mcp") => {
                Ok(Response::new(full("")))
            }
            Some(origin) => (Response::builder().status(401))
                .header(
                    "www-authenticate",
                    format!("Bearer resource_metadata=\"{origin}{METADATA}\""),
                )
                .body(full("")),
        };
        std::future::ready(response.unwrap())
    })
    .await
}

async fn ping(address: SocketAddr, token: &str) -> Reply {
    let head = Request::post("/mcp").header("authorization", format!("Bearer {token}"));
    send(address, head.body(request(1, "ping", json!({})).to_string().into()).unwrap()).await
}

#[tokio::test]
async fn a_local_server_that_builds_its_urls_from_host_names_the_proxy_and_takes_its_tokens() {
    let server = server(|host| Some(format!("http://{host}"))).await;
    let (_proxy, address) = Tidegate::proxy(&server.url(), "--protocol mcp --limit 4").await;
    let challenge = ping(address, "none").await;
    let expected = format!("Bearer resource_metadata=\"http://{address}{METADATA}\"");
    assert_eq!((challenge.status, challenge.header("www-authenticate")), (401, &*expected));

    let resource = format!("http://{address}/mcp");
    assert_eq!(get(address, METADATA).await.json()["resource"], resource);
    assert_eq!(ping(address, &resource).await.status, 200);
}

#[tokio::test]
async fn a_local_server_that_answers_only_to_its_own_port_keeps_working_and_is_pointed_out() {
    let own = std::sync::Arc::new(std::sync::OnceLock::new());
    let known = own.clone();
    let server = server(move |host| (known.get()? == host).then(|| format!("http://{host}"))).await;
    own.set(server.address.to_string()).unwrap();
    let (proxy, address) = Tidegate::proxy(&server.url(), "--protocol mcp --limit 4").await;

    let resource = format!("{}/mcp", server.url());
    assert_eq!(get(address, METADATA).await.json()["resource"], resource);
    proxy.logged("set the server's public URL to the proxy's").await;
    assert_eq!(ping(address, &resource).await.status, 200);
}

#[tokio::test]
async fn a_remote_server_always_gets_its_own_host() {
    // The resolver reads this short form as 127.0.0.1, and the proxy takes it for a host's name.
    let server = server(|host| Some(format!("http://{host}"))).await;
    let url = format!("http://127.1:{}", server.address.port());
    let (_proxy, address) = Tidegate::proxy(&url, "--protocol mcp --limit 4").await;

    let resource = format!("{url}/mcp");
    assert_eq!(get(address, METADATA).await.json()["resource"], resource);
    assert_eq!(ping(address, &resource).await.status, 200);
}
