//! Routes whose calls go to one of several upstreams.
//!
//! A call asks the route's [`tidegate::Pool`] through the ordinary layer, which says which member it
//! was given to. If that member provably does not run it, the answer comes back with the request
//! in it, and the call asks again in its old place. Nothing that may have run is sent twice.
//!
//! ```text
//! attempt     sends a call to one member, and judges the member by the answer
//! recording   keeps a body so that it can be sent again
//! health      asks the members that have a health path
//! sessions    keeps an MCP session on its member
//! ```

mod attempt;
pub(crate) mod health;
mod recording;
pub(crate) mod sessions;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use attempt::{Attempts, Outcome};
use bytes::Bytes;
use futures_util::{FutureExt, future::Either};
use http::{Request, Response};
use tidegate_http::{ChosenMember, Deadline, GateBody, GateLayer, InsteadOf, signal_of_head};
use tower::{Layer, Service, service_fn};

use crate::{
    Body,
    forward::Forward,
    membership::{Membership, PoolMember},
    router::Destination,
};

type Members = Membership<Destination>;
type Member = PoolMember<Destination>;

/// A response extension: the request that a member did not run, and the attempts that it has left.
#[derive(Clone)]
struct Unserved(Arc<Mutex<Option<Request<Body>>>>, Attempts);

/// Answers a call through `layer`, which is `None` on an exempt route. The call has joined the queue
/// by the time that this returns.
pub(crate) fn answer(
    members: Arc<Members>,
    layer: Option<GateLayer>,
    forward: Forward,
    request: Request<Body>,
) -> impl Future<Output = Result<Response<GateBody<Body>>, Infallible>> + Send + use<> {
    let Some(layer) = layer else {
        let sent = send_unqueued(members, forward, request, Forward::send);
        return Either::Left(sent.map(|(_, response)| Ok(response.map(GateBody::ungated))));
    };
    let (deadline, attempts) = (Deadline::of(request.headers()), Attempts::at(&members));
    let ask = move |request, attempts| {
        let (members, forward) = (members.clone(), forward.clone());
        let admitted =
            move |request| send_admitted(members.clone(), forward.clone(), request, attempts);
        layer.layer(service_fn(admitted)).call(request)
    };
    let mut answering = ask(request, attempts);
    Either::Right(async move {
        loop {
            let Ok(mut response) = answering.await;
            let Some(Unserved(request, attempts)) = response.extensions_mut().remove() else {
                return Ok(response);
            };
            let request = request.lock().ok().and_then(|mut request| request.take());
            let mut request = request.expect("an answer's request is taken once");
            if let Some(permit) = response.body_mut().take_permit() {
                request.extensions_mut().insert(InsteadOf::new(permit, signal_of_head(&response)));
            }
            if let Ok(Some(deadline)) = &deadline {
                deadline.pass_on(request.headers_mut());
            }
            answering = ask(request, attempts);
        }
    })
}

async fn send_admitted(
    members: Arc<Members>,
    forward: Forward,
    mut request: Request<Body>,
    attempts: Attempts,
) -> Result<Response<Body>, Infallible> {
    // A browser's preflight has passed a gate of its own, which names no member.
    let Some(member) = chosen(&members, &mut request) else {
        return Ok(Box::pin(send_unqueued(members, forward, request, Forward::send)).await.1);
    };
    let Outcome { mut response, again } =
        attempt::send(member, forward, request, attempts, Forward::send).await;
    if let Some((request, attempts)) = again {
        response.extensions_mut().insert(Unserved(Arc::new(Mutex::new(Some(*request))), attempts));
        // The layer would return the permit of an answer that has no body.
        *response.body_mut() = Bytes::from_static(b" ").into();
    }
    Ok(response)
}

/// The member that the pool has given this call to, if it has asked the pool.
fn chosen<'a>(members: &'a Members, request: &mut Request<Body>) -> Option<&'a Arc<Member>> {
    members.named(&request.extensions_mut().remove::<ChosenMember>()?.0)
}

/// Sends a call that has no permit of the pool's to the next member that will run it, and says
/// which that was.
async fn send_unqueued<F: Future<Output = Result<Response<Body>, Infallible>>>(
    members: Arc<Members>,
    forward: Forward,
    mut request: Request<Body>,
    send: fn(Forward, Request<Body>) -> F,
) -> (Arc<Member>, Response<Body>) {
    let (mut member, mut attempts) = (members.next(None), Attempts::at(&members));
    loop {
        let outcome = attempt::send(member, forward.clone(), request, attempts, send).await;
        let Some(again) = outcome.again else { return (member.clone(), outcome.response) };
        (request, attempts) = (*again.0, again.1);
        member = members.next(Some(member.settings.gate.name()));
    }
}
