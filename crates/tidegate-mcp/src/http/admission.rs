//! A tool call's wait at its gate, and what its caller hears meanwhile.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::Poll,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, maybe_done},
    stream,
};
use http::{Response, StatusCode, header::CONTENT_LENGTH};
use http_body_util::BodyExt;
use tidegate::{Gate, Permit, Reason, Rejected, Turn};
use tidegate_http::{Deadline, Origin};
use tokio::{
    sync::mpsc,
    time::{sleep_until, timeout},
};

use super::{
    answers, body::Body, delivery::Delivery, options::CallOptions, replies::is_event_stream,
    sessions::WaitingCall,
};
use crate::{
    ledger::{IdSpace, RunningCall},
    message::{Id, Message},
    progress::WaitProgress,
    reply::{self, Fault},
    tools::Tools,
};

/// How long a notice of progress waits for the head of the server's response. A refusal such as a
/// 401 comes within this, and its status could not follow the notice.
const HEAD_WAIT: Duration = Duration::from_secs(1);

/// A layer's tools, or those of the layer that has taken its place.
pub(super) struct ToolsInForce {
    own: Tools,
    successor: OnceLock<Arc<Self>>,
}

impl ToolsInForce {
    pub fn new(own: Tools) -> Arc<Self> {
        Arc::new(Self { own, successor: OnceLock::new() })
    }

    pub fn now(&self) -> &Tools {
        let chain =
            std::iter::successors(Some(self), |tools| tools.successor.get().map(|it| &**it));
        &chain.last().unwrap_or(self).own
    }

    pub fn replace_with(&self, next: &Arc<Self>) {
        // Two chains that end alike would be joined into a ring.
        if !std::ptr::eq(self.now(), next.now()) {
            let _ = self.successor.set(next.clone());
        }
    }
}

/// The sending of a call that was admitted, or the gate's own answer to one that was not.
type Verdict = Result<BoxFuture<'static, Response<Body>>, Response<Body>>;

/// A call's wait.
pub(super) type Admission = BoxFuture<'static, Verdict>;

/// Takes the call's place in the queue when it is first polled.
pub(super) async fn admit(
    mut delivery: Delivery,
    tools: Arc<ToolsInForce>,
    call: Message,
    body: Bytes,
) -> Verdict {
    let (space, (id, tool)) = (delivery.space, call.call().expect("only a call has a gate"));
    let Some(mut waiting) = WaitingCall::begin(&delivery.sessions, space, id) else {
        let fault = Fault::invalid("an open call in this session has the same id");
        return Err(answers::error(StatusCode::OK, &fault, Some(id)));
    };
    let permits = tokio::select! {
        biased;
        () = waiting.cancelled() => return Err(cancelled(space, id)),
        permits = acquire(&tools, &delivery.options, delivery.deadline, tool, body.len()) => permits,
    };
    let (permit, edge) = permits.map_err(|rejected| {
        let response = answers::json(StatusCode::OK, reply::rejection(&call, &rejected));
        answers::made_for(Origin::Rejected(rejected.reason()), response)
    })?;
    permit.iter().for_each(|permit| delivery.note_member(permit));
    let running = permit.map(|permit| RunningCall::new(permit, &call, tools.now()));
    waiting.end(|ledger| ledger.sent(space, &call, running)).ok_or_else(|| cancelled(space, id))?;
    Ok(delivery.send(&[call], body, edge).boxed())
}

/// The permits of the tool's gate and of the edge cap. A gate that has been closed because another
/// took its place passes the call on to that one.
async fn acquire(
    tools: &ToolsInForce,
    options: &CallOptions,
    deadline: Option<Deadline>,
    tool: &str,
    bytes: usize,
) -> Result<(Option<Permit>, Option<Permit>), Rejected> {
    let CallOptions { key, priority, share, weight, edge, .. } = options;
    let is_replaced = |rejected: &Rejected, asked: &Tools| {
        rejected.reason() == Reason::Closed && !std::ptr::eq(asked, tools.now())
    };
    let edge = match edge.as_ref().map(Gate::try_acquire).transpose() {
        Err(rejected) if is_replaced(&rejected, &tools.own) => None,
        edge => edge?,
    };
    loop {
        let asked = tools.now();
        let Some(request) = asked.request(tool, bytes) else { return Ok((None, edge)) };
        let request = request.weight(*weight).priority(*priority).share(*share);
        let request = key.iter().fold(request, |it, key| it.key(*key));
        let permit = match deadline.iter().fold(request, |it, by| by.bound(it)).join() {
            Ok(Turn::Now(permit)) => Ok(permit),
            Ok(Turn::Later(waiter)) => waiter.await,
            Err(rejected) => Err(rejected),
        };
        if !permit.as_ref().is_err_and(|rejected| is_replaced(rejected, asked)) {
            return Ok((Some(permit?), edge));
        }
    }
}

/// The answer to the POST of a call that was cancelled while it waited. It holds no message, unless
/// the cancellation might have been another client's.
fn cancelled(space: IdSpace, id: &Id) -> Response<Body> {
    if !matches!(space, IdSpace::Sessionless { .. }) {
        return answers::event_stream(stream::empty());
    }
    let fault = Fault::internal("The call was cancelled while it waited, and did not run".into());
    answers::error(StatusCode::OK, &fault, Some(id))
}

/// Awaits the call's turn. Each notice of `progress` goes to `tell`.
pub(super) async fn wait(
    mut admission: Admission,
    progress: Option<WaitProgress>,
    tell: impl Fn(Vec<u8>),
) -> Verdict {
    let Some(mut progress) = progress else { return admission.await };
    loop {
        tokio::select! {
            biased;
            verdict = &mut admission => {
                progress.starting().filter(|_| verdict.is_ok()).map(tell);
                return verdict;
            }
            () = sleep_until(progress.due()) => tell(progress.still_waiting()),
        }
    }
}

/// The response to a call, with the notices of its wait as the first events.
pub(super) async fn run_with_progress_events(
    id: Id,
    admission: Admission,
    progress: WaitProgress,
) -> Response<Body> {
    // A caller that has several notices unread loses nothing by missing the next.
    let (sender, mut notices) = mpsc::channel(4);
    let tell = move |notice: Vec<u8>| drop(sender.try_send(answers::event(&notice)));
    let mut response = Box::pin(async move {
        match wait(admission, Some(progress), tell).await {
            Ok(sending) => sending.await,
            Err(answer) => answer,
        }
    });
    let first = tokio::select! {
        biased;
        response = &mut response => return response,
        Some(notice) = notices.recv() => stream::iter([Ok(notice)]),
    };
    match timeout(HEAD_WAIT, &mut response).await {
        Ok(mut response)
            if response.status().is_success() && is_event_stream(response.headers()) =>
        {
            response.headers_mut().remove(CONTENT_LENGTH);
            return response.map(|body| Body::from_stream(first.chain(body.into_data_stream())));
        }
        Ok(response) => return response,
        Err(_) => {}
    }

    // Only polling the future makes notices, so they need no waker of their own.
    let mut response = Some(maybe_done(response));
    let rest = stream::poll_fn(move |cx| {
        let Some(awaited) = &mut response else { return Poll::Ready(None) };
        let _ = awaited.poll_unpin(cx);
        if let Ok(notice) = notices.try_recv() {
            return Poll::Ready(Some(stream::iter([Ok(notice)]).boxed()));
        }
        let Some(done) = Pin::new(awaited).take_output() else { return Poll::Pending };
        response = None;
        Poll::Ready(Some(answers::as_events(done, Some(id.clone()))))
    });
    answers::event_stream(first.chain(rest.flatten()))
}
