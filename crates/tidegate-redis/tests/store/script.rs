//! The script on its own, in the words of format version 1.
//!
//! Deployments run old and new releases side by side on the same state. What these tests send and
//! store must therefore keep working as it is written here.

use redis::RedisResult;
use serde_json::{Value, json};

use crate::{primed, server::Server};

pub const STATE: &str = "tidegate:v1:{test}";
const PARTS: [&str; 8] =
    ["state", "recovery", "roll_call", "shares", "adaptive", "rates", "pauses", "exchange"];

pub struct Caller {
    script: redis::Script,
    connection: redis::Connection,
}

impl Caller {
    pub fn new(server: &Server) -> Self {
        let parts = PARTS.map(|part| {
            let path = format!("{}/src/script/{part}.lua", env!("CARGO_MANIFEST_DIR"));
            std::fs::read_to_string(path).unwrap()
        });
        Self::of(&parts.concat(), server)
    }

    pub fn of(script: &str, server: &Server) -> Self {
        Self { script: redis::Script::new(script), connection: server.connect().unwrap() }
    }

    /// Sends the report of an idle replica with a limit of 4, with `fields` in place of its own.
    fn try_report(&mut self, id: &str, seq: u64, fields: Value) -> RedisResult<Value> {
        let mut report = json!({
            "id": id, "seq": seq, "lease": 600_000, "longest_lease": 0, "limit": 4, "held": 0,
            "running": 0, "want": 0, "spare": 0, "need": 1, "leave": false, "settled_ms": 0,
            "pauses": [], "pauses_seen": 0,
        });
        report.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        report["spare"] = report["want"].clone();
        let mut call = self.script.key(STATE);
        call.key(format!("{STATE}:pauses")).arg(report.to_string());
        Ok(serde_json::from_str(&call.invoke::<String>(&mut self.connection)?).unwrap())
    }

    pub fn report(&mut self, id: &str, seq: u64, fields: Value) -> Value {
        self.try_report(id, seq, fields).unwrap()
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_report_that_comes_twice_or_late_changes_nothing() {
    let server = primed().await;
    let mut caller = Caller::new(&server);
    let meter = json!({"unit_ms": 1000, "first_ms": 1000, "each_ms": 1000, "early_ms": 0});
    let draw = json!({"calls": 1, "waits": true, "late_ms": 20, "meters": {"starts": meter}});
    let report = json!({"want": 3, "draw": draw, "settled_ms": 50});
    let reply = caller.report("a", 2, report.clone());
    assert_eq!((&reply["allowed"], &reply["drawn"]["calls"]), (&json!(3), &json!(1)));

    let state: String = server.run(&format!("GET {STATE}"));
    assert!(caller.try_report("a", 2, report).is_err());
    assert!(caller.try_report("a", 1, json!({"leave": true})).is_err());
    assert_eq!(server.run::<String>(&format!("GET {STATE}")), state);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn stored_state_is_read_whole_and_unknown_fields_are_kept() {
    let server = Server::start().await;
    let history: String = server.run::<redis::InfoDict>("INFO").get("master_replid").unwrap();
    let (seconds, _): (u64, u64) = server.run("TIME");
    // A minute ahead: the store's clock has since stepped back.
    let now = (seconds + 60) * 1000;
    let state = json!({
        "at": format!("{now}.000"), "history": history, "turn": 200, "pauses": 8,
        "due": {"starts": 5000}, "unit": {"starts": 1}, "later": 1,
        "replicas": [{
            "id": "old", "seq": 7, "limit": 3, "lease": 5000, "expires": 4000, "held": 2,
            "allowed": 2, "running": 2, "want": 2, "spare": 2, "need": 1, "used": 0,
            "contended": false, "hoping": false, "later": 2,
        }],
    });
    server.run::<()>(&format!("SET {STATE} {state}"));
    server.run::<()>(&format!("RPUSH {STATE}:pauses 0:1 ab:{now}"));

    let meter = json!({"unit_ms": 1, "first_ms": 1, "each_ms": 1, "early_ms": 0});
    let draw = json!({"calls": 1, "waits": false, "late_ms": 20, "meters": {"starts": meter}});
    let reply = Caller::new(&server).report("new", 1, json!({"want": 4, "draw": draw}));
    assert_eq!((&reply["limit"], &reply["allowed"]), (&json!(3), &json!(1)));
    assert_eq!(reply["drawn"]["ready_ms"], 5000);
    assert_eq!(reply["pauses"].as_array().unwrap().len(), 1);
    assert_eq!(server.run::<String>(&format!("GET {STATE}")).matches("\"later\"").count(), 2);
    assert!(server.run::<i64>(&format!("TTL {STATE}")) > 29 * 24 * 3600);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_replica_with_nothing_comes_first_although_another_is_far_ahead_of_all() {
    let server = primed().await;
    let mut caller = Caller::new(&server);
    caller.report("far ahead", 1, json!({"want": 2, "need": 2}));
    caller.report("heavy", 1, json!({"want": 4, "need": 4}));
    caller.report("light", 1, json!({"want": 1, "held": 1, "running": 1}));
    let read = || serde_json::from_str::<Value>(&server.run::<String>(&format!("GET {STATE}")));

    let mut state = read().unwrap();
    state["turn"] = json!(0);
    for replica in state["replicas"].as_array_mut().unwrap() {
        replica["used"] = json!(if replica["id"] == "far ahead" { 0 } else { -1_000_000 });
    }
    let mut set = redis::cmd("SET");
    set.arg(STATE).arg(state.to_string()).exec(&mut caller.connection).unwrap();
    caller.report("heavy", 2, json!({"want": 4, "need": 4}));
    assert_eq!(read().unwrap()["replicas"][0]["id"], "heavy");
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn memory_levels_off_while_ten_thousand_replicas_come_and_go() {
    let server = primed().await;
    let mut caller = Caller::new(&server);
    for replica in 0..10_000 {
        // One in ten leaves. The rest just vanish.
        let id = format!("{replica:016x}");
        caller.report(&id, 1, json!({"want": 1, "lease": 2}));
        if replica % 10 == 0 {
            caller.report(&id, 2, json!({"leave": true}));
        }
    }
    assert_eq!(server.run::<u32>("DBSIZE"), 1);
    assert!(server.run::<u32>(&format!("STRLEN {STATE}")) < 20_000);
}

/// Replicas with random demands, whose replies are lost and whose reports are repeated at random.
#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn what_replicas_may_run_never_adds_up_to_more_than_the_limit() {
    #[derive(Clone, Copy, Default)]
    struct Model {
        allowed: u64,
        running: u64,
    }
    let server = primed().await;
    let (mut caller, mut random) = (Caller::new(&server), fastrand::Rng::with_seed(6));
    let (mut replicas, mut sent, mut fullest) = ([Model::default(); 6], Vec::new(), 0);
    for seq in 1..3000 {
        let index = random.usize(..replicas.len());
        let (id, replica) = (index.to_string(), &mut replicas[index]);
        let want = random.u64(..=12);
        replica.running = random.u64(..=replica.allowed.max(replica.running));
        replica.allowed = replica.allowed.min(want);
        let report = json!({
            "limit": 12, "held": replica.allowed.max(replica.running), "running": replica.running,
            "want": want, "need": random.u64(1..=5),
        });
        let allowed = caller.report(&id, seq, report.clone())["allowed"].as_u64().unwrap();
        if random.u8(..5) > 0 {
            replica.allowed = allowed;
        }
        sent.push((id, seq, report));
        if random.u8(..5) == 0 {
            let (id, seq, report) = random.choice(&sent).unwrap().clone();
            assert!(caller.try_report(&id, seq, report).is_err());
        }
        fullest = fullest.max(replicas.iter().map(|one| one.allowed.max(one.running)).sum());
    }
    assert_eq!(fullest, 12);
}
