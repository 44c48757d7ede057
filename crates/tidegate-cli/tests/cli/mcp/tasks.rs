//! Calls whose work outlives their reply.

use serde_json::{Value, json};

use super::rig::*;

fn task(id: &str, status: &str) -> Value {
    json!({"taskId": id, "status": status})
}

#[tokio::test]
async fn a_task_keeps_its_permit_until_it_is_seen_to_end_in_any_of_the_ways() {
    let old = json!({"task": task("t", "working")});
    let new = json!({"resultType": "task", "taskId": "t", "status": "working"});
    let mut rig = Rig::start("--limit 1 --cancel-grace 1ms").await;
    rig.teach("t").await;
    rig.up(&[call(1, "t")]).await;
    for (created, question, news) in [
        (&old, "tasks/get", answer(2, task("t", "completed"))),
        (&old, "tasks/get", failure(2)),
        (&old, "tasks/result", done(2)),
        (&old, "tasks/result", failure(2)),
        (&old, "tasks/cancel", answer(2, task("t", "cancelled"))),
        (
            &old,
            "tasks/list",
            answer(2, json!({"tasks": [task("s", "working"), task("t", "failed")]})),
        ),
        (&old, "", notice("notifications/tasks/status", task("t", "failed"))),
        (&new, "tasks/get", answer(2, task("t", "cancelled"))),
        (&new, "tasks/cancel", answer(2, json!({"resultType": "complete"}))),
        (&new, "", notice("notifications/tasks", task("t", "completed"))),
    ] {
        rig.down(&[answer(1, created.clone())]).await;
        rig.client.send(&[call(1, "t")]).await;
        rig.up(&[request(2, "tasks/get", json!({"taskId": "t"}))]).await;
        let another = notice("notifications/tasks/status", task("s", "completed"));
        rig.down(&[answer(2, task("t", "input_required")), another]).await;
        rig.quiet().await;

        if !question.is_empty() {
            rig.up(&[request(2, question, json!({"taskId": "t"}))]).await;
        }
        rig.down(&[news]).await;
        rig.server.expect(&[call(1, "t")]).await;
    }
}

#[tokio::test]
async fn a_task_that_nobody_asks_about_gives_its_permit_up_at_the_call_timeout() {
    let mut rig = Rig::start("--limit 1 --call-timeout 50ms").await;
    rig.up(&[call(1, "t")]).await;
    rig.down(&[answer(1, json!({"task": task("t", "working")}))]).await;
    rig.up(&[call(2, "t")]).await;
    assert_eq!(rig.gate.gate("default").await["released_unseen"], 1);
}

#[tokio::test]
async fn a_call_that_ends_by_asking_for_input_or_with_a_finished_task_holds_nothing() {
    let mut rig = Rig::start("--limit 1 --policy shed").await;
    for result in [json!({"resultType": "input_required"}), json!({"task": task("t", "completed")})]
    {
        rig.up(&[modern(call(1, "t"))]).await;
        rig.down(&[answer(1, result)]).await;
    }
    rig.up(&[call(2, "t")]).await;
}
