//! One attempt to send a call on one connection: what it needs, and how it can fail.

use http::Request;
use tokio::task::AbortHandle;

use crate::{Body, ForwardError};

/// What a call needs of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Needs {
    Nothing,
    /// gRPC's, so HTTP/2 where there is a choice.
    Trailers,
    /// An HTTP/1.1 connection to take over.
    Upgrade,
}

/// An attempt that got no answer.
pub(super) struct Unanswered {
    pub error: ForwardError,
    /// The whole request, if the upstream is known not to have started on it.
    pub unstarted: Option<Box<Request<Body>>>,
}

impl<E: Into<ForwardError>> From<E> for Box<Unanswered> {
    fn from(error: E) -> Self {
        Box::new(Unanswered { error: error.into(), unstarted: None })
    }
}

/// A request's method, target and headers, with no body.
pub(super) fn copy_head<B>(request: &Request<B>) -> Request<()> {
    let mut copy = Request::new(());
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}

/// The task that sends the rest of a request whose answer has begun. Dropping this stops it.
pub(super) struct UploadTask(Option<AbortHandle>);

impl UploadTask {
    pub fn spawn(upload: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(Some(tokio::spawn(upload).abort_handle()))
    }

    /// Lets the task run to its own end.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for UploadTask {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}
