//! A file means the same however it was typed and saved, and in every later release.

use crate::harness::ConfigFile;

const PLAIN: &str = r#"listen = "127.0.0.1:8000"
# Für die Modelle
[gates.llm]
limit = 8
queue = 1000
max_wait = "90s"
rate = "60/min"

[[routes]]
path = "/v1"
host = "llm.example.com"
methods = ["GET", "POST"]
upstream = "http://127.0.0.1:1"
gate = "llm"
"#;

const CARELESS: &str = r#"listen = " localhost:8000 "
gates.llm = { limit = "8", queue = "${QUEUE}", max_wait = "1.5 Minutes", rate = "60 rpm", policy = "Timeout" }
	[[ routes ]]
	path    = '/v1/'
	host    = "LLM.example.com."
	methods = ["post", "get",]
	upstream = " http://127.0.0.1:${PORT:-1}/ "
	gate = "llm "   # no newline follows"#;

#[tokio::test]
async fn line_ends_encodings_and_careless_typing_change_nothing() {
    let expected = ConfigFile::new(PLAIN).check(&[]).await.stdout;
    assert!(expected.contains("limit 8, rate 60/min"), "{expected}");

    let windows = format!("\u{feff}{}", PLAIN.replace('\n', "\r\n"));
    let utf_16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin_1 = PLAIN.chars().map(|letter| letter as u8).collect();
    for content in [windows.into_bytes(), utf_16, latin_1, CARELESS.into()] {
        let ran = ConfigFile::new(content).check(&[("QUEUE", "1_000")]).await;
        assert_eq!(ran.stdout, expected, "{}", ran.stderr);
    }
}

/// Never edit or remove a line of this file: users have files like it.
#[tokio::test]
async fn a_version_1_file_is_read_whole() {
    let ran = ConfigFile::new(include_str!("version-1.toml")).check(&[]).await;
    assert_eq!(ran.stderr, "");
    insta::assert_snapshot!(ran.stdout);
}
