//! The gate as a tower service.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use tower::{Layer, Service};

use super::{Body, BoxError, CallOptions, McpLayer};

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
        let options = request.extensions_mut().remove().unwrap_or_else(CallOptions::default);
        self.layer.serve(request, options, self.inner.clone()).map(Ok).boxed()
    }
}
