use serde_json::{Value, json};
use tidegate::Key;

use super::*;
use crate::message::Id;

fn one(text: &str) -> Message {
    let mut scan = Scanner::scan(text.as_bytes());
    assert_eq!((scan.malformed, scan.messages.len()), (None, 1), "{text}");
    scan.messages.remove(0)
}

fn id(json: &str) -> Id {
    Id::parse(json.as_bytes()).unwrap()
}

#[test]
fn escapes_hide_no_call() {
    let message = one(
        r#"{"\u006dethod":"tools\/\u0063all","params":{"n\u0061me":"\u0061"},"id":1,"jsonrpc":"2.0"}"#,
    );
    assert_eq!((message.call(), message.flaw()), (Some((&id("1"), "a")), None));
}

#[test]
fn members_of_arguments_and_content_are_not_the_messages_own() {
    let inner =
        json!({"id": 9, "method": "tools/call", "name": "x", "taskId": "t", "isError": true});
    let text = json!({"result": {"content": [inner], "text": inner.to_string()}, "id": 1});
    let message = one(&text.to_string());
    assert_eq!(
        message,
        Message {
            span: message.span.clone(),
            id: Some(id("1")),
            has_result: true,
            ..<_>::default()
        }
    );
}

#[test]
fn an_id_is_its_value_and_is_echoed_as_it_was_spelt() {
    for (a, b) in [("1", "1.0"), ("100", "1e2"), ("0", "-0"), (r#""a""#, r#""\u0061""#)] {
        assert_eq!(id(a), id(b));
        assert_eq!(serde_json::to_string(&id(b)).unwrap(), b);
    }
    assert_ne!(id("1"), id(r#""1""#));
    assert_ne!(id("9007199254740993"), id("9007199254740992"));
}

#[test]
fn tasks_are_read_in_the_forms_of_both_eras() {
    for result in [
        json!({"task": {"taskId": "t", "status": "working"}}),
        json!({"resultType": "task", "taskId": "t", "status": "input_required"}),
    ] {
        let message = one(&json!({"id": 1, "result": result}).to_string());
        assert!(message.starts_task && message.ended_tasks.is_empty());
        assert_eq!(message.task, Some(Key::from("t")));
    }
    let listed = [("a", "failed"), ("b", "working"), ("c", "completed")]
        .map(|(id, status)| json!({"status": status, "taskId": id}));
    let message = one(&json!({"id": 1, "result": {"tasks": listed}}).to_string());
    assert_eq!(message.ended_tasks, [("a".into(), false), ("c".into(), true)]);
}

#[test]
fn what_is_not_one_message_or_batch_is_malformed() {
    let too_many = format!("[{}{{}}]", "{},".repeat(LARGEST_BATCH));
    for text in ["", "ready", "[INFO] up", "[]", "[[{}]]", "[1]", "{}{}", "{'a':1}", "{", &too_many]
    {
        assert!(Scanner::scan(text.as_bytes()).malformed.is_some(), "{text}");
    }
}

fn any_json(rng: &mut fastrand::Rng, depth: u32) -> Value {
    const WORDS: [&str; 12] = [
        "id",
        "method",
        "params",
        "name",
        "result",
        "tasks",
        "task",
        "tools/call",
        "\\\"}",
        "é\n",
        "]\\",
        "",
    ];
    let word = |rng: &mut fastrand::Rng| rng.choice(WORDS).unwrap();
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => json!(rng.i32(..)),
        1 => Value::Null,
        2 => json!(word(rng)),
        3 => json!(word(rng).repeat(rng.usize(..40))),
        4 => (0..rng.u8(..4)).map(|_| any_json(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..9)).map(|_| (word(rng), any_json(rng, depth - 1))).collect(),
    }
}

#[test]
fn it_agrees_with_a_full_parser_however_the_text_is_cut() {
    let mut rng = fastrand::Rng::with_seed(11);
    let values: Vec<_> =
        (0..3_000).map(|_| any_json(&mut rng, 3)).filter(Value::is_object).collect();
    for batch in values.chunks(3) {
        let text =
            if rng.bool() { serde_json::to_vec(batch) } else { serde_json::to_vec_pretty(batch) };
        let (text, mut scanner) = (text.unwrap(), Scanner::default());
        text.chunks(rng.usize(1..100)).for_each(|piece| scanner.feed(piece));
        let scan = scanner.finish();
        assert_eq!(scan, Scanner::scan(&text));
        assert_eq!((scan.malformed, scan.messages.len()), (None, batch.len()));
        for (message, value) in scan.messages.iter().zip(batch) {
            assert_eq!(
                serde_json::from_slice::<Value>(&text[message.span.clone()]).unwrap(),
                *value
            );
            assert_eq!(message.method == Some(Method::Call), value["method"] == "tools/call");
            assert_eq!(message.tool.as_deref(), value["params"]["name"].as_str());
            let id = Some(&value["id"]).filter(|id| id.is_string() || id.is_number());
            assert_eq!(json!(message.id), json!(id));
        }
    }
}
