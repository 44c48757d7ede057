//! The layer before a server that the test plays, on a paused clock, so that calls last as long as
//! real ones do.

mod bodies;
mod progress;
mod unseen;

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use serde_json::{Value, json};
use tidegate::Gate;
use tidegate_mcp::{Body, CallOptions, McpLayer, Tools};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

type ServerBody = UnsyncBoxBody<Bytes, Infallible>;

/// A message that has reached the server.
struct Arrival {
    message: Value,
    respond: oneshot::Sender<Response<ServerBody>>,
}

impl Arrival {
    /// Returns the way to write the response's body, which ends when that is dropped.
    fn begin(self, status: u16, headers: &[(&str, &str)]) -> mpsc::UnboundedSender<Bytes> {
        let (writer, mut written) = mpsc::unbounded_channel();
        let frames = stream::poll_fn(move |cx| written.poll_recv(cx)).map(|it| Ok(Frame::data(it)));
        let head = Response::builder().status(status);
        let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
        let _ = self.respond.send(head.body(StreamBody::new(frames).boxed_unsync()).unwrap());
        writer
    }

    fn json(self, status: u16, message: &Value) {
        let _ = self.begin(status, &[]).send(format!("{message:#}").into());
    }
}

#[derive(Clone)]
struct Client {
    layer: McpLayer,
    server: mpsc::UnboundedSender<Arrival>,
}

fn connect(gate: &Gate) -> (Client, mpsc::UnboundedReceiver<Arrival>) {
    let (server, arrivals) = mpsc::unbounded_channel();
    (Client { layer: McpLayer::new(Tools::new(gate.clone())), server }, arrivals)
}

impl Client {
    fn send<B>(&self, body: B) -> JoinHandle<Response<Body>>
    where
        B: http_body::Body<Data = Bytes, Error = Infallible> + Send + 'static,
    {
        let server = self.server.clone();
        let inner = tower::service_fn(move |request: Request<Body>| {
            let server = server.clone();
            async move {
                let text = request.into_body().collect().await.unwrap().to_bytes();
                let (message, (respond, response)) =
                    (serde_json::from_slice(&text).unwrap(), oneshot::channel());
                let _ = server.send(Arrival { message, respond });
                response.await
            }
        });
        let head = Request::post("/mcp").header("mcp-session-id", "s");
        let request = head.header("accept", "application/json, text/event-stream").body(body);
        tokio::spawn(self.layer.serve(request.unwrap(), CallOptions::default(), inner))
    }

    fn post(&self, message: &Value) -> JoinHandle<Response<Body>> {
        self.send(Full::new(Bytes::from(message.to_string())))
    }
}

async fn text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

fn call(id: u32) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "t"}})
}

fn done(id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": {"content": []}})
}

fn event(message: &Value) -> Bytes {
    format!("data: {message}\n\n").into()
}

const EVENTS: (&str, &str) = ("content-type", "text/event-stream");
