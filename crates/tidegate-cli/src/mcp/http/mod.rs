//! The gate on a proxy route, for servers over Streamable HTTP.

mod batch;
mod books;
mod exchange;
mod replies;
mod upload;

use std::{fmt, sync::Arc};

use books::{Books, Waiting};
use bytes::Bytes;
use exchange::Exchange;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use tidegate::{Gate, Permit, Rejected};
use tidegate_http::{Deadline, Pauses};
use upload::Charge;

use super::{
    Tools,
    ledger::Peer,
    message::{Id, Message},
    reply::{self, Fault},
};
use crate::proxy::{Body, Caller, Forward};

/// What makes a route speak MCP: only tool calls are gated, and a rejection is a tool result.
#[derive(Clone)]
pub struct HttpRoute {
    tools: Arc<Tools>,
    books: Arc<Books>,
}

/// What the proxy's route says of a request.
#[derive(Clone)]
pub struct RouteTerms {
    /// Its key and priority.
    pub caller: Caller,
    /// The slots that a call takes.
    pub weight: usize,
    /// How the server's refusals pause the gate.
    pub pauses: Pauses,
    /// The cap over all routes, which only gated calls take.
    pub edge: Option<Gate>,
}

impl HttpRoute {
    /// A route through the gates of `tools`.
    pub fn new(tools: Tools) -> Self {
        Self { books: Books::of(tools.server().name()), tools: Arc::new(tools) }
    }

    /// Answers a request. Dropping the future or the body says that the caller has left.
    pub async fn serve(
        &self,
        request: Request<Body>,
        terms: RouteTerms,
        forward: Forward,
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

impl fmt::Debug for HttpRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tools.fmt(f)
    }
}

/// A request whose body has been read.
#[derive(Clone)]
struct Visit {
    route: HttpRoute,
    head: Parts,
    terms: RouteTerms,
    deadline: Option<Deadline>,
    forward: Forward,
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
        let HttpRoute { tools, books } = &self.route;
        let peer = books.peer(&self.head.headers, self.terms.caller.key);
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
        let HttpRoute { tools, books } = &self.route;
        let (id, tool) = call.call().expect("only a call has a gate");
        let Some(mut waiting) = Waiting::begin(books, peer, id) else {
            let fault = Fault::invalid("an open call in this session has the same id");
            return error(StatusCode::OK, &fault, Some(id));
        };
        let admitted = tokio::select! {
            admitted = self.admit(gate, tool, body.len()) => admitted,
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
        &self,
        gate: &Gate,
        tool: &str,
        bytes: usize,
    ) -> Result<(Permit, Option<Permit>), Rejected> {
        let RouteTerms { caller, weight, edge, .. } = &self.terms;
        let edge = edge.as_ref().map(Gate::try_acquire).transpose()?;
        let request = gate.request().weight(*weight).bytes(bytes as u64).label(tool.to_owned());
        let request = self.deadline.iter().fold(caller.describe(request), |it, by| by.bound(it));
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
        let Self { route: HttpRoute { tools, books }, mut head, terms, deadline, forward } = self;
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
