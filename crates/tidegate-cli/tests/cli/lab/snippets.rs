//! What the lab gives to copy sets up the gate that it ran.

use serde_json::json;

use super::Lab;
use crate::harness::Tidegate;

const EVERYTHING: &str = "a.limit=auto:2-12&a.policy=timeout&a.max_wait=90.5s&a.queue=7\
                          &a.order=fifo&a.rate=120/min&a.on_abandon=cancel&a.replicas=2&a.share=split";

async fn snippet(query: &str, kind: &str) -> String {
    Lab::start().await.run(query).await[0]["snippets"][kind].as_str().unwrap().into()
}

async fn assert_is_one_part(proxy: &Tidegate, name: &str) {
    let gate = proxy.gate(name).await;
    let settings = ["limit", "adaptive", "max_wait_ms", "queue", "rate"].map(|name| &gate[name]);
    assert_eq!(json!(settings), json!([2, true, 90_500, 7, "60/min"]));
    proxy.logged("limit auto:1-6 ").await;
}

#[tokio::test]
async fn the_command_starts_a_proxy() {
    let command = snippet(EVERYTHING, "command").await + " --listen 0 --admin 0";
    let proxy = Tidegate::start(&command.split(' ').skip(1).collect::<Vec<_>>());
    assert_is_one_part(&proxy, "default").await;
}

#[tokio::test]
async fn the_command_leaves_out_the_defaults() {
    let command = snippet("a.policy=timeout", "command").await;
    assert_eq!(command, "tidegate proxy --upstream http://127.0.0.1:8000 --limit 4");
}

#[tokio::test]
async fn the_toml_is_a_whole_config_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let listeners = "listen = \"127.0.0.1:0\"\nadmin = \"127.0.0.1:0\"\n".to_owned();
    std::fs::write(&file, listeners + &snippet(EVERYTHING, "toml").await).unwrap();
    let proxy = Tidegate::start(&["proxy", "--config", file.path().to_str().unwrap()]);
    assert_is_one_part(&proxy, "backend").await;
}

/// The code's gate, and its text.
macro_rules! compiled {
    ($gate:ident, $($code:tt)+) => {{
        let build = || -> Result<_, tidegate::SettingError> { $($code)+ Ok($gate) };
        (build().unwrap(), stringify!($($code)+))
    }};
}

#[tokio::test]
async fn the_rust_compiles() {
    let (every_setting, code) = compiled!(gate,
        use std::time::Duration;
        use tidegate::{Abandon, Gate, Order, Rate};
        let gate = Gate::builder("backend")
            .adaptive(1..=6)
            .max_wait(Duration::from_millis(90500))
            .queue(7)
            .order(Order::Fifo)
            .rate(Rate::new(60, Duration::from_secs(60)))
            .on_abandon(Abandon::Cancel)
            .build()?;
    );
    let (shedding, short) = compiled!(gate,
        use tidegate::{Gate, Policy};
        let gate = Gate::builder("backend").limit(4).policy(Policy::Shed).build()?;
    );
    let tokens = |code: &str| -> String {
        code.lines()
            .filter(|line| !line.starts_with("//"))
            .flat_map(str::split_whitespace)
            .collect()
    };
    assert_eq!(tokens(&snippet(EVERYTHING, "rust").await), tokens(code));
    assert_eq!(tokens(&snippet("", "rust").await), tokens(short));
    assert_eq!(every_setting.settings().limit, Some(tidegate::Limit::Adaptive { min: 1, max: 6 }));
    assert_eq!(shedding.stats().limit, 4);
}
