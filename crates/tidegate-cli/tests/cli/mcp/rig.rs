//! `tidegate mcp` with the test on both of its sides, and the messages that they exchange.

use std::{fs::File, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::unix::pipe,
};

use crate::harness::{Tidegate, soon};

/// How many calls of a tool the gate must see end before it trusts their length.
pub const EVIDENCE: usize = 5;

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params})
}

pub fn call(id: impl Into<Value>, tool: &str) -> Value {
    request(id, "tools/call", json!({"name": tool, "arguments": {}}))
}

/// The request as revision 2026-07-28 has it.
pub fn modern(mut request: Value) -> Value {
    request["params"]["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    request
}

pub fn notice(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub fn cancel(id: impl Into<Value>) -> Value {
    notice("notifications/cancelled", json!({"requestId": id.into()}))
}

pub fn answer(id: impl Into<Value>, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result})
}

pub fn done(id: impl Into<Value>) -> Value {
    answer(id, json!({"content": []}))
}

pub fn failure(id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "error": {"code": -32603, "message": "failed"}})
}

/// The facts of a rejection.
pub fn facts(response: &Value) -> &Value {
    &response["result"]["_meta"]["tidegate/rejection"]
}

/// The client's or the server's pair of streams.
pub struct Side {
    pub input: BufReader<Box<dyn AsyncRead + Unpin>>,
    pub output: Option<Box<dyn AsyncWrite + Unpin>>,
}

impl Side {
    fn new(
        input: impl AsyncRead + Unpin + 'static,
        output: impl AsyncWrite + Unpin + 'static,
    ) -> Self {
        Self { input: BufReader::new(Box::new(input)), output: Some(Box::new(output)) }
    }

    pub fn client_of(gate: &mut Tidegate) -> Self {
        Self::new(gate.child.stdout.take().unwrap(), gate.child.stdin.take().unwrap())
    }

    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        soon("a write", self.output.as_mut().unwrap().write_all(bytes.as_ref())).await.unwrap();
    }

    /// Sends the messages in one write.
    pub async fn send(&mut self, messages: &[Value]) {
        self.write(messages.iter().map(|message| format!("{message}\n")).collect::<String>()).await;
    }

    /// The next line, which is empty at the end of the stream.
    pub async fn line(&mut self) -> String {
        let mut line = String::new();
        soon("a line", self.input.read_line(&mut line)).await.unwrap();
        line
    }

    pub async fn next(&mut self) -> Value {
        let line = self.line().await;
        serde_json::from_str(&line).unwrap_or_else(|_| panic!("not a message: {line:?}"))
    }

    pub async fn expect(&mut self, messages: &[Value]) {
        for message in messages {
            assert_eq!(self.next().await, *message);
        }
    }
}

pub struct Rig {
    pub gate: Tidegate,
    pub client: Side,
    pub server: Side,
    _pipes: tempfile::TempDir,
}

impl Rig {
    pub async fn start(flags: &str) -> Self {
        Self::with_script(flags, "BRIDGE").await
    }

    /// The server is a shell script, in which `BRIDGE` joins its streams to the test's and lasts
    /// until the test closes the server's output.
    pub async fn with_script(flags: &str, script: &str) -> Self {
        let pipes = tempfile::tempdir().unwrap();
        let paths = ["in", "out"].map(|name| pipes.path().join(name));
        assert!(Command::new("mkfifo").args(&paths).status().unwrap().success());
        let script = script.replace("BRIDGE", r#"exec 3<&0; cat <&3 >"$0" & cat "$1""#);
        let mut args: Vec<_> =
            ["mcp", "--admin", "0"].into_iter().chain(flags.split(' ')).collect();
        args.extend(["--", "sh", "-c", &script]);
        args.extend(paths.iter().map(|path| path.to_str().unwrap()));
        let mut gate = Tidegate::start(&args);

        let [input, output] = paths;
        let (input, output) = tokio::join!(open(input, File::open), open(output, File::create));
        let server = Side::new(
            pipe::Receiver::from_file(input).unwrap(),
            pipe::Sender::from_file(output).unwrap(),
        );
        Self { client: Side::client_of(&mut gate), gate, server, _pipes: pipes }
    }

    /// Sends messages from the client, and sees them reach the server next.
    pub async fn up(&mut self, messages: &[Value]) {
        self.client.send(messages).await;
        self.server.expect(messages).await;
    }

    /// Sends messages from the server, and sees them reach the client next.
    pub async fn down(&mut self, messages: &[Value]) {
        self.server.send(messages).await;
        self.client.expect(messages).await;
    }

    /// Shows the gate that a tool's calls are quick.
    pub async fn teach(&mut self, tool: &str) {
        for _ in 0..EVIDENCE {
            self.up(&[call("lesson", tool)]).await;
            self.down(&[done("lesson")]).await;
        }
    }

    /// Shows, by a ping that gets there first, that nothing else is on its way in either direction.
    pub async fn quiet(&mut self) {
        self.up(&[request("quiet", "ping", json!({}))]).await;
        self.down(&[answer("quiet", json!({}))]).await;
    }
}

/// Opening a named pipe blocks until its other end is open. A thread of the runtime's would keep a
/// failed test from ending.
async fn open(path: PathBuf, how: fn(PathBuf) -> std::io::Result<File>) -> File {
    let (sender, opened) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || sender.send(how(path)));
    soon("the server to start", opened).await.unwrap().unwrap()
}
