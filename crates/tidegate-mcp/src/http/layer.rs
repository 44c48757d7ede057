//! The gate as a tower layer.

use std::{
    convert::Infallible,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use tower::{Layer, Service, ServiceExt, util::BoxCloneService};

use super::{
    admission::ToolsInForce,
    body::{Body, BoxError},
    dispatch,
    options::CallOptions,
    sessions::Sessions,
};
use crate::tools::Tools;

/// Gates the tool calls of a service that speaks MCP over HTTP. A rejection is a tool result.
///
/// An answer that the gate makes itself, for a rejection or a deadline, has its
/// [`Origin`](tidegate_http::Origin) among its extensions.
#[derive(Clone)]
pub struct McpLayer {
    tools: Arc<ToolsInForce>,
    /// The layers of one server have the same cell, so that a hand-over to one fills it for all.
    sessions: Arc<Mutex<Arc<Sessions>>>,
}

impl McpLayer {
    /// A layer through the gates of `tools`.
    pub fn new(tools: Tools) -> Self {
        Self { tools: ToolsInForce::new(tools), sessions: Arc::default() }
    }

    /// Says that `other` leads to the same server. A call that passes one of the two may then be
    /// cancelled or answered through the other.
    #[must_use]
    pub fn sharing_sessions_with(self, other: &Self) -> Self {
        Self { sessions: other.sessions.clone(), ..self }
    }

    /// A layer with this one's sessions, whose calls ask the gate that `within` makes of each of this
    /// one's, such as a [`Pool`](tidegate::Pool). The service is then told the
    /// [`ChosenMember`](tidegate_http::ChosenMember) of each tool call.
    #[must_use]
    pub fn through(&self, within: impl FnMut(&tidegate::Gate) -> tidegate::Gate) -> Self {
        Self::new(self.tools.now().map_gates(within)).sharing_sessions_with(self)
    }

    /// Puts `next` in this layer's place. Call it before `next` serves a request, and before this
    /// layer's gates are closed.
    ///
    /// Calls that this layer has taken and that no gate has admitted, such as one whose body is
    /// still arriving, go to the gates of `next`. And `next` knows the calls that are open, so that
    /// it sees them cancelled or ended.
    pub fn hand_over_to(&self, next: &Self) {
        self.tools.replace_with(&next.tools);
        let known = self.sessions().clone();
        let mut inherited = next.sessions();
        if inherited.is_unused() {
            *inherited = known;
        }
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
        let (tools, sessions) = (self.tools.clone(), self.sessions().clone());
        let request = request.map(Body::boxed);
        dispatch::request(request, options, tools, sessions, BoxCloneService::new(inner)).boxed()
    }

    fn sessions(&self) -> MutexGuard<'_, Arc<Sessions>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for McpLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tools.now().fmt(f)
    }
}

/// A service whose tool calls pass a gate. Made by [`McpLayer`].
///
/// A request that has [`CallOptions`] among its extensions is admitted with those.
#[derive(Clone, Debug)]
pub struct McpService<S> {
    layer: McpLayer,
    inner: S,
}

impl<S> Layer<S> for McpLayer {
    type Service = McpService<S>;

    fn layer(&self, inner: S) -> McpService<S> {
        McpService { layer: self.clone(), inner }
    }
}

impl<S, R, B> Service<Request<R>> for McpService<S>
where
    S: Service<Request<Body>, Response = Response<B>> + Clone + Send + 'static,
    S: Service<Request<Body>, Future: Send, Error: Into<BoxError>>,
    R: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    /// Always ready. The inner service is asked only when there is a message to give it.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<R>) -> Self::Future {
        let options = request.extensions_mut().remove::<CallOptions>().unwrap_or_default();
        self.layer.serve(request, options, self.inner.clone()).map(Ok).boxed()
    }
}
