//! Sentinel, Cluster, TLS, passwords and Unix sockets.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tidegate::Gate;
use tidegate_redis::{State, Store};

use crate::{
    LEASE, Load, Member, group, limit,
    server::{Server, Watched, free_port, prime, until},
};

async fn shares_one_limit(url: &str) {
    prime(url, "test").await;
    let members = group(url, 2, limit(3)).await;
    let load = Load::on(&members);
    load.flows(10).await;
    load.peaks_at(3).await;
}

async fn error_with(url: &str) -> String {
    let gate = limit(1).build().unwrap();
    let replica = Store::new(url).unwrap().share(&gate).unwrap();
    until("the store is given up on", || replica.status().state == State::Unreachable).await;
    replica.status().error.unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn replicas_leave_a_master_that_was_replaced_but_still_serves() {
    let stores = Watched::start().await;
    prime(&stores.url(), "test").await;
    let mut members = group(&stores.url(), 2, limit(5)).await;
    let mut load = Load::on(&members);
    load.flows(5).await;

    let accepted = || stores.sentinel.try_run::<()>("SENTINEL FAILOVER main").is_ok();
    until("the failover begins", accepted).await;
    until("a replica has moved", || stores.has_moved()).await;
    // One that starts now knows only the new master.
    members.push(Member::join(&stores.url(), LEASE, limit(5)).await);
    load.add(&members[2], 1);
    load.flows(20).await;
    assert_eq!((load.peak(), members[2].replica.status().replicas), (5, 3));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn sentinels_have_their_own_password_and_a_dead_one_is_passed_over() {
    let master = Server::with("requirepass of-master").await;
    let watch =
        format!("requirepass of-sentinel\nsentinel monitor main 127.0.0.1 {} 1", master.port);
    let (mut dead, sentinel) = (Server::with(&watch).await, Server::with(&watch).await);
    dead.kill();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", dead.port, sentinel.port);
    let url = format!("redis+sentinel://:of-master@{hosts}/main/2?sentinel_password=of-sentinel");
    shares_one_limit(&url).await;
    assert!(error_with(&url.replace("/main", "/other")).await.contains("knows no master"));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_cluster_is_found_from_one_node_and_followed_through_a_failover() {
    let mut nodes = Vec::new();
    for _ in 0..3 {
        let bus = free_port();
        let config =
            format!("cluster-enabled yes\ncluster-port {bus}\ncluster-require-full-coverage no");
        nodes.push((Server::with(&config).await, bus));
    }
    let [(mut seed, _), (mut owner, owner_bus), (standby, standby_bus)] =
        nodes.try_into().ok().unwrap();
    seed.run::<()>("CLUSTER ADDSLOTSRANGE 0 0");
    owner.run::<()>("CLUSTER ADDSLOTSRANGE 1 16383");
    for (node, other, bus) in
        [(&seed, &owner, owner_bus), (&seed, &standby, standby_bus), (&standby, &owner, owner_bus)]
    {
        node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
    }
    let follow = format!("CLUSTER REPLICATE {}", owner.run::<String>("CLUSTER MYID"));
    until("the standby knows its master", || standby.try_run::<()>(&follow).is_ok()).await;
    until("the standby follows", || owner.says("INFO replication", "state=online")).await;
    let listed = || format!("{:?}", seed.run::<redis::Value>("CLUSTER SLOTS"));
    // A name with braces of its own must still keep all of its keys together.
    let name = "}{odd} name{";
    prime(&seed.url(), name).await;
    until("the standby is listed", || listed().contains(&format!("({})", standby.port))).await;

    let members = group(&seed.url(), 3, Gate::builder(name).limit(5).key_limit(1)).await;
    members[0].pause_key_for("key", LEASE);
    let load = Load::on(&members);
    load.flows(10).await;

    owner.kill();
    seed.kill();
    standby.run::<()>("CLUSTER FAILOVER TAKEOVER");
    members[0].until(State::Recovering).await;
    members[0].until(State::Connected).await;
    load.flows(10).await;
    load.peaks_at(5).await;
    drop(members[1].request().key("tenant").acquire().await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn tls_checks_the_server_and_presents_a_certificate() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, pem: String| {
        fs::write(dir.path().join(name), pem).unwrap();
        dir.path().join(name).display().to_string()
    };
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority);
    let (ca, cert) = (write("ca", authority.pem()), write("cert", cert.unwrap().pem()));
    let key = write("key", key.serialize_pem());

    let files = format!("tls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}");
    let server = Server::with(&format!("port 0\ntls-port {{port}}\n{files}")).await;
    let url = format!("rediss://127.0.0.1:{}", server.port);
    shares_one_limit(&format!("{url}?ca={ca}&cert={cert}&key={key}")).await;
    assert!(error_with(&format!("{url}?cert={cert}&key={key}")).await.contains("UnknownIssuer"));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_user_needs_only_the_documented_rights_and_a_password_needs_no_escaping() {
    let docs = include_str!("../../../../docs/replicas.md");
    let rights =
        docs.lines().find_map(|line| line.strip_prefix("ACL SETUSER tidegate on >PASSWORD"));
    let users = format!("user default off\nuser tidegate on >p@ss/w#rd?:{}", rights.unwrap());
    let server = Server::with(&users).await;
    let url = |password| format!("redis://tidegate:{password}@127.0.0.1:{}/3", server.port);
    shares_one_limit(&url("p@ss/w#rd?:")).await;

    let a = Member::join(&url("p%40ss%2Fw%23rd%3F%3A"), LEASE, limit(3)).await;
    let b = Member::join(&url("p@ss/w#rd?:"), LEASE, limit(3)).await;
    a.pause_for(60 * LEASE);
    until("a pause is shared", || b.stats().paused_for.is_some()).await;

    let apart = Store::new(&url("").replace(":@", "@")).unwrap().password("p@ss/w#rd?:");
    let gate = limit(3).build().unwrap();
    let replica = apart.share(&gate).unwrap();
    until("the user logs in", || replica.status().state == State::Connected).await;
    let error = error_with(&url("mistaken")).await;
    assert!(error.contains("WRONGPASS") || error.contains("uthentication"), "{error}");
    assert!(!error.contains("mistaken"));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn two_servers_that_would_each_grant_the_limit_are_refused() {
    let (one, other) = (Server::start().await, Server::start().await);
    let error = error_with(&format!("{},127.0.0.1:{}", one.url(), other.port)).await;
    assert!(error.contains("not a cluster"), "{error}");
}

/// Dragonfly either refuses `CLUSTER` in words of its own, or poses as a cluster of one node.
#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn lone_servers_are_not_taken_for_a_cluster_whatever_they_say() {
    for poses in [false, true] {
        let mut servers = Vec::new();
        for _ in 0..2 {
            let cluster = format!("cluster-enabled yes\ncluster-port {}", free_port());
            let config = if poses { &cluster } else { "rename-command CLUSTER \"\"" };
            let server = Server::with(config).await;
            assert_eq!(server.try_run::<()>("CLUSTER ADDSLOTSRANGE 0 16383").is_ok(), poses);
            servers.push(server);
        }
        let error =
            error_with(&format!("{},127.0.0.1:{}", servers[0].url(), servers[1].port)).await;
        assert!(error.contains("not a cluster"), "{error}");
        shares_one_limit(&servers[0].url()).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_masters_first_standby_starts_no_recovery() {
    let master = crate::primed().await;
    let member = Member::join(&master.url(), crate::LONG_LEASE, limit(2)).await;
    let history = || master.run::<redis::InfoDict>("INFO").get::<String>("master_replid");
    let before = history();
    let _standby = Server::with(&format!("replicaof 127.0.0.1 {}", master.port)).await;
    until("the replication id changes", || history() != before).await;
    drop(member.take(2).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_unix_socket_will_do() {
    let server = Server::with("unixsocket {dir}/socket").await;
    shares_one_limit(&format!("unix://{}/socket", server.dir.path().display())).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_server_that_quotes_the_greeting_does_not_get_the_password_logged() {
    let server = Server::with("rename-command HELLO \"\"").await;
    let error = error_with(&server.url().replace("//", "//:hunter2@")).await;
    assert!(
        (error.contains("HELLO") || error.contains("RESP3")) && !error.contains("hunter2"),
        "{error}"
    );
}
