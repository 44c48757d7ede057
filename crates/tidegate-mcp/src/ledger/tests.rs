use serde_json::{Value, json};
use tidegate::Gate;
use tokio::time::{Instant, sleep};

use super::*;
use crate::{scan::Scanner, tools::Tools};

struct Bench(Tools, Ledger);

fn read(message: Value) -> Message {
    Scanner::scan(message.to_string().as_bytes()).messages.remove(0)
}

async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

impl Bench {
    fn new() -> Self {
        let gate = Gate::builder("t").limit(2).call_timeout(Duration::from_secs(600));
        Self(Tools::new(gate.build().unwrap()), Ledger::default())
    }

    async fn call(&mut self, id: u32, tool: &str, seconds: u64) {
        let params = json!({"name": tool, "_meta": {"progressToken": "p"}});
        let call = read(json!({"id": id, "method": "tools/call", "params": params}));
        let permit = self.0.request(tool, 0).unwrap().try_acquire().unwrap();
        let running = RunningCall::new(permit, &call, &self.0);
        self.1.sent(IdSpace::Global, &call, Some(running));
        wait(seconds).await;
    }

    fn cancel(&mut self, id: u32) {
        let cancel = json!({"method": "notifications/cancelled", "params": {"requestId": id}});
        self.1.sent(IdSpace::Global, &read(cancel), None);
    }

    fn hear(&mut self, message: Value) {
        self.1.heard(IdSpace::Global, &read(message));
    }

    /// Enough calls of a tool for their length to be trusted, each with this `result`.
    async fn learn_from(&mut self, tool: &str, seconds: u64, result: Value) {
        for _ in 0..5 {
            self.call(0, tool, seconds).await;
            self.hear(json!({"id": 0, "result": result}));
        }
    }

    async fn learn(&mut self, tool: &str, seconds: u64) {
        self.learn_from(tool, seconds, json!({})).await;
    }

    async fn seconds_until_idle(&self) -> u64 {
        let start = Instant::now();
        self.0.server().idle().await;
        start.elapsed().as_secs()
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_is_held_as_long_as_its_own_tools_calls_last_within_both_bounds() {
    let mut bench = Bench::new();
    for (tool, seconds) in [("slow", 40), ("slow", 8), ("quick", 1), ("endless", 4000)] {
        bench.learn(tool, seconds).await;
    }
    for (tool, held) in [("slow", 46), ("quick", 5), ("unseen", 58), ("endless", 600)] {
        bench.call(1, tool, 2).await;
        bench.cancel(1);
        assert_eq!(bench.seconds_until_idle().await, held, "{tool}");
    }
}

#[tokio::test(start_paused = true)]
async fn quick_errors_and_requests_for_input_do_not_show_how_long_a_tool_takes() {
    for result in [json!({"isError": true}), json!({"resultType": "input_required"})] {
        let mut bench = Bench::new();
        bench.learn_from("t", 0, result).await;
        bench.call(1, "t", 0).await;
        bench.cancel(1);
        assert_eq!(bench.seconds_until_idle().await, 60);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_true_result_frees_a_cancelled_call() {
    for (answer, held) in [
        (json!({"id": 1, "error": {}}), 60),
        (json!({"id": 1, "result": {"isError": true}}), 60),
        (json!({"id": 1, "result": {}}), 0),
    ] {
        let mut bench = Bench::new();
        bench.call(1, "t", 0).await;
        bench.cancel(1);
        bench.hear(answer);
        assert_eq!(bench.seconds_until_idle().await, held);
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_that_comes_after_the_slot_has_returned_still_teaches() {
    let mut bench = Bench::new();
    bench.learn("t", 1).await;
    bench.call(1, "t", 0).await;
    bench.cancel(1);
    wait(40).await;
    bench.hear(json!({"id": 1, "result": {}}));
    bench.call(2, "t", 0).await;
    bench.cancel(2);
    assert_eq!(bench.seconds_until_idle().await, 48);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_is_held_while_it_reports_progress_but_not_past_the_call_timeout() {
    for (reports, lasts) in [(20, true), (200, false)] {
        let mut bench = Bench::new();
        bench.learn("t", 1).await;
        bench.call(1, "t", 0).await;
        bench.cancel(1);
        for _ in 0..reports {
            wait(4).await;
            bench.hear(
                json!({"method": "notifications/progress", "params": {"progressToken": "p"}}),
            );
        }
        assert_eq!(bench.seconds_until_idle().await > 0, lasts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_is_held_for_as_long_as_it_is_seen_working() {
    let mut bench = Bench::new();
    let task = json!({"taskId": "t", "status": "working"});
    bench.call(1, "t", 0).await;
    bench.hear(json!({"id": 1, "result": {"task": task}}));
    for _ in 0..3 {
        wait(500).await;
        bench.hear(json!({"id": 2, "result": task}));
    }
    assert_eq!(bench.seconds_until_idle().await, 600);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_may_be_to_a_cancelled_call_does_not_free_the_next_with_its_id() {
    let mut bench = Bench::new();
    bench.learn("t", 1).await;
    bench.call(1, "t", 0).await;
    bench.cancel(1);
    bench.seconds_until_idle().await;
    for held in [5, 0] {
        bench.call(1, "t", 0).await;
        bench.hear(json!({"id": 1, "result": {}}));
        assert_eq!(bench.seconds_until_idle().await, held);
    }
}

#[tokio::test(start_paused = true)]
async fn unanswered_requests_do_not_pile_up_and_long_ids_count_for_more() {
    for (padding, most) in [(0, REMEMBERED + 2), (10_000, 250)] {
        let mut bench = Bench::new();
        bench.learn("slow", 40).await;
        bench.call(1, "slow", 0).await;
        let mut ping = read(json!({"id": 0, "method": "ping"}));
        for id in 0..3 * most {
            ping.id = Id::parse(format!("\"{id:padding$}\"").as_bytes());
            bench.1.sent(IdSpace::Global, &ping, None);
            assert!(bench.1.open.len() <= most);
        }
        bench.cancel(1);
        assert_eq!(bench.seconds_until_idle().await, 48);
    }
}
