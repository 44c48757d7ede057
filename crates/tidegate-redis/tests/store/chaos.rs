//! Faults in random order, under replicas with mixed weights and policies.

use std::sync::atomic::Ordering::SeqCst;

use tidegate::Policy;
use tokio::time::sleep;

use crate::{LEASE, Load, Member, limit, ms, primed, relay::Relay};

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_limit_holds_and_every_replica_recovers() {
    let (mut server, mut random) = (primed().await, fastrand::Rng::with_seed(26));
    let (mut load, mut members) = (Load::default(), Vec::new());
    for (weight, policy) in
        [(1, Policy::Block), (1, Policy::Shed), (2, Policy::Block), (5, Policy::Block)]
    {
        let relay = Relay::to(&server).await;
        let member = Member::join(&relay.url, LEASE / 2, limit(5).policy(policy)).await;
        load.add(&member, weight);
        members.push((member, relay.faults));
    }
    for _ in 0..16 {
        let faults = &members[random.usize(..members.len())].1;
        match random.u8(..10) {
            0 => server.run("FLUSHALL"),
            1 => server.restart().await,
            2 => server.run("CLIENT KILL TYPE pubsub"),
            3 => {
                server.freeze();
                sleep(ms(random.u64(..700))).await;
                server.thaw();
            }
            4 | 5 => faults.lose_reply.store(true, SeqCst),
            6 | 7 => faults.lose_notifications.store(random.bool(), SeqCst),
            _ => faults.cut.store(random.bool(), SeqCst),
        }
        sleep(ms(random.u64(..400))).await;
    }
    members.iter().for_each(|(_, faults)| faults.cut.store(false, SeqCst));
    load.flows(5).await;
    load.peaks_at(5).await;
}
