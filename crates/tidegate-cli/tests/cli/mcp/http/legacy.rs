//! The HTTP+SSE transport, in which every answer comes on the session's one stream.

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::{Events, Web};
use crate::{
    harness::{Reply, full, soon},
    mcp::rig::*,
};

struct Session {
    /// The server's end of the stream, and the client's.
    events: Events,
    heard: BufReader<TcpStream>,
    endpoint: String,
}

impl Session {
    /// The server names `endpoint`, in an event that comes in two pieces after a comment.
    async fn open(web: &mut Web, endpoint: &str) -> Self {
        let mut stream = TcpStream::connect(web.address).await.unwrap();
        stream.write_all(b"GET /sse HTTP/1.0\r\naccept: text/event-stream\r\n\r\n").await.unwrap();
        let events = web.next().await.stream();
        events.write(": hello\r\n\r\nevent: endpoint\r\nda".into()).await;
        events.write(format!("ta: {endpoint}\r\n\r\n")).await;
        let mut session = Self { events, heard: BufReader::new(stream), endpoint: String::new() };
        session.endpoint = session.data().await;
        session
    }

    async fn data(&mut self) -> String {
        loop {
            let mut line = String::new();
            assert!(soon("an event", self.heard.read_line(&mut line)).await.unwrap() > 0);
            if let Some(data) = line.strip_prefix("data: ") {
                return data.trim().into();
            }
        }
    }

    async fn next(&mut self) -> Value {
        serde_json::from_str(&self.data().await).unwrap()
    }

    fn post(&self, web: &Web, message: &Value) -> tokio::task::JoinHandle<Reply> {
        web.send_to(&self.endpoint, "POST", &[], message)
    }

    /// Posts a message, and sees the server accept it.
    async fn up(&self, web: &mut Web, message: &Value) {
        let reply = self.post(web, message);
        web.expect(message).await.reply(202, &[], full("Accepted"));
        assert_eq!(reply.await.unwrap().text(), "Accepted");
    }

    /// Posts a message that the gate accepts itself.
    async fn kept(&self, web: &Web, message: &Value) {
        assert_eq!(self.post(web, message).await.unwrap().status, 202);
    }
}

#[tokio::test]
async fn a_call_keeps_its_slot_until_it_is_answered_on_its_own_sessions_stream() {
    let mut web = Web::start("--limit 1 --cancel-grace 1ms").await;
    web.teach("t").await;
    let mut first = Session::open(&mut web, "/messages/?session_id=1").await;
    let mut second = Session::open(&mut web, "/messages/?session_id=2").await;
    first.up(&mut web, &call(1, "t")).await;
    for message in [call(1, "t"), call(2, "t"), json!([call(3, "t")]), cancel(2)] {
        second.kept(&web, &message).await;
    }
    second.events.send(&done(1)).await;
    assert_eq!(second.next().await, done(1));
    web.until("queued", 2).await;
    web.quiet().await;

    first.events.send(&done(1)).await;
    assert_eq!(first.next().await, done(1));
    web.expect(&call(1, "t")).await.accept();
    second.events.send(&done(1)).await;
    web.expect(&call(3, "t")).await.reply(401, &[], full(""));
    assert_eq!(second.next().await, done(1));
    let lost = second.next().await;
    assert!(lost["id"] == 3 && lost["error"]["message"].to_string().contains("401"), "{lost}");
    web.until("in_flight", 0).await;
    assert_eq!(web.gate.gate("default").await["released_unseen"], 0);
}

#[tokio::test]
async fn a_rejection_comes_on_the_stream_and_never_inside_an_event_of_the_servers() {
    let mut web = Web::start("--limit 1 --policy shed").await;
    let mut session = Session::open(&mut web, "/messages?s=1").await;
    session.up(&mut web, &call(1, "t")).await;
    session.events.write("event: message\ndata: {\"jsonrpc\":\"2.0\",\n".into()).await;
    session.data().await;
    session.kept(&web, &call(2, "t")).await;
    session.events.write("data: \"method\":\"note\"}\n\n".into()).await;
    assert_eq!(session.data().await, r#""method":"note"}"#);
    let rejection = session.next().await;
    assert_eq!((&rejection["id"], &facts(&rejection)["reason"]), (&json!(2), &json!("full")));
}

#[tokio::test]
async fn when_the_stream_ends_its_waiting_calls_never_run_and_a_running_one_keeps_its_slot() {
    let mut web = Web::start("--limit 1 --cancel-grace 1ms").await;
    let session = Session::open(&mut web, "/messages?s=1").await;
    session.up(&mut web, &call(1, "t")).await;
    session.kept(&web, &call(2, "t")).await;
    drop(session.heard);
    session.events.closed().await;
    web.until("queued", 0).await;
    web.quiet().await;
    let gate = web.gate.gate("default").await;
    assert_eq!([&gate["in_flight"], &gate["abandoned"]], [1, 1]);
}

#[tokio::test]
async fn an_endpoint_at_the_servers_own_address_is_given_as_a_path_and_an_idle_stream_lives() {
    let (url, arrivals) = Web::server().await;
    let flags = "--protocol mcp --limit 1 --policy shed --call-timeout 500ms";
    let (gate, address) = crate::harness::Tidegate::proxy(&format!("{url}/v1"), flags).await;
    let mut web = Web { gate, address, arrivals };
    let mut session = Session::open(&mut web, &format!("{url}/v1/messages?s=1")).await;
    assert_eq!(session.endpoint, "/messages?s=1");

    // Any other request that is as silent is given up.
    let (reply, _silent) = web.up(&request(9, "ping", json!({}))).await;
    assert_eq!(reply.await.unwrap().status, 504);
    session.up(&mut web, &call(1, "t")).await;
    session.kept(&web, &call(2, "t")).await;
    assert_eq!(facts(&session.next().await)["reason"], "full");
}
