//! Calls made from within a call, at the same gate.

use futures_util::future::{BoxFuture, FutureExt};
use tidegate::{CallError, Gate, Outcome, Policy, Rate, Reason};
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

/// Three parents take all three slots, and then each waits for two children.
async fn three_families(share: bool) -> (Dependency, Vec<Outcome<u8, (), ()>>) {
    let (gate, working) = (gate(3, Policy::Block), Dependency::default());
    let (inner, counted) = (gate.clone(), working.clone());
    let parent = move |_| {
        let (gate, working) = (inner.clone(), counted.clone());
        async move {
            working.call(ms(10)).await;
            let children = gate.fan_out(0..2, move |_| working.call(secs(1)).map(Ok));
            Ok::<_, &str>(if share { children.share_slot().await } else { children.await })
        }
    };
    let reports = gate.fan_out(0..3, parent).await.all().unwrap();
    assert_idle(&gate);
    assert_eq!(gate.stats().left, 0);
    (working, reports.into_iter().flatten().collect())
}

#[tokio::test(start_paused = true)]
async fn with_share_slot_all_children_finish_and_at_most_three_work() {
    let (working, children) = three_families(true).await;
    assert!(children.iter().all(Outcome::is_done));
    assert_eq!((children.len(), working.peak()), (6, 3));
}

#[tokio::test(start_paused = true)]
async fn without_it_the_newest_wait_is_refused_and_the_rest_go_on() {
    let (working, children) = three_families(false).await;
    let nested = |outcome: &&Outcome<_, _, _>| matches!(outcome, Outcome::Rejected(_, why) if why.reason() == Reason::Nested);
    let refused = children.iter().filter(nested).count();
    assert!((2..=4).contains(&refused), "{children:?}");
    assert_eq!(children.iter().filter(|outcome| outcome.is_done()).count(), 6 - refused);
    assert_eq!(working.peak(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_nested_wait_is_left_alone_while_any_holder_can_finish() {
    let gate = gate(2, Policy::Block);
    gate.spawn(sleep(secs(5))).await.unwrap().detach();
    let inner = gate.clone();
    assert!(gate.call(async move { inner.acquire().await.map(drop) }).await.unwrap().is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_deadlock_is_found_through_other_gates_levels_keys_and_a_lowered_limit() {
    let wait_within = async |outer: tidegate::Request, inner: tidegate::Request| {
        let rejected = outer
            .call(async { Gate::new(1).call(inner.acquire()).await.unwrap().unwrap_err() })
            .await
            .unwrap();
        (rejected.reason(), rejected.gate().to_owned())
    };
    let nested = (Reason::Nested, "test".to_owned());

    let server = gate(1, Policy::Block);
    let [a, b] = ["a", "b"].map(|name| {
        Gate::builder(name).limit(5).policy(Policy::Block).within(&server).build().unwrap()
    });
    assert_eq!(wait_within(a.request(), b.request()).await, nested);

    let keyed = builder(5).policy(Policy::Block).key_limit(1).build().unwrap();
    assert_eq!(wait_within(keyed.request().key("k"), keyed.request().key("k")).await, nested);

    let shrinking = gate(2, Policy::Block);
    let other = shrinking.try_acquire().unwrap();
    let shrink = async {
        sleep(secs(1)).await;
        shrinking.set_limit(1);
        drop(other);
    };
    assert_eq!(
        tokio::join!(wait_within(shrinking.request(), shrinking.request()), shrink).0,
        nested
    );
}

#[tokio::test(start_paused = true)]
async fn sharing_goes_to_any_depth_and_keeps_to_the_rate() {
    fn descend(gate: Gate, depth: u32) -> BoxFuture<'static, Result<u32, CallError>> {
        async move {
            if depth == 0 {
                return Ok(0);
            }
            Ok(gate.request().share_slot().call(descend(gate.clone(), depth - 1)).await?? + 1)
        }
        .boxed()
    }
    let (gate, start) = (builder(1).rate(Rate::per_second(1)).build().unwrap(), Instant::now());
    assert_eq!(descend(gate.clone(), 5).await.unwrap(), 5);
    assert_eq!((start.elapsed(), gate.stats().admitted, gate.stats().peak), (secs(4), 5, 1));
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn a_parent_that_ends_first_leaves_its_slot_with_the_child() {
    let (gate, start) = (Gate::new(1), Instant::now());
    let inner = gate.clone();
    gate.call(
        async move { inner.request().share_slot().spawn(sleep(secs(3))).await.unwrap().detach() },
    )
    .await
    .unwrap();
    drop(gate.acquire().await.unwrap());
    assert_eq!(start.elapsed(), secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_nested_refusal_is_logged_once_and_names_the_cure() {
    let (log, gate) = (Log::start(), Gate::new(4));
    let parent = async |_| {
        sleep(ms(1)).await;
        gate.fan_out(0..3, |_| sleep(ms(10))).infallible().await.partial().len()
    };
    let found = gate.fan_out(0..8, parent).infallible().in_place().await.partial();
    assert!(found.contains(&0), "{found:?}");
    assert_eq!(log.text().matches("share_slot").count(), 1, "{}", log.text());
}

#[tokio::test(start_paused = true)]
async fn a_child_has_its_parents_key_unless_it_has_its_own() {
    let (agents, tools) = (Gate::new(9), builder(9).key_limit(2).build().unwrap());
    for (own_keys, peak) in [(false, 2), (true, 8)] {
        let dependency = Dependency::default();
        let sub_agent = async |_| {
            let request =
                |call: &u8| if own_keys { tools.request().key(*call) } else { tools.request() };
            let calls = tools.fan_out(0..8, |_| dependency.call(secs(1))).request(request);
            calls.infallible().in_place().await.all()
        };
        agents.fan_out([()], sub_agent).key("tenant").in_place().await.all().unwrap();
        assert_eq!((dependency.calls(), dependency.peak()), (8, peak));
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_has_its_parents_priority_unless_it_has_its_own() {
    let (agents, tool) = (Gate::new(9), gate(1, Policy::Block));
    tool.spawn(sleep(secs(1))).await.unwrap().detach();
    let served_at = |priority, child: tidegate::Request| {
        let work = async move {
            child.call(async { sleep(secs(1)).await }).await.map(|()| Instant::now()).unwrap()
        };
        agents.request().priority(priority).call(work).map(Result::unwrap)
    };
    let (own, low, high) = tokio::join!(
        served_at(9, tool.request().priority(0)),
        served_at(1, tool.request()),
        served_at(2, tool.request()),
    );
    assert!(high < low && low < own);
}
