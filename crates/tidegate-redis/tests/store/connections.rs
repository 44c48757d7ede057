//! Many gates on one connection.

use tidegate::Gate;
use tidegate_redis::{State, Store};

use crate::{
    LEASE, Member,
    server::{Server, until},
};

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_stores_gates_use_one_connection_and_all_come_back_after_a_restart() {
    let mut server = Server::start().await;
    let store = Store::new(&server.url()).unwrap().lease(LEASE).unwrap();
    let share = |index| {
        let gate = Gate::builder(format!("gate {index}")).limit(1).build().unwrap();
        Member { replica: store.clone().share(&gate).unwrap(), gate }
    };
    let members: Vec<Member> = (0..100).map(share).collect();
    for _ in 0..2 {
        for member in &members {
            member.until(State::Connected).await;
        }
        drop(members[99].take(1).await);
        assert_eq!(server.run::<String>("CLIENT LIST TYPE pubsub").lines().count(), 1);
        server.restart().await;
        until("every gate has reported", || server.run::<usize>("DBSIZE") == members.len()).await;
    }

    drop(members);
    until("the subscriptions end", || server.run::<Vec<String>>("PUBSUB CHANNELS").is_empty())
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn one_gates_errors_leave_the_others_alone() {
    let server = Server::start().await;
    server.run::<()>("RPUSH tidegate:v1:{broken} entry");
    let store = Store::new(&server.url()).unwrap().lease(LEASE).unwrap();
    let sound = Member::through(store.clone(), Gate::builder("sound").limit(1)).await;
    let connection =
        || server.run::<String>("CLIENT LIST TYPE pubsub").split(' ').next().map(String::from);
    let before = connection();

    let gate = Gate::builder("broken").limit(1).build().unwrap();
    let broken = Member { replica: store.share(&gate).unwrap(), gate };
    broken.until(State::Unreachable).await;
    assert!(broken.replica.status().error.unwrap().contains("WRONGTYPE"));
    drop(sound.take(1).await);
    assert_eq!(connection(), before);

    server.run::<()>("DEL tidegate:v1:{broken}");
    broken.until(State::Connected).await;
}
