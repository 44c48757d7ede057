//! HTTPS upstreams.

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response};
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

use super::peer::Listener;
use crate::harness::{Reply, Tidegate, command, finish, full, get, run};

type Identity = CertifiedIssuer<'static, KeyPair>;

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params
}

fn authority(mut params: CertificateParams) -> Identity {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Identity::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issued(name: &str, by: &Identity) -> Identity {
    Identity::signed_by(named(name), KeyPair::generate().unwrap(), by).unwrap()
}

/// A server that answers with the HTTP version in use. Returns its URL.
async fn serve(identity: &Identity, protocols: &[&str], clients: Option<&Identity>) -> String {
    #[allow(deprecated, reason = "it is the provider that the proxy uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |authority| {
        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let key = PrivateKeyDer::try_from(identity.key().serialize_der()).unwrap();
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(verifier);
    let mut config = config.with_single_cert(vec![identity.der().clone()], key).unwrap();
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), Listener::bind().await);
    let url = listener.url().replace("http://127.0.0.1", "https://localhost");
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.0.accept().await {
            let accepted = acceptor.accept(stream);
            tokio::spawn(async {
                let version = service_fn(|request: Request<_>| async move {
                    Ok::<_, Infallible>(Response::new(full(format!("{:?}", request.version()))))
                });
                let stream = TokioIo::new(accepted.await.ok()?);
                auto::Builder::new(TokioExecutor::new())
                    .serve_connection(stream, version)
                    .await
                    .ok()
            });
        }
    });
    url
}

struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn add(&self, name: &str, text: &str) -> String {
        let path = self.0.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }
}

async fn through(url: &str, flags: &str) -> (Reply, Tidegate) {
    let (proxy, address) = Tidegate::proxy(url, &format!("--limit 1 {flags}")).await;
    get(address, "/").await;
    (get(address, "/").await, proxy)
}

#[tokio::test]
async fn the_upstream_chooses_the_version_unless_we_are_told() {
    let (files, ca) = (Files::new(), authority(named("ca")));
    let trust = format!("--upstream-ca {}", files.add("ca.pem", &ca.pem()));
    for (protocols, flag, expected) in [
        (&["h2", "http/1.1"][..], "auto", "HTTP/2.0"),
        (&["h2", "http/1.1"], "1.1", "HTTP/1.1"),
        (&["http/1.1"], "auto", "HTTP/1.1"),
        (&[], "auto", "HTTP/1.1"),
    ] {
        let url = serve(&issued("localhost", &ca), protocols, None).await;
        let (reply, _) = through(&url, &format!("{trust} --upstream-http {flag}")).await;
        assert_eq!(reply.text(), expected);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_system_s_roots_are_trusted_by_default() {
    let (files, ca) = (Files::new(), authority(named("ca")));
    let url = serve(&issued("localhost", &ca), &[], None).await;
    for (root, status) in [(ca.pem(), 200), (authority(named("other")).pem(), 502)] {
        let mut command = command(&["proxy", "--upstream", &url, "--listen", "0", "--limit", "1"]);
        let proxy = Tidegate::spawn(command.env("SSL_CERT_FILE", files.add("roots.pem", &root)));
        assert_eq!(get(proxy.address("proxy").await, "/").await.status, status);
    }
}

#[tokio::test]
async fn a_certificate_must_be_trusted_current_and_for_this_host() {
    let (files, ca) = (Files::new(), authority(named("ca")));
    let mut old = named("localhost");
    old.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let (own, expired) = (authority(named("localhost")), authority(old));
    let misnamed = authority(named("elsewhere"));
    for (presented, trusted, complaint) in [
        (&own, &own, None),
        (&expired, &expired, Some("expired")),
        (&misnamed, &misnamed, Some("not valid for name")),
        (&authority(named("localhost")), &own, Some("invalid peer certificate")),
        (&issued("elsewhere", &ca), &ca, Some("not valid for name")),
        (&issued("localhost", &ca), &misnamed, Some("UnknownIssuer")),
    ] {
        let flags = format!("--upstream-ca {}", files.add("ca.pem", &trusted.pem()));
        let (reply, proxy) = through(&serve(presented, &[], None).await, &flags).await;
        assert_eq!(reply.status, complaint.map_or(200, |_| 502), "{complaint:?}");
        if let Some(complaint) = complaint {
            assert_eq!(reply.header("proxy-status"), "tidegate; error=tls_protocol_error");
            let line = proxy.logged("TLS with the upstream failed").await;
            assert!(line.contains(complaint), "{line}");
        }
    }
}

#[tokio::test]
async fn a_client_certificate_is_presented_from_one_file_or_two() {
    let (files, ca) = (Files::new(), authority(named("ca")));
    let url = serve(&issued("localhost", &ca), &[], Some(&ca)).await;
    let client = issued("client", &ca);
    let (cert, key) = (client.pem(), client.key().serialize_pem());
    let both = files.add("both.pem", &format!("{key}{cert}"));
    let (cert, key) = (files.add("cert.pem", &cert), files.add("key.pem", &key));
    let trust = format!("--upstream-ca {}", files.add("ca.pem", &ca.pem()));
    for (flags, status) in [
        (format!("--upstream-cert {cert} --upstream-key {key}"), 200),
        (format!("--upstream-cert {both}"), 200),
        (String::new(), 502),
    ] {
        assert_eq!(through(&url, &format!("{trust} {flags}")).await.0.status, status, "{flags}");
    }
}

#[tokio::test]
async fn a_file_that_cannot_serve_is_named_at_start_up() {
    let (files, ca) = (Files::new(), authority(named("ca")));
    let cert = files.add("cert.pem", &ca.pem());
    let other = files.add("other.pem", &KeyPair::generate().unwrap().serialize_pem());
    for (scheme, flags, complaint) in [
        ("https", format!("--upstream-ca {other}"), "other.pem: it holds no certificate"),
        ("https", format!("--upstream-ca {cert}.gone"), "cert.pem.gone: No such file"),
        (
            "https",
            format!("--upstream-ca {cert} --upstream-cert {cert}"),
            "no unencrypted private key",
        ),
        (
            "https",
            format!("--upstream-ca {cert} --upstream-cert {cert} --upstream-key {other}"),
            "other.pem",
        ),
        ("http", format!("--upstream-ca {cert}"), "https://"),
    ] {
        let line = format!("proxy --limit 1 --listen 0 --upstream {scheme}://localhost:1 {flags}");
        let ran = run(&line.split(' ').collect::<Vec<_>>()).await;
        assert!(ran.code != Some(0) && ran.stderr.contains(complaint), "{}", ran.stderr);
    }
}

/// Starts the proxy before `url`, with these variables in place of this machine's own.
async fn behind_egress(
    url: &str,
    ca: &str,
    variables: &[(&str, &str)],
) -> (Tidegate, std::net::SocketAddr) {
    let mut command = command(&[
        "proxy",
        "--listen",
        "0",
        "--limit",
        "1",
        "--upstream",
        url,
        "--upstream-ca",
        ca,
    ]);
    let proxy = Tidegate::spawn(command.env_clear().envs(variables.iter().copied()));
    let address = proxy.address("proxy").await;
    (proxy, address)
}

#[tokio::test]
async fn an_upstream_that_only_the_egress_proxy_can_reach_is_called_through_a_tunnel() {
    let (files, ca) = (Files::new(), authority(named("ca")));
    let (trust, egress) = (files.add("ca.pem", &ca.pem()), Listener::bind().await);
    let server = serve(&issued("api.invalid", &ca), &["h2"], None).await;
    let via = egress.url().replace("//", "//me:s3cret@");
    let (proxy, address) =
        behind_egress("https://api.invalid", &trust, &[("HTTPS_PROXY", ""), ("https_proxy", &via)])
            .await;

    let refused = tokio::spawn(get(address, "/"));
    egress.called().await.write("HTTP/1.1 407 Who\r\n\r\n").await;
    assert_eq!(refused.await.unwrap().status, 502);
    proxy.logged("from HTTPS_PROXY: tunnel error: proxy authorization required").await;

    let reply = tokio::spawn(get(address, "/"));
    let mut tunnel = egress.accept().await;
    let head = tunnel.head().await;
    assert!(head.starts_with("CONNECT api.invalid:443 "), "{head}");
    assert!(head.contains("Proxy-Authorization: Basic bWU6czNjcmV0"), "{head}");
    tunnel.write("HTTP/1.1 200 OK\r\n\r\n").await;
    let mut far = tokio::net::TcpStream::connect(&server["https://".len()..]).await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut tunnel.stream, &mut far).await });
    assert_eq!(reply.await.unwrap().text(), "HTTP/2.0");
    assert!(!proxy.log().contains("s3cret"));
}

#[tokio::test]
async fn a_local_upstream_is_called_directly_and_an_unusable_egress_proxy_is_named() {
    let (files, ca) = (Files::new(), authority(named("ca")));
    let trust = files.add("ca.pem", &ca.pem());
    let socks = ("HTTPS_PROXY", "socks5://me:s3cret@proxy.invalid");
    let url = serve(&issued("localhost", &ca), &[], None).await;
    let (_proxy, address) = behind_egress(&url, &trust, &[socks]).await;
    assert_eq!(get(address, "/").await.status, 200);
    behind_egress("https://api.invalid", &trust, &[socks, ("NO_PROXY", ".invalid")]).await;

    let args =
        ["proxy", "--limit", "1", "--upstream", "https://api.invalid", "--upstream-ca", &trust];
    let ran = finish(command(&args).env_clear().envs([socks])).await;
    assert!(ran.stderr.contains("HTTPS_PROXY names a kind of proxy"), "{}", ran.stderr);
    assert!(!ran.stderr.contains("s3cret"));
}
