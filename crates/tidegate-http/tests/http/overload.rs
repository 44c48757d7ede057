//! `GateLayer::edge` under open-loop load from callers who give up after five service times.

use axum::response::Response;
use tidegate_http::GateLayer;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::dependency::{Dependency, call, gated, ms};

const LIMIT: usize = 8;
const SERVICE_MS: u64 = 100;
const ROUNDS: u64 = 150;

/// Answers that came in time, as a share of what the server could have given.
async fn goodput(load: f64, states_deadline: bool, seed: u64) -> f64 {
    let (layer, dependency) = (GateLayer::edge(LIMIT), Dependency::new());
    let counted = dependency.clone();
    let service = gated(&layer, move |request| {
        let (busy, work) = (counted.enter(), request.headers()["work"].to_str().unwrap().parse());
        async move {
            sleep(ms(work.unwrap())).await;
            drop(busy);
            Response::new("done".into())
        }
    });

    let mut random = fastrand::Rng::with_seed(seed);
    let mut callers = JoinSet::new();
    let (mut arrives, ends) = (Instant::now(), Instant::now() + ms(SERVICE_MS * ROUNDS));
    while arrives < ends {
        sleep_until(arrives).await;
        let work = random.u64(SERVICE_MS / 2..=SERVICE_MS * 3 / 2).to_string();
        let headers = [("work", &*work), ("tidegate-timeout", "500ms")];
        let answer = call(&service, &headers[..1 + usize::from(states_deadline)]);
        callers.spawn(async move {
            let answer = timeout(ms(5 * SERVICE_MS), answer).await;
            answer.is_ok_and(|response| response.status() == 200) && Instant::now() <= ends
        });
        arrives += ms(SERVICE_MS).mul_f64(-(1.0 - random.f64()).ln() / load / LIMIT as f64);
    }
    let in_time = callers.join_all().await.into_iter().filter(|in_time| *in_time).count();
    assert_eq!(dependency.counts().peak, LIMIT);
    in_time as f64 / (LIMIT as u64 * ROUNDS) as f64
}

#[tokio::test(start_paused = true)]
async fn answers_in_time_are_nine_tenths_of_capacity() {
    for (seed, load) in (1..).zip([1.5, 3.0, 10.0]) {
        for states_deadline in [false, true] {
            let share = goodput(load, states_deadline, seed).await;
            println!("{load}x, deadline stated: {states_deadline}: {:.1}%", share * 100.0);
            assert!(share >= 0.9, "{share}");
        }
    }
}
