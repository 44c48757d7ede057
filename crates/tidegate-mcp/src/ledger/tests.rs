use serde_json::{Value, json};
use tidegate::Gate;
use tokio::time::{Instant, sleep};

use super::*;
use crate::scan::Scanner;

const GRACE: Duration = Duration::from_secs(5);

struct Bench(Gate, Ledger);

fn read(message: Value) -> Message {
    Scanner::scan(message.to_string().as_bytes()).messages.remove(0)
}

impl Bench {
    fn new() -> Self {
        let gate = Gate::builder("t").limit(2).call_timeout(Duration::from_secs(600));
        Self(gate.build().unwrap(), Ledger::default())
    }

    async fn call(&mut self, id: u32, tool: &str, seconds: u64) {
        let call = read(json!({"id": id, "method": "tools/call", "params": {"name": tool}}));
        self.1.sent(Peer::Only, &call, Some(self.0.try_acquire().unwrap()), GRACE);
        sleep(Duration::from_secs(seconds)).await;
    }

    fn cancel(&mut self, id: u32) {
        let cancel = json!({"method": "notifications/cancelled", "params": {"requestId": id}});
        self.1.sent(Peer::Only, &read(cancel), None, GRACE);
    }

    fn answer(&mut self, id: u32, kind: &str) {
        self.1.heard(Peer::Only, &read(json!({"id": id, kind: {}})), GRACE);
    }

    async fn learn(&mut self, tool: &str, seconds: u64) {
        self.call(0, tool, seconds).await;
        self.answer(0, "result");
    }

    async fn seconds_until_idle(&self) -> u64 {
        let start = Instant::now();
        self.0.idle().await;
        start.elapsed().as_secs()
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_is_held_as_long_as_its_tools_slow_calls_within_both_bounds() {
    let mut bench = Bench::new();
    for (tool, seconds) in [("slow", 40), ("slow", 8), ("quick", 1), ("endless", 4000)] {
        bench.learn(tool, seconds).await;
    }
    for (tool, held) in [("slow", 40), ("quick", 5), ("unseen", 5), ("endless", 600)] {
        bench.call(1, tool, 10).await;
        bench.cancel(1);
        assert_eq!(bench.seconds_until_idle().await, held, "{tool}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_freak_call_among_many_does_not_set_the_hold() {
    let mut bench = Bench::new();
    for seconds in [500].into_iter().chain([8; 20]) {
        bench.learn("t", seconds).await;
    }
    bench.call(1, "t", 0).await;
    bench.cancel(1);
    assert_eq!(bench.seconds_until_idle().await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_late_result_teaches_and_an_error_that_only_acknowledges_does_not_free() {
    let mut bench = Bench::new();
    bench.call(1, "t", 0).await;
    bench.cancel(1);
    sleep(Duration::from_secs(40)).await;
    bench.answer(1, "result");

    for (tool, held) in [("t", 50), ("unseen", 0)] {
        bench.call(2, tool, 0).await;
        bench.cancel(2);
        bench.answer(2, "error");
        assert_eq!(bench.seconds_until_idle().await, held);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_may_be_to_a_cancelled_call_does_not_free_the_next_with_its_id() {
    let mut bench = Bench::new();
    bench.call(1, "t", 0).await;
    bench.cancel(1);
    bench.seconds_until_idle().await;
    for held in [5, 0] {
        bench.call(1, "t", 0).await;
        bench.answer(1, "result");
        assert_eq!(bench.seconds_until_idle().await, held);
    }
}

#[tokio::test(start_paused = true)]
async fn unanswered_requests_and_made_up_tools_do_not_pile_up() {
    let mut bench = Bench::new();
    bench.learn("slow", 40).await;
    for tool in 0..1100 {
        bench.learn(&tool.to_string(), 0).await;
    }
    bench.call(1, "slow", 0).await;
    let mut ping = read(json!({"id": 0, "method": "ping"}));
    for id in 2..3 * REMEMBERED {
        ping.id = Id::parse(id.to_string().as_bytes());
        bench.1.sent(Peer::Only, &ping, None, GRACE);
    }
    assert!(bench.1.open.len() <= REMEMBERED + 2);
    bench.cancel(1);
    assert_eq!(bench.seconds_until_idle().await, 50);
}
