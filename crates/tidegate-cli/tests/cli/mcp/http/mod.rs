//! MCP routes of the proxy, with the test as the client and as the server.

mod admission;
mod leaving;
mod legacy;
mod reloads;
mod sign_in;

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use super::rig::{EVIDENCE, answer, call, done, request};
use crate::harness::{Body, Dependency, Reply, Tidegate, full, send, soon};

/// A request that has reached the server.
struct Arrival {
    headers: HeaderMap,
    body: Bytes,
    respond: oneshot::Sender<Response<Body>>,
}

/// The server's end of an event stream.
struct Events(mpsc::Sender<Bytes>);

impl Arrival {
    fn message(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    fn reply(self, status: u16, headers: &[(&str, &str)], body: Body) {
        let head = Response::builder().status(status);
        let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
        self.respond.send(head.body(body).unwrap()).unwrap();
    }

    fn json(self, message: &Value) {
        self.reply(200, &[("content-type", "application/json")], full(format!("{message:#}")));
    }

    fn accept(self) {
        self.reply(202, &[], full(""));
    }

    fn stream(self) -> Events {
        let (events, mut sent) = mpsc::channel(1);
        let frames = futures_util::stream::poll_fn(move |cx| {
            sent.poll_recv(cx).map(|data| data.map(|data| Ok(Frame::data(data))))
        });
        let body = StreamBody::new(frames).boxed_unsync();
        self.reply(200, &[("content-type", "text/event-stream")], body);
        Events(events)
    }
}

impl Events {
    async fn write(&self, text: String) {
        self.0.send(text.into()).await.unwrap();
    }

    async fn send(&self, message: &Value) {
        self.write(format!("event: message\r\ndata: {message}\r\n\r\n")).await;
    }

    async fn closed(&self) {
        soon("the proxy to close the stream", self.0.closed()).await;
    }
}

struct Web {
    gate: Tidegate,
    address: SocketAddr,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
}

const SESSION: &[(&str, &str)] = &[("mcp-session-id", "s")];

impl Web {
    async fn start(flags: &str) -> Self {
        let (url, arrivals) = Self::server().await;
        let (gate, address) = Tidegate::proxy(&url, &format!("--protocol mcp {flags}")).await;
        Self { gate, address, arrivals }
    }

    async fn server() -> (String, mpsc::UnboundedReceiver<Arrival>) {
        let (arrived, arrivals) = mpsc::unbounded_channel();
        let server = Dependency::with(move |request, _| {
            let arrived = arrived.clone();
            async move {
                let ((head, body), (respond, response)) =
                    (request.into_parts(), oneshot::channel());
                let body = body.collect().await.unwrap().to_bytes();
                let _ = arrived.send(Arrival { headers: head.headers, body, respond });
                response.await.unwrap_or_else(|_| Response::new(full("")))
            }
        });
        (server.await.url(), arrivals)
    }

    /// Aborting the task closes its connection.
    fn send(
        &self,
        method: &str,
        headers: &[(&str, &str)],
        body: impl ToString,
    ) -> JoinHandle<Reply> {
        self.send_to("/mcp", method, headers, body)
    }

    fn send_to(
        &self,
        path: &str,
        method: &str,
        headers: &[(&str, &str)],
        body: impl ToString,
    ) -> JoinHandle<Reply> {
        let head = Request::builder().method(method).uri(path);
        let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
        tokio::spawn(send(self.address, head.body(body.to_string().into()).unwrap()))
    }

    fn post(&self, message: &Value) -> JoinHandle<Reply> {
        self.send("POST", SESSION, message)
    }

    async fn next(&mut self) -> Arrival {
        soon("a request", self.arrivals.recv()).await.unwrap()
    }

    async fn expect(&mut self, message: &Value) -> Arrival {
        let arrival = self.next().await;
        assert_eq!(arrival.message(), *message);
        arrival
    }

    /// Posts a message in the session, and sees it reach the server next.
    async fn up(&mut self, message: &Value) -> (JoinHandle<Reply>, Arrival) {
        (self.post(message), self.expect(message).await)
    }

    /// Posts a message, and sees it reach the server next and `answer` come back.
    async fn ask(&mut self, headers: &[(&str, &str)], message: &Value, answer: &Value) {
        let reply = self.send("POST", headers, message);
        self.expect(message).await.json(answer);
        assert_eq!(reply.await.unwrap().json(), *answer);
    }

    /// Shows, by a ping that gets there first, that nothing else has reached the server.
    async fn quiet(&mut self) {
        self.ask(SESSION, &request("quiet", "ping", json!({})), &answer("quiet", json!({}))).await;
    }

    /// Shows the gate that a tool's calls are quick.
    async fn teach(&mut self, tool: &str) {
        for _ in 0..EVIDENCE {
            self.ask(SESSION, &call("lesson", tool), &done("lesson")).await;
        }
    }

    async fn until(&self, count: &str, value: u64) {
        self.gate.until("default", |gate| gate[count] == value).await;
    }

    async fn in_flight(&self) -> u64 {
        self.gate.gate("default").await["in_flight"].as_u64().unwrap()
    }
}
