//! Members of every kind on one limit.

use futures_util::future::join_all;
use serde_json::json;
use tidegate::{Gate, Policy};
use tokio::io::AsyncWriteExt;

use super::{
    Machine, PEERS, Running,
    failures::{all_succeed, calls},
};
use crate::{
    harness::{Dependency, finish, get},
    mcp::peers::{python, report_of, typescript},
};

#[tokio::test]
#[ignore = "needs Python and curl; run scripts/test"]
async fn fifty_members_hold_one_limit_and_each_has_its_turn() {
    let (machine, dependency) = (Machine::new(), Dependency::start().await);
    let (url, flags) = (dependency.url(), "--name db --limit 5 --policy block");
    let gates =
        [(); 6].map(|()| Gate::builder("db").limit(5).policy(Policy::Block).build().unwrap());
    gates.iter().for_each(|gate| machine.host().share(gate).unwrap());
    // Nobody starts until all are in line.
    let all_slots = gates[5].request().weight(5).try_acquire().unwrap();

    let proxies =
        join_all((0..10).map(|_| machine.member(&dependency, "--limit 5 --policy block"))).await;
    let proxied = proxies
        .iter()
        .enumerate()
        .flat_map(|(n, (_, at))| calls(*at, &format!("/proxy{n}/hold"), 3));
    let proxied = all_succeed(proxied.collect());
    let over_mcp = join_all((0..5).map(async |n| {
        let line = format!("mcp --host-wide {flags} -- python3 {PEERS}/server.py {url}/mcp{n}/hold");
        let mut gate = Running::start(machine.command(&line));
        for id in 0..3 {
            let call = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "work"}});
            gate.process.child.stdin.as_mut().unwrap().write_all(format!("{call}\n").as_bytes()).await.unwrap();
        }
        for _ in 0..3 {
            assert!(gate.line().await.unwrap().contains("done"));
        }
    }));
    let runs = join_all((0..30).map(async |n| {
        let line = format!("run {flags} -- curl -s --noproxy * {url}/run{n}/hold");
        assert_eq!(finish(&mut machine.command(&line)).await.stdout, "ok");
    }));
    let in_programs = join_all(gates[..5].iter().enumerate().map(async |(n, gate)| {
        let _permit = gate.acquire().await.unwrap();
        get(dependency.address, &format!("/program{n}/hold")).await;
    }));
    let one_by_one = async {
        machine.until(|gate| gate.waiters.len() == 50).await;
        drop(all_slots);
        for started in 5..80 {
            dependency.until(|seen| seen.paths.len() == started).await;
            dependency.release(1);
        }
        dependency.release_all();
    };
    tokio::join!(proxied, over_mcp, runs, in_programs, one_by_one);

    let seen = dependency.seen();
    let first_round: std::collections::HashSet<_> = seen.paths[..50].iter().collect();
    assert_eq!((seen.peak, seen.paths.len()), (5, 80));
    // A member that a loaded machine keeps from running is passed over, as if it were frozen.
    assert!(first_round.len() >= 45, "{:?}", seen.paths);
}

#[tokio::test]
#[ignore = "needs the MCP SDKs; run scripts/test"]
async fn two_real_clients_with_a_gate_each_share_one_limit() {
    let (machine, dependency) = (Machine::new(), Dependency::start().await);
    let line = format!(
        "{} mcp --host-wide --host-dir {} --name db --limit 2 --exempt-tool release \
         --exempt-tool report -- python3 {PEERS}/server.py {}/hold",
        env!("CARGO_BIN_EXE_tidegate"),
        machine.0.path().display(),
        dependency.url()
    );
    let scene = json!({"wait": line.split(' ').collect::<Vec<_>>()});
    let clients = [python(2, "client"), typescript(2, "client")];
    let reports = join_all(clients.iter().map(|client| report_of(client, scene.clone())));
    let (reports, ()) = tokio::join!(reports, async {
        machine.until(|gate| gate.queued == 22).await;
        dependency.until(|seen| seen.running == 2).await;
        dependency.release_all();
    });
    reports
        .iter()
        .for_each(|report| assert_eq!(report["wait"]["answers"], json!(vec!["done"; 12])));
    assert_eq!((dependency.seen().peak, dependency.seen().paths.len()), (2, 24));
}
