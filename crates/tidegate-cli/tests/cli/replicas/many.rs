//! What thousands of shared gates cost a process.

use std::fs;

use super::server::{Server, until};
use crate::harness::{ConfigFile, Dependency, get};

const GATES: usize = 2000;

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn two_thousand_idle_in_under_100_mib_with_under_50_descriptors() {
    let (server, dependency) = (Server::start().await, Dependency::start().await);
    let (store, upstream) = (server.url(), dependency.url());
    let gates = (0..GATES).map(|n| {
        format!(
            "[gates.g{n}]\nlimit = 4\n\
             [[routes]]\npath = '/{n}'\nupstream = '{upstream}'\ngate = 'g{n}'\n"
        )
    });
    let gates: String = gates.collect();
    let file = ConfigFile::new(format!("threads = 2\n[store]\nredis = '{store}'\n{gates}"));
    let (proxy, address) = file.proxy(&[]).await;
    until("every gate has reported", || server.run::<usize>("DBSIZE") == GATES).await;
    assert_eq!(get(address, "/1999").await.status, 200);

    let descriptors = fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap().count();
    let status = fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
    let resident = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
    let mib = resident.parse::<usize>().unwrap() >> 10;
    println!("{GATES} shared gates: {mib} MiB, {descriptors} descriptors");
    assert!(mib < 100 && descriptors < 50, "{mib} MiB, {descriptors} descriptors");
}
