//! Members that come and go, by a reload or as a name's addresses change.

use futures_util::future::join_all;

use super::{dependencies, failures::Switch, until_member};
use crate::{
    harness::{ConfigFile, Dependency, Tidegate, command, get},
    proxy::peer::{Listener, OK, Peer, holds},
};

/// One route through `gate` to members with a limit of 2 each.
fn config(gate: &str, urls: &[String]) -> String {
    let table =
        |url: &String| format!("upstreams.'{}' = {{ url = '{url}', limit = 2 }}\n", &url[7..]);
    let names: Vec<_> = urls.iter().map(|url| &url[7..]).collect();
    let tables: String = urls.iter().map(table).collect();
    format!(
        "threads = 1\ngates.{gate} = {{}}\n{tables}routes = [{{ upstream = {names:?}, gate = '{gate}' }}]"
    )
}

async fn all_succeed(mut callers: Vec<Peer>, members: &[&Dependency]) {
    members.iter().for_each(|member| member.release_all());
    let statuses = join_all(callers.iter_mut().map(Peer::status)).await;
    assert!(statuses.iter().all(|status| *status == 200), "{statuses:?}");
    assert!(members.iter().all(|member| member.seen().peak <= 2));
}

#[tokio::test]
async fn over_a_reload_members_keep_what_they_have_and_waiters_go_to_a_new_one() {
    let ([stays, leaves, joins], dead) = (dependencies().await, Switch::off());
    let file = ConfigFile::new(config("default", &[stays.url(), leaves.url(), dead.url()]));
    let (proxy, address) = file.proxy(&[]).await;
    let callers = join_all((0..8).map(|_| Peer::get(address, "/hold"))).await;
    until_member(&proxy, dead.address, |member| member["unavailable"] == true).await;
    holds(&proxy, 4, 4).await;

    let next = config("default", &[joins.url(), stays.url(), dead.url()]);
    assert!(file.reload(&proxy, &next).await.contains("reload done"));
    assert_eq!(proxy.gate(&format!("upstream/{}", dead.address)).await["unavailable"], true);
    assert_eq!(proxy.gate(&format!("upstream/{}", stays.address)).await["in_flight"], 2);
    joins.until(|seen| seen.running == 2).await;
    all_succeed(callers, &[&stays, &leaves, &joins]).await;
    assert_eq!((leaves.seen().paths.len(), stays.seen().connections), (2, 2));
}

#[tokio::test]
async fn an_upstream_s_running_calls_count_as_it_joins_a_pool_and_as_it_leaves_one() {
    for is_joining in [true, false] {
        let [first, second] = dependencies().await;
        let alone = format!(
            "threads = 1\ngates.default.limit = 2\nroutes = [{{ upstream = '{}', gate = 'default' }}]",
            first.url()
        );
        let pooled = config("default", &[first.url(), second.url()]);
        let (before, after) = if is_joining { (alone, pooled) } else { (pooled, alone) };
        let file = ConfigFile::new(before);
        let (proxy, address) = file.proxy(&[]).await;
        let mut callers = join_all((0..6).map(|_| Peer::get(address, "/hold"))).await;
        holds(&proxy, if is_joining { 2 } else { 4 }, if is_joining { 4 } else { 2 }).await;
        assert!(file.reload(&proxy, &after).await.contains("reload done"));
        callers.extend(join_all((0..6).map(|_| Peer::get(address, "/hold"))).await);
        let arrived =
            |gate: &serde_json::Value| ["in_flight", "queued"].map(|it| gate[it].as_u64().unwrap());
        proxy.until("default", |gate| arrived(gate).iter().sum::<u64>() == 6).await;
        all_succeed(callers, &[&first, &second]).await;
    }
}

#[tokio::test]
async fn the_waiters_of_a_renamed_gate_are_served_within_the_members_limits() {
    let [first, second] = dependencies().await;
    let file = ConfigFile::new(config("default", &[first.url(), second.url()]));
    let (proxy, address) = file.proxy(&[]).await;
    let mut callers = join_all((0..8).map(|_| Peer::get(address, "/hold"))).await;
    holds(&proxy, 4, 4).await;
    file.reload(&proxy, &config("renamed", &[first.url(), second.url()])).await;
    callers.extend(join_all((0..4).map(|_| Peer::get(address, "/hold"))).await);
    proxy.until("renamed", |gate| gate["queued"] == 4).await;
    all_succeed(callers, &[&first, &second]).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs nss_wrapper; run scripts/test"]
async fn a_name_stands_for_a_member_at_each_address_and_is_followed() {
    // One port on three loopback addresses.
    let first = Listener::bind().await;
    let port = first.0.local_addr().unwrap().port();
    let at = async |host| Listener(tokio::net::TcpListener::bind((host, port)).await.unwrap());
    let (second, third) = (at("127.0.0.2").await, at("127.0.0.3").await);
    let folder = tempfile::tempdir().unwrap();
    let hosts = folder.path().join("hosts");
    let publish = |addresses: &[&str], age| {
        let lines: Vec<_> = addresses.iter().map(|it| format!("{it} pods.test\n")).collect();
        std::fs::write(&hosts, lines.concat()).unwrap();
        // The library reads the file again when its time, in whole seconds, has changed.
        let time = std::time::SystemTime::now() - std::time::Duration::from_secs(age);
        std::fs::File::open(&hosts).unwrap().set_modified(time).unwrap();
    };
    publish(&["127.0.0.1", "127.0.0.2", "::1"], 100);
    let flags = format!(
        "proxy --listen 0 --admin 0 --upstream http://pods.test:{port} --upstream-each-address --upstream-limit 1"
    );
    let mut command = command(&flags.split(' ').collect::<Vec<_>>());
    command.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", &hosts);
    let proxy = Tidegate::spawn(&mut command);
    let address = proxy.address("proxy").await;

    let mut callers = join_all((0..3).map(|_| Peer::get(address, "/"))).await;
    let mut servers = vec![first.accept().await, second.called().await];
    assert!(servers[0].head().await.contains(&format!("host: pods.test:{port}")));
    holds(&proxy, 2, 1).await;

    // The new address may be the old server's, so it waits for the call that is running there.
    publish(&["127.0.0.3", "127.0.0.1"], 0);
    proxy
        .until(&format!("upstream/pods.test:{port}/127.0.0.3"), |gate| gate["withheld"] == 1)
        .await;
    servers.pop().unwrap().write(OK).await;
    servers.push(third.called().await);
    join_all(servers.iter_mut().map(|server| server.write(OK))).await;
    assert_eq!(join_all(callers.iter_mut().map(Peer::status)).await, [200; 3]);
    assert_eq!(
        get(proxy.address("admin").await, "/status").await.json()["gates"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}
