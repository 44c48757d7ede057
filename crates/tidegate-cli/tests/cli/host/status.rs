//! `tidegate status`, and the config file's keys.

use serde_json::{Value, json};

use super::{Machine, Running};
use crate::harness::{ConfigFile, Dependency, Tidegate, finish, open};

#[tokio::test]
async fn it_shows_who_holds_and_who_waits() {
    let machine = Machine::new();
    let status =
        async |flags| finish(&mut machine.command(&format!("status {flags}"))).await.stdout;
    assert!(status("").await.starts_with("no host-wide gate is in use"));

    let mut holder = Running::start(machine.script("--limit 1", "echo $$; exec cat"));
    let pid: u64 = holder.line().await.unwrap().parse().unwrap();
    let waiter = Running::start(machine.command("run --name db --limit 2 -- /bin/echo secret"));
    machine.until(|gate| gate.waiters.len() == 1 && gate.holders[0].pid == pid).await;

    let text = status("").await;
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(lines[0].join(" "), "gate \"db\": 1 of 1 in use, 1 waiting, 2 processes");
    assert_eq!([lines[1][0], lines[1][3], lines[1][5]], ["holds", &pid.to_string(), "sh"]);
    assert_eq!([lines[2][0], lines[2][5]], ["waits", "echo"]);
    assert!(!text.contains("secret"));

    let gate = &serde_json::from_str::<Value>(&status("--json").await).unwrap()["gates"][0];
    let pids = json!([gate["holders"][0]["pid"], gate["waiters"][0]["pid"]]);
    assert_eq!((pids, &gate["limit"]), (json!([pid, waiter.process.pid()]), &json!(1)));
}

#[tokio::test]
async fn it_shows_the_gates_of_a_process_whose_file_shares_them() {
    let (machine, dependency) = (Machine::new(), Dependency::start().await);
    let text = |directory: &str| {
        format!(
            "listen = 0\nadmin = 0\n[store]\nhost_wide = true\nhost_dir = {directory:?}\n\
             [gates.db]\nlimit = 1\n[[routes]]\ngate = \"db\"\nupstream = {:?}",
            dependency.url()
        )
    };
    assert!(
        ConfigFile::new(text("state")).check(&[]).await.stderr.contains("write the path in full")
    );
    let file = machine.0.path().join("tidegate.toml");
    std::fs::write(&file, text(machine.0.path().to_str().unwrap())).unwrap();
    let proxy = Tidegate::start(&["proxy", "--config", file.to_str().unwrap()]);
    let _caller = open(proxy.address("proxy").await, "/hold").await;
    dependency.until(|seen| seen.running == 1).await;
    assert!(!machine.has_room(1).await);

    let admin = proxy.address("admin").await;
    let ran = finish(&mut machine.command(&format!("status {admin}"))).await;
    assert!(ran.stdout.starts_with("gate \"db\": 1 running here, limit 1 per host"), "{ran:?}");
    let ran = finish(&mut machine.command(&format!("status --admin {admin} --json"))).await;
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["gates"][0]["scope"], "host");

    let ran = finish(&mut machine.command(&format!("status {}", dependency.address))).await;
    assert!(ran.code == Some(1) && ran.stderr.contains("not Tidegate's"), "{ran:?}");
}
