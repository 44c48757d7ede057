//! Starting the real clients and servers in tests/mcp-peers and tests/mcp-conformance.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::harness::{Tidegate, finish, soon};

pub const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

pub type Words = Vec<String>;

/// A path among the programs that scripts/test installs.
pub fn tool(path: &str) -> String {
    format!("{}/{path}", std::env::var("TIDEGATE_TEST_TOOLS").expect("run scripts/test"))
}

pub fn python(major: u8, script: &str) -> Words {
    vec![tool(&format!("mcp-{major}/bin/python")), format!("{TESTS}/mcp-peers/{script}.py")]
}

pub fn node(script: &str) -> Words {
    vec!["node".into(), format!("{TESTS}/mcp-peers/{script}.mjs")]
}

pub fn typescript(major: u8, script: &str) -> Words {
    [node(script), vec![major.to_string()]].concat()
}

pub fn command(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).kill_on_drop(true);
    command
}

pub async fn report_of(client: &[String], servers: Value) -> Value {
    let ran = finish(command(client).arg(servers.to_string())).await;
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    serde_json::from_str(&ran.stdout).unwrap()
}

/// A server over one transport, and the ways to reach it.
pub enum Server {
    Stdio(Words),
    Http { url: String, path: &'static str, _process: Box<Child>, proxies: Vec<Tidegate> },
}

impl Server {
    pub fn stdio(words: Words) -> Self {
        Self::Stdio([words, vec!["stdio".into()]].concat())
    }

    pub async fn http(words: Words) -> Self {
        Self::listening(words, "http", "/mcp").await
    }

    /// Over the HTTP+SSE transport.
    pub async fn sse(words: Words) -> Self {
        Self::listening(words, "sse", "/sse").await
    }

    async fn listening(words: Words, transport: &str, path: &'static str) -> Self {
        let mut process = command(&words).arg(transport).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let port = soon("the server's port", lines.next_line()).await.unwrap().unwrap();
        let url = format!("http://127.0.0.1:{port}");
        Self::Http { url, path, _process: process.into(), proxies: vec![] }
    }

    pub fn direct(&self) -> Value {
        match self {
            Self::Stdio(words) => json!(words),
            Self::Http { url, path, .. } => json!(format!("{url}{path}")),
        }
    }

    pub async fn gated(&mut self, flags: &str) -> Value {
        match self {
            Self::Stdio(words) => [env!("CARGO_BIN_EXE_tidegate"), "mcp"]
                .into_iter()
                .chain(flags.split(' ').chain(["--"]).chain(words.iter().map(String::as_str)))
                .collect(),
            Self::Http { url, path, proxies, .. } => {
                let (proxy, address) =
                    Tidegate::proxy(url, &format!("--protocol mcp {flags}")).await;
                proxies.push(proxy);
                json!(format!("http://{address}{path}"))
            }
        }
    }
}
