//! HTTP/2 connections to an upstream that fall silent while TCP stays up.

use std::net::SocketAddr;

use tokio::{io::copy_bidirectional, net::TcpStream, sync::watch};

use super::peer::Listener;
use crate::harness::{Dependency, Tidegate, get, soon};

/// Stands before a server, and can stop passing bytes on.
struct Middlebox {
    url: String,
    /// Connections with a number below this are frozen.
    frozen_below: watch::Sender<usize>,
    accepted: watch::Receiver<usize>,
}

impl Middlebox {
    async fn before(server: SocketAddr) -> Self {
        let listener = Listener::bind().await;
        let ((frozen_below, frozen), (count, accepted)) = (watch::channel(0), watch::channel(0));
        let url = listener.url();
        tokio::spawn(async move {
            for number in 0.. {
                let (mut near, mut frozen) = (listener.0.accept().await.unwrap().0, frozen.clone());
                count.send_replace(number + 1);
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(server).await.unwrap();
                    while frozen.wait_for(|below| number >= *below).await.is_ok() {
                        tokio::select! {
                            biased;
                            _ = frozen.changed() => {}
                            _ = copy_bidirectional(&mut near, &mut far) => return,
                        }
                    }
                });
            }
        });
        Self { url, frozen_below, accepted }
    }
}

async fn with_one_connection() -> (Middlebox, Dependency, Tidegate, SocketAddr) {
    let dependency = Dependency::start().await;
    let middlebox = Middlebox::before(dependency.address).await;
    let flags = "--limit 4 --threads 1 --upstream-http 2 --upstream-connect-timeout 2s";
    let (proxy, address) = Tidegate::proxy(&middlebox.url, flags).await;
    assert_eq!(get(address, "/").await.status, 200);
    (middlebox, dependency, proxy, address)
}

async fn a_dead_connection_is_closed_and_replaced() {
    let (middlebox, _dependency, proxy, address) = with_one_connection().await;
    middlebox.frozen_below.send_replace(1);
    let lost = get(address, "/").await;
    assert_eq!(lost.header("proxy-status"), "tidegate; error=connection_terminated");
    proxy.logged("fell silent").await;
    assert_eq!(proxy.gate("default").await["in_flight"], 1, "the server may still be running it");
    assert_eq!(get(address, "/").await.status, 200);
}

async fn a_stalled_server_keeps_its_calls() {
    let (mut middlebox, _dependency, _proxy, address) = with_one_connection().await;
    middlebox.frozen_below.send_replace(usize::MAX);
    let call = tokio::spawn(get(address, "/"));
    // The second comparison shows that the first did not end the connection.
    soon("two comparisons", middlebox.accepted.wait_for(|count| *count == 3)).await.unwrap();
    middlebox.frozen_below.send_replace(0);
    assert_eq!(call.await.unwrap().status, 200);
}

// One test, so that their waits overlap.
#[tokio::test]
async fn silence_ends_a_connection_only_if_the_server_answers_on_another() {
    tokio::join!(a_dead_connection_is_closed_and_replaced(), a_stalled_server_keeps_its_calls());
}
