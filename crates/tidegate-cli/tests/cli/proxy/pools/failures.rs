//! Members that die, hang or keep failing.

use std::{
    collections::HashSet,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http::{Request, Response};
use tokio::{
    net::{TcpSocket, TcpStream},
    task::JoinSet,
};

use super::{dependencies, pool_of, until_member};
use crate::{
    harness::{Dependency, Tidegate, full, get, send, soon},
    proxy::peer::{Listener, Peer, configured, echo, pattern, with},
};

/// A port that refuses connections, except while it leads to a server.
pub struct Switch {
    pub address: SocketAddr,
    _reserved: TcpSocket,
}

fn bound_to(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

impl Switch {
    pub fn off() -> Self {
        let socket = bound_to(([127, 0, 0, 1], 0).into());
        Self { address: socket.local_addr().unwrap(), _reserved: socket }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Leads to `server` until the set is dropped, which closes every connection as a kill would.
    fn on(&self, server: SocketAddr) -> JoinSet<()> {
        let (listener, mut task) = (bound_to(self.address).listen(128).unwrap(), JoinSet::new());
        task.spawn(async move {
            let (mut connections, listener) = (JoinSet::new(), listener);
            loop {
                let mut near = listener.accept().await.unwrap().0;
                connections.spawn(async move {
                    let mut far = TcpStream::connect(server).await.unwrap();
                    let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
                });
            }
        });
        task
    }
}

#[tokio::test]
async fn a_member_that_is_killed_loses_only_its_running_calls_and_returns_within_its_limit() {
    let ([first, second, before, after], switch) = (dependencies().await, Switch::off());
    let alive = switch.on(before.address);
    let (proxy, address) =
        pool_of(&[first.url(), second.url(), switch.url()], "--upstream-limit 3").await;
    let (is_over, sent) = (AtomicBool::new(false), AtomicUsize::new(0));
    let caller = async || {
        let mut lost = Vec::new();
        while !is_over.load(Relaxed) {
            let path = format!("/{}/sleep?20", sent.fetch_add(1, Relaxed));
            let request = Request::post(&path).body(Bytes::from("{}")).unwrap();
            if send(address, request).await.status != 200 {
                lost.push(path);
            }
        }
        lost
    };
    let story = async {
        before.until(|seen| seen.paths.len() > 50 && seen.running == 3).await;
        drop(alive);
        until_member(&proxy, switch.address, |member| member["unavailable"] == true).await;
        let served = first.seen().paths.len();
        first.until(|seen| seen.paths.len() > served + 200).await;
        let (alive, returned) = (switch.on(after.address), Instant::now());
        after.until(|seen| seen.paths.len() > 50 && seen.peak >= 3).await;
        println!("in full use again after {:?}", returned.elapsed());
        is_over.store(true, Relaxed);
        alive
    };
    let (lost, _alive) = tokio::join!(join_all((0..16).map(|_| caller())), story);

    let seen = [&first, &second, &before, &after].map(Dependency::seen);
    assert_eq!(seen.each_ref().map(|seen| seen.peak), [3; 4]);
    let ran: Vec<_> = seen.iter().flat_map(|seen| &seen.paths).collect();
    assert_eq!(ran.iter().collect::<HashSet<_>>().len(), ran.len(), "a call ran twice");
    let lost = lost.concat();
    println!("{} of {sent:?} calls were lost", lost.len());
    assert!(lost.len() <= 3, "{lost:?}");
}

#[tokio::test]
async fn a_call_that_could_not_connect_goes_to_another_member_with_all_of_its_body() {
    let (dead, alive) = ([Switch::off(), Switch::off()], echo().await);
    for (path, flags) in [("/", "--limit 1"), ("/free", "--limit 1 --exempt /free")] {
        let (_proxy, address) = pool_of(&[dead[0].url(), dead[1].url(), alive.url()], flags).await;
        for _ in 0..3 {
            let reply = send(address, Request::post(path).body(pattern(3 << 20)).unwrap()).await;
            assert!(reply.body == pattern(3 << 20), "{path}: {}", reply.status);
        }
    }
}

#[tokio::test]
async fn a_call_that_may_have_run_goes_to_no_other_member() {
    let (broken, other) = (Listener::bind().await, Dependency::start().await);
    let flags = format!("--limit 1 --fallback {}", other.url());
    let (_proxy, address) = pool_of(&[broken.url()], &flags).await;
    let mut caller = Peer::get(address, "/").await;
    drop(broken.called().await);
    assert_eq!(caller.status().await, 502);
    assert_eq!(other.seen().paths, [""; 0]);
}

#[tokio::test]
async fn a_member_that_hangs_takes_its_limit_of_calls_and_then_only_trials() {
    let hung = Dependency::with(|_, call| async move {
        call.hold().await;
        Response::new(full("ok"))
    })
    .await;
    let sound = Dependency::start().await;
    let flags = "--upstream-limit 3 --call-timeout 3s";
    let (proxy, address) = pool_of(&[hung.url(), sound.url()], flags).await;
    let _load = tokio::spawn(stream::repeat(()).for_each_concurrent(12, move |()| async move {
        get(address, "/sleep?20").await;
    }));
    until_member(&proxy, hung.address, |it| it["unavailable"] == true && it["in_flight"] == 0)
        .await;
    assert_eq!(hung.seen().paths.len(), 3);
    until_member(&proxy, hung.address, |it| it["released_unseen"] == 4).await;
    assert_eq!(hung.seen().paths.len(), 4, "one trial, and no more");
}

async fn answering(status: u16) -> Dependency {
    Dependency::with(move |_, _call| async move {
        Response::builder().status(status).body(full("no")).unwrap()
    })
    .await
}

#[tokio::test]
async fn a_member_that_fails_everything_at_once_gets_under_two_percent_of_the_calls() {
    for status in [500, 503] {
        let (failing, [first, second]) = (answering(status).await, dependencies().await);
        let urls = [failing.url(), first.url(), second.url()];
        let (_proxy, address) = pool_of(&urls, "--upstream-limit 4").await;
        let calls = stream::iter(0..1500).map(|_| get(address, "/sleep?2")).buffer_unordered(16);
        let failed = calls.filter(|reply| std::future::ready(reply.status != 200)).count().await;
        println!("{failed} of 1500 calls got {status}");
        assert!(failed < 30 && failed == failing.seen().paths.len(), "{failed}");
    }
}

#[tokio::test]
async fn a_caller_s_own_errors_take_nobody_out_nor_do_errors_that_every_member_gives() {
    for statuses in [[404, 200], [500, 500]] {
        let members = [answering(statuses[0]).await, answering(statuses[1]).await];
        let (_proxy, address) =
            pool_of(&members.each_ref().map(Dependency::url), "--limit 1").await;
        for _ in 0..40 {
            get(address, "/").await;
        }
        assert_eq!(members.map(|member| member.seen().paths.len()), [20, 20], "{statuses:?}");
    }
}

#[tokio::test]
async fn a_health_path_takes_a_member_out_and_brings_it_back_with_no_call_lost() {
    let is_well = Arc::new(AtomicBool::new(false));
    let said = is_well.clone();
    let loading = Dependency::with(move |_, _call| {
        let status = if said.load(Relaxed) { 200 } else { 503 };
        async move { Response::builder().status(status).body(full("")).unwrap() }
    })
    .await;
    let sound = Dependency::start().await;
    let flags = "--limit 4 --upstream-health-path /health";
    let (proxy, address) = pool_of(&[loading.url(), sound.url()], flags).await;
    until_member(&proxy, loading.address, |member| member["unavailable"] == true).await;
    for _ in 0..10 {
        assert_eq!(get(address, "/").await.status, 200);
    }
    is_well.store(true, Relaxed);
    proxy.logged("the health check passes again").await;
    for _ in 0..10 {
        assert_eq!(get(address, "/").await.status, 200);
    }
    assert!(loading.seen().paths.contains(&"/".into()));
}

#[tokio::test]
async fn a_fallback_serves_only_while_the_others_are_down_and_gets_no_credential_unless_asked() {
    let (primary, switch) = (Dependency::start().await, Switch::off());
    for shares in [false, true] {
        let (alive, fallback) = (switch.on(primary.address), Dependency::start().await);
        let (proxy, address) = configured(&format!(
            "gates.default.limit = 4
            upstreams.other = {{ url = '{}', set_headers.x-other-key = 'its own' }}
            [[routes]]
            upstream = '{}'
            fallback = 'other'
            fallback_credentials = {shares}
            gate = 'default'
            set_headers.x-org = 'hunter2'",
            fallback.url(),
            switch.url()
        ))
        .await;
        let secrets = ["authorization", "x-api-key", "cookie"].map(|name| (name, "hunter2"));
        let call = || {
            let mut request = with("/?key=hunter2&page=2", &secrets);
            *request.method_mut() = http::Method::POST;
            send(address, request)
        };
        assert_eq!((call().await.status, fallback.seen().paths.len()), (200, 0));
        { alive }.shutdown().await;
        assert_eq!(call().await.status, 200);
        until_member(&proxy, switch.address, |member| member["unavailable"] == true).await;

        let seen = fallback.seen();
        let all = format!("{:?}", (&seen.paths, &seen.headers));
        assert_eq!(all.matches("hunter2").count(), if shares { 5 } else { 0 }, "{all}");
        assert!(all.contains("page=2") && all.contains("its own"), "{all}");
    }
}

#[tokio::test]
async fn a_call_that_has_waited_long_enough_goes_to_the_fallback() {
    let [primary, fallback] = dependencies().await;
    let flags = format!("--upstream-limit 1 --fallback {} --fallback-after 100ms", fallback.url());
    let (_proxy, address) = pool_of(&[primary.url()], &flags).await;
    let _running = Peer::get(address, "/hold").await;
    primary.until(|seen| seen.running == 1).await;
    assert_eq!(get(address, "/late").await.status, 200);
    assert_eq!(fallback.seen().paths, ["/late"]);
}

#[tokio::test]
async fn a_single_upstream_can_ask_for_a_breaker() {
    let (dependency, switch) = (Dependency::start().await, Switch::off());
    let flags = "--limit 2 --upstream-breaker true --policy shed";
    let (_proxy, address) = Tidegate::proxy(&switch.url(), flags).await;
    let refused = soon("a refusal", async {
        loop {
            let reply = get(address, "/").await;
            if reply.status != 502 {
                break reply;
            }
        }
    });
    let refused = refused.await;
    assert_eq!(refused.header("tidegate-reason"), "unavailable");
    assert_ne!(refused.header("retry-after"), "");
    let _alive = switch.on(dependency.address);
    soon("a trial", async { while get(address, "/").await.status != 200 {} }).await;
}
