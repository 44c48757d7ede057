//! This build and a released one hold one limit together. `scripts/check-upgrade` runs this.

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "cli/replicas/fleet.rs"]
mod fleet;
#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
#[path = "cli/harness/mod.rs"]
mod harness;
#[path = "../../tidegate-redis/tests/store/server.rs"]
mod server;

use std::process::Stdio;

use fleet::{Fleet, Replica};
use harness::{Dependency, Signal, Tidegate};
use server::Server;
use tokio::process::Command;

const FLAGS: &str = "--limit 4 --lease 1s";

async fn released(dependency: &Dependency, store: &str) -> Replica {
    let mut command = Command::new(std::env::var("TIDEGATE_RELEASED").unwrap());
    command.args(["proxy", "--upstream", &dependency.url(), "--listen", "0", "--admin", "0"]);
    command.args(["--redis", store, "--name", "test"]).args(FLAGS.split(' '));
    let process = Tidegate::spawn(command.kill_on_drop(true).stderr(Stdio::piped()));
    Replica { address: process.address("proxy").await, process }
}

#[tokio::test]
async fn both_serve_within_one_limit_whichever_starts_or_leaves_first() {
    for order in [[true, false], [false, true]] {
        let (server, mut backlogs) = (Server::start().await, Vec::new());
        let mut fleet = Fleet::start(Dependency::start().await, &server.url(), FLAGS, 0, 0).await;
        for (index, is_released) in order.into_iter().enumerate() {
            let replica = match is_released {
                true => released(&fleet.dependency, &server.url()).await,
                false => Replica::start(&fleet.dependency, &server.url(), FLAGS).await,
            };
            backlogs.push(replica.backlog(&format!("/{index}/sleep?50")));
            fleet.replicas.push(replica);
            fleet.flows(40).await;
        }
        assert!(!fleet.replicas[1].process.log().contains("granted for"), "it began a recovery");

        server.run::<()>("FLUSHALL");
        for Replica { process, .. } in &fleet.replicas {
            process.logged("has lost its record").await;
            process.until("test", |gate| gate["store"]["state"] == "connected").await;
        }
        fleet.flows(40).await;

        fleet.replicas.pop().unwrap().process.signal(Signal::KILL);
        fleet.replicas[0].process.until("test", |gate| gate["in_flight"] == 4).await;
        fleet.flows(40).await;
        assert_eq!(fleet.dependency.seen().peak, 4);
    }
}
