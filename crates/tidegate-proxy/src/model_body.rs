//! Reading a model call's body before the call is routed and admitted.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, request::Parts};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body as _, Frame};
use tidegate_http::Deadline;
use tidegate_llm::{Endpoint, Prompt};

use crate::{Body, BoxError, path::Path, router::Router};

/// A request that may be a model call.
pub(crate) struct Unread {
    endpoint: Endpoint,
    most_bytes: u64,
}

impl Unread {
    /// `None` unless a route that might take this request would read its body, and has room to.
    #[inline]
    pub fn of(router: &Router, head: &Parts, body: &Body) -> Option<Self> {
        if head.method != http::Method::POST || body.is_end_stream() {
            return None;
        }
        let (recognition, most_bytes) = router.reads_models(head, &Path::new(head.uri.path())?)?;
        let endpoint = Endpoint::of(&head.method, head.uri.path(), &head.headers, recognition)?;
        (body.size_hint().lower() <= most_bytes).then_some(Self { endpoint, most_bytes })
    }

    /// Returns the request as it came, and what its body says if it is a model call's.
    ///
    /// What has been read counts against the proxy's bound on memory, and a slow caller is cut off.
    pub async fn read(
        self,
        mut request: Request<Body>,
    ) -> Result<(Request<Body>, Option<Prompt>), BoxError> {
        let deadline = Deadline::of(request.headers()).ok().flatten();
        let (body, mut length) = (request.body_mut(), 0);
        // Most bodies are one piece, which needs no copy.
        let (mut only, mut joined) = (Bytes::new(), Vec::new());
        let mut trailers = None;
        while !body.is_end_stream() && length <= self.most_bytes && trailers.is_none() {
            let Some(frame) = body.frame().await else { break };
            match frame?.into_data() {
                Ok(data) if length == 0 && body.is_end_stream() => only = data,
                Ok(data) => joined.extend_from_slice(&data),
                Err(frame) => trailers = Some(frame),
            }
            length = (only.len() + joined.len()) as u64;
        }
        let whole = if joined.is_empty() { only } else { joined.into_boxed_slice().into() };
        deadline.iter().for_each(|deadline| deadline.pass_on(request.headers_mut()));
        if length > self.most_bytes || trailers.is_some() {
            let start = stream::iter([Frame::data(whole)].into_iter().chain(trailers).map(Ok));
            let with_start = |mut rest: Body| {
                rest.stop_counting();
                Body::boxed(StreamBody::new(start.chain(BodyStream::new(rest))))
            };
            return Ok((request.map(with_start), None));
        }
        let prompt = self.endpoint.read(&whole);
        Ok((request.map(|_| whole.into()), prompt))
    }
}
