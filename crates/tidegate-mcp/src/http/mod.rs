//! The gate for servers over Streamable HTTP.

mod batch;
mod body;
mod books;
mod exchange;
mod replies;
mod service;
mod upload;

use std::{fmt, sync::Arc};

pub use body::{Body, BoxError};
use books::{Books, Waiting};
use bytes::Bytes;
use exchange::Exchange;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
pub use service::McpService;
use tidegate::{Gate, Key, Permit, Rejected};
use tidegate_http::{Deadline, Pauses};
use tower::{Service, ServiceExt, util::BoxCloneService};
use upload::Charge;

use crate::{
    Tools,
    ledger::Peer,
    message::{Id, Message},
    reply::{self, Fault},
};

/// Gates the tool calls of a service that speaks MCP over HTTP. A rejection is a tool result.
#[derive(Clone)]
pub struct McpLayer {
    tools: Arc<Tools>,
    books: Arc<Books>,
}

/// How one request's tool calls ask the gate for their permits.
#[derive(Clone, Debug)]
pub struct CallOptions {
    /// Whose calls they are. Keys take turns.
    pub key: Option<Key>,
    /// A higher priority goes first.
    pub priority: i32,
    /// The slots that a call takes.
    pub weight: usize,
    /// How the server's refusals pause the gate. With `None`, the service has
    /// [inspected](Pauses::inspect) its responses itself.
    pub pauses: Option<Pauses>,
    /// A cap on the gated calls that are waiting or being served. Nobody waits for it.
    pub edge: Option<Gate>,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self { key: None, priority: 0, weight: 1, pauses: Some(Pauses::new()), edge: None }
    }
}

/// The service behind the gate, with its types erased.
type Upstream = BoxCloneService<Request<Body>, Response<Body>, BoxError>;

impl McpLayer {
    /// A layer through the gates of `tools`.
    pub fn new(tools: Tools) -> Self {
        Self { books: Books::of(tools.server().name()), tools: Arc::new(tools) }
    }

    /// Answers one request, which reaches the server through `inner`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future, or the response's body before its end, says that the caller has left.
    pub fn serve<S, R, B>(
        &self,
        request: Request<R>,
        options: CallOptions,
        inner: S,
    ) -> BoxFuture<'static, Response<Body>>
    where
        S: Service<Request<Body>, Response = Response<B>> + Clone + Send + 'static,
        S: Service<Request<Body>, Future: Send, Error: Into<BoxError>>,
        R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let inner = inner.map_response(|it: Response<B>| it.map(Body::boxed)).map_err(Into::into);
        self.clone().answer(request.map(Body::boxed), options, Upstream::new(inner)).boxed()
    }

    async fn answer(
        self,
        request: Request<Body>,
        terms: CallOptions,
        forward: Upstream,
    ) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let deadline = match Deadline::of(&head.headers) {
            Ok(deadline) => deadline,
            Err(bad) => {
                return error(StatusCode::BAD_REQUEST, &Fault::invalid(&bad.to_string()), None);
            }
        };
        let max_bytes = self.tools.server().settings().max_bytes.unwrap_or(u64::MAX);
        let upload = match upload::read(&head.headers, body, &self.books, max_bytes).await {
            Ok(upload) => upload,
            Err((status, fault)) => return error(status, &fault, None),
        };
        // Neither a WebSocket's calls nor a compressed reply could be seen.
        head.headers.remove(header::UPGRADE);
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));

        let visit = Visit { route: self.clone(), head, terms, deadline, forward };
        if upload.scan.must_be_split() {
            return batch::serve(visit, upload).await;
        }
        visit.pass(&upload.scan.messages, upload.bytes, Some(upload.charge)).await
    }
}

impl fmt::Debug for McpLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tools.fmt(f)
    }
}

/// A request whose body has been read.
#[derive(Clone)]
struct Visit {
    route: McpLayer,
    head: Parts,
    terms: CallOptions,
    deadline: Option<Deadline>,
    forward: Upstream,
}

impl Visit {
    fn resumes(&self) -> bool {
        self.head.headers.contains_key("last-event-id")
    }
    /// Sends on a body that is one message, a batch that needs no care, or not MCP at all.
    async fn pass(
        self,
        messages: &[Message],
        body: Bytes,
        charge: Option<Charge>,
    ) -> Response<Body> {
        let McpLayer { tools, books } = &self.route;
        let peer = books.peer(&self.head.headers, self.terms.key);
        if let [message] = messages {
            if let Some(flaw) = message.flaw() {
                return error(StatusCode::BAD_REQUEST, &Fault::invalid(flaw), message.request_id());
            }
            if message.cancels().is_some_and(|id| books.lock().cancel_waiting(peer, id)) {
                return answer(StatusCode::ACCEPTED, "application/json", Body::empty());
            }
            if let Some(gate) = message.call().and_then(|(_, tool)| tools.gate(tool)).cloned() {
                drop(charge);
                return self.call(peer, &gate, message, body).await;
            }
        }
        if self.resumes() {
            books.stop_reading_for(peer).await;
        }
        for message in messages {
            books.lock().ledger.sent(peer, message, None, tools.cancel_grace);
        }
        self.send(peer, messages, body, None).await
    }

    async fn call(self, peer: Peer, gate: &Gate, call: &Message, body: Bytes) -> Response<Body> {
        let McpLayer { tools, books } = &self.route;
        let (id, tool) = call.call().expect("only a call has a gate");
        let Some(mut waiting) = Waiting::begin(books, peer, id) else {
            let fault = Fault::invalid("an open call in this session has the same id");
            return error(StatusCode::OK, &fault, Some(id));
        };
        let admitted = tokio::select! {
            admitted = Self::admit(&self.terms, self.deadline, gate, tool, body.len()) => admitted,
            () = waiting.cancelled() => return cancelled(peer, id),
        };
        let (permit, edge) = match admitted {
            Ok(permits) => permits,
            Err(rejected) => return json(StatusCode::OK, reply::rejection(call, &rejected)),
        };
        match waiting.end(|ledger| ledger.sent(peer, call, Some(permit), tools.cancel_grace)) {
            Some(()) => self.send(peer, std::slice::from_ref(call), body, edge).await,
            None => cancelled(peer, id),
        }
    }

    async fn admit(
        terms: &CallOptions,
        deadline: Option<Deadline>,
        gate: &Gate,
        tool: &str,
        bytes: usize,
    ) -> Result<(Permit, Option<Permit>), Rejected> {
        let CallOptions { key, priority, weight, edge, .. } = terms;
        let edge = edge.as_ref().map(Gate::try_acquire).transpose()?;
        let request = gate.request().weight(*weight).bytes(bytes as u64).label(tool.to_owned());
        let request = key.iter().fold(request.priority(*priority), |it, key| it.key(*key));
        let request = deadline.iter().fold(request, |it, by| by.bound(it));
        Ok((request.acquire().await?, edge))
    }

    async fn send(
        self,
        peer: Peer,
        messages: &[Message],
        body: Bytes,
        edge: Option<Permit>,
    ) -> Response<Body> {
        let resumes = self.resumes();
        let Self { route: McpLayer { tools, books }, mut head, terms, deadline, forward } = self;
        let (grace, method) = (tools.cancel_grace, head.method.clone());
        deadline.inspect(|deadline| deadline.pass_on(&mut head.headers));
        if !body.is_empty() {
            head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let terms = exchange::Terms { books: books.clone(), peer, grace, pauses: terms.pauses };
        let request = Request::from_parts(head, body.into());
        let response = Exchange::start(terms, messages, request, forward, edge).response();
        let response = match deadline {
            None => response.await,
            Some(by) => {
                tokio::time::timeout_at(by.answer_by(), response).await.unwrap_or_else(|_| {
                    let late =
                        Fault::internal("The deadline passed, and the request may run on".into());
                    let id = messages.first().and_then(Message::request_id);
                    error(StatusCode::GATEWAY_TIMEOUT, &late, id)
                })
            }
        };
        // A 404 to any other GET may only mean that the server has no listening stream.
        match (method, response.status().as_u16()) {
            (Method::DELETE, 200..300) | (Method::POST, 404) => {
                books.lock().ledger.end_session(peer, grace)
            }
            (_, 400 | 404) if resumes => books.lock().ledger.resumption_refused(peer, grace),
            _ => {}
        }
        response
    }
}

/// The answer to the POST of a call that was cancelled while it waited. It holds no message, unless
/// the cancellation might have been another client's.
fn cancelled(peer: Peer, id: &Id) -> Response<Body> {
    if let Peer::Session(_) = peer {
        return answer(StatusCode::OK, replies::EVENT_STREAM, Body::empty());
    }
    let fault = Fault::internal("The call was cancelled while it waited, and did not run".into());
    error(StatusCode::OK, &fault, Some(id))
}

fn error(status: StatusCode, fault: &Fault, id: Option<&Id>) -> Response<Body> {
    json(status, fault.to(id))
}

fn json(status: StatusCode, message: Vec<u8>) -> Response<Body> {
    answer(status, "application/json", Bytes::from(message).into())
}

fn answer(status: StatusCode, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
