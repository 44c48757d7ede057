//! The reqwest middleware.

use std::{
    fmt,
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::Extensions;
use http_body::{Body, Frame, SizeHint};
use reqwest::{Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, Middleware, Next, Result};
use tidegate::{Gate, Permit, Rejected, Turn};
use tidegate_llm::{Account, Endpoint, ModelCall, Models, ModelsStats, Recognition};
use tokio::time::{Instant, Sleep, sleep_until, timeout_at};

use crate::{
    GateBody, Pauses, StillRunning,
    deadline::Deadline,
    model_call::Metered,
    running::{CallKind, Running, Slot, Work},
};

type Classify = dyn Fn(&Request, tidegate::Request) -> Option<tidegate::Request> + Send + Sync;

/// Holds a reqwest client's calls to a gate.
///
/// The permit lasts until the response's body has been read or dropped, and a 429 pauses the gate
/// as [`Pauses`] describes. A refused call fails with an error that [`rejection`] recognises.
///
/// A call to a model API is [recognised](Self::model_calls), costs its tokens, and is paced to the
/// quotas that the answers state for its model. A 429 then pauses only that model.
///
/// A call whose future is dropped, or whose timeout passes, follows the gate's
/// [`on_abandon`](tidegate::Builder::on_abandon). To finish such a call the middleware must own the
/// client that sends it, so **it is the end of its chain**: middleware added after it never runs.
/// Put what should run under the permit in the client that it is given.
///
/// ```
/// use tidegate_http::GateMiddleware;
///
/// let client = GateMiddleware::new(tidegate::Gate::new(4), reqwest::Client::new()).into_client();
/// ```
#[derive(Clone)]
#[must_use]
pub struct GateMiddleware {
    gate: Gate,
    client: Arc<ClientWithMiddleware>,
    classify: Option<Arc<Classify>>,
    pauses: Pauses,
    timeout: Option<Duration>,
    models: Arc<Models>,
    recognition: Recognition,
}

impl GateMiddleware {
    /// Middleware that sends each admitted call with `client`.
    pub fn new(gate: Gate, client: impl Into<ClientWithMiddleware>) -> Self {
        let client = Arc::new(client.into());
        let (models, recognition) = (Arc::new(Models::new(gate.clone())), Recognition::ByPath);
        Self {
            gate,
            client,
            classify: None,
            pauses: Pauses::new(),
            timeout: None,
            models,
            recognition,
        }
    }

    /// Which requests are model calls: by default, those to the APIs' well-known paths whose bodies
    /// are in memory. A cost that [`classify`](Self::classify) gives one is left as it is.
    pub fn model_calls(self, recognition: Recognition) -> Self {
        Self { recognition, ..self }
    }

    /// The tokens and quotas of the model calls of this middleware and its clones, if there were any.
    pub fn model_stats(&self) -> Option<ModelsStats> {
        self.models.stats()
    }

    fn model_call(&self, request: &Request) -> Option<ModelCall> {
        let (url, headers) = (request.url(), request.headers());
        let endpoint = Endpoint::of(request.method(), url.path(), headers, self.recognition)?;
        let prompt = endpoint.read(request.body()?.as_bytes()?)?;
        let credential = Account::credential_in(headers);
        let in_query = || url.query_pairs().find(|pair| pair.0 == "key").map(|pair| pair.1.into());
        Some(self.models.call(&prompt, Account::new(url.authority(), credential.or_else(in_query))))
    }

    /// Describes each request to the gate, as [`GateLayer::classify`](crate::GateLayer::classify)
    /// does. A request for which it returns `None` is exempt.
    pub fn classify(
        self,
        classify: impl Fn(&Request, tidegate::Request) -> Option<tidegate::Request>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { classify: Some(Arc::new(classify)), ..self }
    }

    /// How the dependency's refusals pause the gate. The default is [`Pauses::new`].
    pub fn pauses(self, pauses: Pauses) -> Self {
        Self { pauses, ..self }
    }

    /// The timeout of each request that has none of its own. It covers the wait, the call and the
    /// body.
    ///
    /// Set it here or on the request, and not on the `reqwest::Client`. The client's own timeout
    /// closes the connection beneath the middleware, which then cannot see the work end and must
    /// hold the slot for as long as such calls last.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// A client that has this middleware alone. For more, add it last to a [`ClientBuilder`].
    pub fn into_client(self) -> ClientWithMiddleware {
        ClientBuilder::new(self.client.as_ref().as_ref().clone()).with(self).build()
    }

    async fn send(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        mut call: tidegate::Request,
        model: Option<ModelCall>,
    ) -> Result<Response> {
        let stated = Deadline::of(request.headers()).map_err(Error::middleware)?;
        if let Some(stated) = &stated {
            call = stated.bound(call);
        }
        // Kept by us: reqwest would close the connection, and the work would go on unseen.
        let timeout = request.timeout().copied().or(self.timeout);
        let ends = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        if let Some(ends) = ends {
            // Anything less would let a timeout on the client cut in.
            *request.timeout_mut() = Some(Duration::MAX);
            call = call.deadline(ends);
        }

        let turn = call.join().map_err(Error::middleware)?;
        let waited = matches!(turn, Turn::Later(_));
        let permit = turn.permit().await.map_err(Error::middleware)?;
        if let Some(stated) = stated.filter(|_| waited) {
            stated.pass_on(request.headers_mut());
        }

        let kind = CallKind::of(request.method(), request.headers());
        let model = model.map(|call| Metered::new(&call, None));
        let slot = Slot { work: Work::Forwarded(permit), kind, may_run_on, model };
        let sent = execute(self.client.clone(), request, extensions.clone());
        let running = Running::new(sent, Some(slot), Some(self.pauses));
        let mut response = match ends.into_iter().chain(stated.map(|s| s.answer_by())).min() {
            None => running.await?,
            Some(answer_by) => match timeout_at(answer_by, running).await {
                Ok(answer) => answer?,
                Err(_) => return Err(timed_out().await.into()),
            },
        };
        if let Some(Returned(returned)) = response.extensions_mut().remove() {
            *extensions = returned;
        }
        let timer = ends.map(|ends| Box::pin(sleep_until(ends)));
        Ok(response.map(|body| reqwest::Body::wrap(Timed { body: Some(body), timer })).into())
    }
}

#[async_trait::async_trait]
impl Middleware for GateMiddleware {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        _: Next<'_>,
    ) -> Result<Response> {
        let model = self.model_call(&request);
        let call = model.as_ref().map_or_else(|| self.gate.request(), ModelCall::request);
        let call = match &self.classify {
            Some(classify) => classify(&request, call),
            None => Some(call),
        };
        if let Some(call) = call {
            return self.send(request, extensions, call, model).await;
        }
        *request.timeout_mut() = request.timeout().copied().or(self.timeout);
        self.client.execute_with_extensions(request, extensions).await
    }
}

impl fmt::Debug for GateMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("GateMiddleware").field("gate", &self.gate))
            .field("pauses", &self.pauses)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// The rejection behind an error of a gated client, if the call was refused and so never sent.
pub fn rejection(error: &Error) -> Option<&Rejected> {
    match error {
        Error::Middleware(error) => error.chain().find_map(|cause| {
            cause.downcast_ref().or_else(|| rejection(cause.downcast_ref::<Error>()?))
        }),
        Error::Reqwest(_) => None,
    }
}

/// Whether the client's own timeout closed the connection, or it was lost while the server worked.
fn may_run_on(error: &Error, permit: &Permit) -> bool {
    let was_lost = || error.is_request() && StillRunning::if_lost_after(permit.age()).is_some();
    !error.is_connect() && (error.is_timeout() || was_lost())
}

/// The request's extensions, on their way back to the middleware before this one.
#[derive(Clone)]
struct Returned(Extensions);

async fn execute(
    client: Arc<ClientWithMiddleware>,
    request: Request,
    mut extensions: Extensions,
) -> Result<http::Response<reqwest::Body>> {
    let response = client.execute_with_extensions(request, &mut extensions).await?;
    let url = url_extension(response.url().clone());
    let mut response = http::Response::from(response);
    response.extensions_mut().extend(url);
    if !extensions.is_empty() {
        response.extensions_mut().insert(Returned(extensions));
    }
    Ok(response)
}

/// reqwest keeps a response's URL through a conversion only in an extension of a private type.
fn url_extension(url: Url) -> Extensions {
    let mut builder = http::Response::builder().url(url);
    builder.extensions_mut().map(std::mem::take).unwrap_or_default()
}

/// An error for which `is_timeout` holds. reqwest makes its errors only from what fails inside it.
async fn timed_out() -> reqwest::Error {
    let mut body = reqwest::Body::wrap(Timed { body: None, timer: None });
    let frame = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await;
    frame.and_then(std::result::Result::err).expect("a body that has timed out fails")
}

/// A body that fails when the request's timeout passes.
struct Timed {
    /// `None` once it has.
    body: Option<GateBody<reqwest::Body>>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Body for Timed {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<std::result::Result<Frame<Bytes>, Self::Error>>> {
        if self.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready()) {
            self.body = None;
        }
        match &mut self.body {
            Some(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            None => Poll::Ready(Some(Err(io::Error::from(io::ErrorKind::TimedOut).into()))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
