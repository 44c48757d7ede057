//! `demo`, `size`, `completions` and the help.

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Signal, Tidegate, run};

#[tokio::test]
async fn the_demo_shows_the_limit_held_at_the_dependency() {
    let ran = run(&["demo"]).await;
    assert_eq!((ran.code, &*ran.stderr), (Some(0), ""));
    let row = |gate: &str| -> [usize; 4] {
        let line = ran.stdout.lines().find_map(|line| line.split_once(gate)).unwrap().1;
        let figures: Vec<_> = line.split_whitespace().map_while(|word| word.parse().ok()).collect();
        figures.try_into().unwrap()
    };
    let [peak, served, failed, refused] = row("none");
    assert!(peak > 4 && failed > 0 && (served + failed, refused) == (12, 0), "{}", ran.stdout);
    // How many are refused depends on how close together a busy machine sends them.
    for gate in ["--policy shed", "--max-wait 600ms"] {
        let [peak, served, failed, refused] = row(gate);
        assert!(refused > 0 && (peak, failed, served + refused) == (4, 0, 12), "{}", ran.stdout);
    }
    assert_eq!(row("--policy block"), [4, 12, 0, 0]);
}

#[tokio::test]
async fn the_watched_demo_keeps_calling_until_it_is_stopped() {
    let mut demo = Tidegate::start(&["demo", "--watch", "--admin", "0", "--log-level", "info"]);
    let mut printed = BufReader::new(demo.child.stdout.take().unwrap()).lines();
    let admin = demo.address("admin").await;
    assert!(printed.next_line().await.unwrap().unwrap().contains(&format!("http://{admin}/")));
    demo.until("demo", |gate| gate["admitted"].as_u64() > Some(2)).await;
    demo.signal(Signal::INT);
    assert_eq!(demo.exit().await, Some(0));
}

#[tokio::test]
async fn size_shows_its_arithmetic() {
    let mut all = String::new();
    for flags in [
        "--throughput 200/s --latency 35ms",
        "--throughput 10/min --latency 20s --max-wait 1m30s",
        "--throughput 1/s --latency 2s --max-wait 0 --replicas 3",
    ] {
        let args: Vec<_> = ["size"].into_iter().chain(flags.split(' ')).collect();
        all += &format!("$ tidegate size {flags}\n{}\n", run(&args).await.stdout);
    }
    insta::assert_snapshot!(all);
}

#[tokio::test]
async fn the_command_that_size_prints_gives_the_share_that_it_states() {
    let line = "size --throughput 200/s --latency 50ms --max-wait 1m30s --replicas 3";
    let report = run(&line.split(' ').collect::<Vec<_>>()).await.stdout;
    let flags = report.lines().find_map(|line| line.split_once("--upstream URL")).unwrap().1;
    let (proxy, _) = Tidegate::proxy("http://127.0.0.1:1", flags).await;
    let gate = proxy.gate("default").await;
    assert_eq!([&gate["limit"], &gate["queue"], &gate["max_wait_ms"]], [3, 6000, 90_000]);
}

#[tokio::test]
async fn completions_are_printed_for_each_shell() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let ran = run(&["completions", shell]).await;
        assert_eq!(ran.code, Some(0));
        assert!(ran.stdout.contains("max-wait"), "{shell}");
    }
}
