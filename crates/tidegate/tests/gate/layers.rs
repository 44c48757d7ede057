//! Gates within gates.

use tidegate::{Gate, Policy, Rate, Reason};
use tokio::time::sleep;

use crate::fixtures::*;

fn inner(name: &str, limit: usize, outer: &Gate) -> Gate {
    Gate::builder(name).limit(limit).policy(Policy::Block).within(outer).build().unwrap()
}

#[test]
fn waiting_for_the_inner_gate_holds_nothing_of_the_outer_and_a_rejection_names_the_level() {
    let server = Gate::builder("server").limit(2).queue(0).build().unwrap();
    make_busy(&server);
    let (slow, quick) = (inner("slow", 1, &server), inner("quick", 2, &server));
    let _running = slow.try_acquire().unwrap();
    let _waiting: Vec<_> = (0..10).map(|_| queue(slow.request())).collect();
    assert_eq!(slow.try_acquire().unwrap_err().gate(), "slow");
    let _other = quick.try_acquire().unwrap();
    let rejected = quick.try_acquire().unwrap_err();
    assert_eq!((rejected.gate(), rejected.limit()), ("server", 2));
    assert_eq!((server.stats().in_flight, quick.stats().in_flight), (2, 1));
}

#[test]
fn batch_has_at_most_three_of_four_and_chat_goes_first() {
    let model = gate(4, Policy::Block);
    let batch = inner("batch", 3, &model);
    let mut running = hold(&batch, 3);
    let mut next_batch = queue(batch.request());
    let _chat = model.request().priority(1).try_acquire().unwrap();
    let mut next_chat = queue(model.request().priority(1));
    running.pop();
    assert!(poll(&mut next_batch).is_none());
    drop(poll(&mut next_chat).unwrap().unwrap());
    assert!(poll(&mut next_batch).unwrap().is_ok());
}

#[test]
fn arrival_order_holds_across_levels() {
    let server = gate(1, Policy::Block);
    let gates = [inner("a", 1, &server), inner("b", 1, &server), server.clone()];
    let held = server.try_acquire().unwrap();
    let waiters = [0, 0, 2, 1, 0, 2]
        .into_iter()
        .enumerate()
        .map(|(serial, at)| (serial, queue(gates[at].request())));
    assert_eq!(served_order(held, waiters.collect()), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn an_outer_key_limit_holds_up_no_other_key_of_the_inner_gate() {
    let server = builder(9).key_limit(1).build().unwrap();
    let tool = inner("tool", 9, &server);
    let held = server.request().key("a").try_acquire().unwrap();
    let mut capped = queue(tool.request().key("a"));
    assert!(tool.request().key("b").try_acquire().is_ok());
    drop(held);
    assert!(poll(&mut capped).unwrap().is_ok());
}

#[test]
fn closing_the_outer_gate_closes_the_inner() {
    let server = gate(1, Policy::Block);
    let tool = inner("tool", 1, &server);
    let _held = tool.try_acquire().unwrap();
    let mut waiter = queue(tool.request());
    server.close();
    assert_eq!(reason(poll(&mut waiter).unwrap()), Reason::Closed);
    assert!(tool.is_closed());
}

/// Everything at once, at random: whatever happens, no limit is passed and no waiter is stranded.
#[tokio::test(start_paused = true)]
async fn a_seeded_mix_of_every_policy_keeps_every_limit_and_answers_everyone() {
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let root = builder(5)
            .policy(Policy::Block)
            .key_limit(3)
            .rate(Rate::per_second(400))
            .build()
            .unwrap();
        let middle = builder(3)
            .queue(20)
            .order(tidegate::Order::Auto)
            .max_wait(ms(80))
            .within(&root)
            .build()
            .unwrap();
        let leaf = builder(2)
            .policy(Policy::Block)
            .key_limit(1)
            .rate(Rate::per_second(90))
            .within(&middle)
            .build()
            .unwrap();
        let gates = [root, middle, leaf];
        let (levels, keys) =
            ([(); 3].map(|()| Dependency::default()), [(); 3].map(|()| Dependency::default()));

        let mut calls = Vec::new();
        for _ in 0..300 {
            let (level, key, length) = (rng.usize(..3), rng.usize(..3), ms(rng.u64(..30)));
            match rng.u8(..40) {
                0 => gates[level].pause_for(length),
                1 | 2 => gates[level].pause_key_for([key as u8], length * 3),
                _ => {}
            }
            let weight = if level < 2 && rng.u8(..5) == 0 { 2 } else { 1 };
            let request =
                gates[level].request().key([key as u8]).weight(weight).priority(rng.i32(0..2));
            let patience = if rng.u8(..3) == 0 { ms(rng.u64(..50)) } else { secs(3600) };
            let counted: Vec<_> = levels[..=level].iter().chain([&keys[key]]).cloned().collect();
            calls.push(tokio::spawn(async move {
                match tokio::time::timeout(patience, request.acquire()).await {
                    Ok(Ok(_permit)) => {
                        let _visits: Vec<_> =
                            counted.iter().flat_map(|at| (0..weight).map(|_| at.enter())).collect();
                        sleep(length).await;
                    }
                    Ok(Err(_)) => {}
                    Err(_) => assert!(patience < secs(1), "stranded, with seed {seed}"),
                }
            }));
            sleep(ms(rng.u64(..4))).await;
        }
        futures_util::future::try_join_all(calls).await.unwrap();
        assert!(
            levels.iter().zip([5, 3, 2]).all(|(seen, limit)| (1..=limit).contains(&seen.peak()))
        );
        assert!(keys.iter().all(|seen| seen.peak() <= 3));
        let stats = gates[0].stats();
        assert_eq!(stats.admitted + stats.rejected + stats.left, 300);
        gates.iter().for_each(assert_idle);
    }
}
