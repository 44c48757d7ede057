//! The examples of docs/mcp.md.

use serde_json::Value;

use super::rig::*;

/// The page's code blocks in one language.
pub fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let page = include_str!("../../../../../docs/mcp.md");
    page.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[tokio::test]
async fn each_command_and_client_entry_starts_a_gate() {
    let lines = blocks("sh").filter_map(|line| line.strip_prefix("tidegate "));
    let mut commands: Vec<_> = lines.map(String::from).collect();
    for entry in blocks("json").chain(blocks("toml")).filter(|block| block.contains("args")) {
        let list = &entry[entry.find(r#"["mcp""#).unwrap()..=entry.rfind(']').unwrap()];
        commands.push(serde_json::from_str::<Vec<String>>(list).unwrap().join(" "));
    }
    let flags = commands.iter().filter_map(|line| line.strip_prefix("mcp ")?.split(" -- ").next());
    let flags: Vec<_> = flags.collect();
    assert_eq!(flags.len(), 6);
    for flags in flags {
        Rig::start(flags).await.up(&[call(1, "t")]).await;
    }
}

#[tokio::test]
async fn the_rejection_is_as_shown() {
    let mut rig = Rig::start("--limit 1 --policy shed").await;
    rig.client.send(&[call(1, "t"), call(2, "t")]).await;
    let rejection = rig.client.next().await;
    let wait = facts(&rejection)["retry_after_ms"].as_u64().unwrap();
    let shown = blocks("json").find(|block| block.contains("isError")).unwrap();
    let shown = shown.replace("250ms", &format!("{:?}", std::time::Duration::from_millis(wait)));
    let shown: Value = serde_json::from_str(&shown.replace(": 250", &format!(": {wait}"))).unwrap();

    assert_eq!(rejection["result"], shown);
}
