//! Shared pauses.

use std::time::Duration;

use tidegate::{Policy, Reason};

use crate::{LONG_LEASE, Member, limit, ms, primed, server::until};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_pause_reaches_every_replica_those_that_join_later_included() {
    let server = primed().await;
    let a = Member::join(&server.url(), LONG_LEASE, limit(2)).await;
    let b = Member::join(&server.url(), LONG_LEASE, limit(2)).await;
    a.pause_for(ms(200));
    drop(a.take(1).await);

    a.pause_for(Duration::MAX);
    until("the other replica is paused", || b.stats().paused_for > Some(HOUR)).await;
    let late = Member::join(&server.url(), LONG_LEASE, limit(2)).await;
    assert_eq!(late.acquire().await.unwrap_err().reason(), Reason::Paused);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn thousands_of_keys_are_paused_everywhere_and_others_go_on() {
    let server = primed().await;
    let gate = limit(2).policy(Policy::Shed);
    let a = Member::join(&server.url(), LONG_LEASE, gate.clone()).await;
    let b = Member::join(&server.url(), LONG_LEASE, gate).await;
    let keys: Vec<String> = (0..2500).map(|key| format!("tenant-{key}")).collect();
    keys.iter().for_each(|key| a.pause_key_for(key, HOUR));

    let is_paused = |key: &String| {
        b.request().key(key).try_acquire().is_err_and(|refusal| refusal.reason() == Reason::Paused)
    };
    until("every key is paused", || keys.iter().all(is_paused)).await;
    drop(b.request().key("another").acquire().await.unwrap());
    let expires: u64 = server.run("TTL tidegate:v1:{test}:pauses");
    assert!((3500..=3601).contains(&expires));
}
