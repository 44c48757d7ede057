//! A call as its connection sees it: open from its head until its answer is dropped.

use std::{
    convert::Infallible,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request, Response, header::CONNECTION};
use hyper::body::{Incoming, SizeHint};
use tidegate::Permit;
use tidegate_http::GateBody;

use super::{Shared, activity::Activity, upload::Upload};
use crate::{
    Body, BoxError,
    body::Polled,
    handler::{self, Answer, Tunnel},
};

/// One caller's connection, as its calls share it.
pub(super) struct Peer {
    pub shared: Arc<Shared>,
    pub activity: Arc<Activity>,
    /// What the connection becomes once its 101 is written.
    pub tunnel: Mutex<Option<Box<Tunnel>>>,
    address: HeaderValue,
}

impl Peer {
    pub fn new(address: IpAddr, shared: Arc<Shared>) -> Arc<Self> {
        let address = HeaderValue::try_from(address.to_string()).expect("an address is ASCII");
        Arc::new(Self { shared, activity: Arc::default(), tunnel: Mutex::default(), address })
    }
}

/// Counts as one of its connection's calls until it is dropped.
pub(super) struct Call(Arc<Peer>);

impl Call {
    pub fn open(peer: &Arc<Peer>) -> Self {
        peer.activity.open_call();
        Self(peer.clone())
    }

    /// `stream` is the call's own activity, if it does not have the connection to itself.
    pub fn answer(
        self,
        request: Request<Incoming>,
        stream: Option<Arc<Activity>>,
    ) -> impl Future<Output = Result<Response<Reply>, Infallible>> {
        let Peer { shared, activity, address, .. } = &*self.0;
        let activity = stream.as_ref().unwrap_or(activity);
        let request = Upload::wrap(request, activity, shared.options.stall_timeout);
        let answer = handler::answer(&shared.router, request, address);
        answer.map(|answer| Ok(self.reply(answer, stream)))
    }

    fn reply(self, answer: Answer, stream: Option<Arc<Activity>>) -> Response<Reply> {
        let (Answer { mut response, edge, tunnel }, peer) = (answer, &self.0);
        let activity = stream.as_ref().unwrap_or(&peer.activity);
        activity.awaits_body.store(false, Relaxed);
        if tunnel.is_some() {
            *peer.tunnel.lock().expect("nothing panics under this lock") = tunnel;
        } else if stream.is_none() && activity.has_unread_body.load(Relaxed) {
            // hyper would close the connection too, but only after promising to keep it.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        // An answer to a body that had already failed is the proxy's own, or was sent regardless.
        let shares_uploads_fate = !activity.has_broken_body.load(Relaxed);
        response.map(|body| Reply { body, shares_uploads_fate, stream, _edge: edge, call: self })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.activity.close_call();
    }
}

/// An answer's body, with what lasts as long as it does.
pub(super) struct Reply {
    body: GateBody<Body>,
    stream: Option<Arc<Activity>>,
    shares_uploads_fate: bool,
    _edge: Option<Permit>,
    call: Call,
}

impl hyper::body::Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let peer = &self.call.0;
        // Left unread, the answer counts as abandoned. Its own error would pass for the work's end.
        if self.stream.as_ref().unwrap_or(&peer.activity).has_broken_body.load(Relaxed)
            && self.shares_uploads_fate
        {
            return Poll::Ready(Some(Err("the request's body failed".into())));
        }
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if let Poll::Ready(Some(Err(error))) = &polled {
            self.call.0.shared.counters.broke_off(error);
        }
        // hyper asks for the next frame once the caller's window has had room for this one.
        match (&self.stream, &polled) {
            (Some(stream), Poll::Ready(_)) => stream.reader.restart(),
            (Some(stream), Poll::Pending) => stream.reader.end(),
            (None, _) => {}
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
