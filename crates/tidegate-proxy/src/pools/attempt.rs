//! Sending a call to one member of a pool, and what its answer says of that member.

use std::{convert::Infallible, time::Duration};

use http::{Request, Response, StatusCode};
use tidegate::{Key, Signal};
use tidegate_http::{Pause, Unseen, Wire, signal_of_head};
use tidegate_llm::ModelCall;
use tokio::time::Instant;

use super::{Member, Members, recording::Recording};
use crate::{Body, KeySource, caller::Caller, credential, failure::NeverSent, forward::Forward};

/// A call that this many members have refused is likely to be refused by all.
const MOST_REFUSALS: usize = 3;
/// How long a member is left alone after a refusal that calls for no pause of its own. As it has no
/// load, it would otherwise be tried first by every call.
const REST_AFTER_REFUSAL: Duration = Duration::from_millis(250);
/// A member that has answered nothing for this long has stopped answering. It is the least time
/// after which a single call counts as hung.
const HUNG_AFTER: Duration = Duration::from_secs(60);

/// How many more members a call may go to after the next one.
#[derive(Clone, Copy, Default)]
pub(super) struct Attempts {
    left: usize,
    refusals: usize,
    counts_503: bool,
}

impl Attempts {
    pub fn at(members: &Members) -> Self {
        Self { left: members.members().len() - 1, refusals: 0, counts_503: members.resends_on_503 }
    }

    /// Whether the member says that it did not run the call. A gateway can send 503 after it ran.
    fn is_refusal(self, response: &Response<Body>) -> bool {
        matches!(response.status().as_u16(), 429 | 529)
            || response.headers().contains_key("tidegate-reason")
            || (self.counts_503 && response.status() == StatusCode::SERVICE_UNAVAILABLE)
    }

    /// What is left after this answer, if the call may go to another member.
    fn after(self, response: &Response<Body>) -> Option<Self> {
        let (left, is_refusal) = (self.left.checked_sub(1)?, self.is_refusal(response));
        let refusals = self.refusals + usize::from(is_refusal);
        let never_ran = is_refusal || response.extensions().get::<NeverSent>().is_some();
        (never_ran && refusals < MOST_REFUSALS).then_some(Self { left, refusals, ..self })
    }
}

pub(super) struct Outcome {
    pub response: Response<Body>,
    /// The request as it came, if it is to go to another member.
    pub again: Option<(Box<Request<Body>>, Attempts)>,
}

/// Sends `request` to `member` by means of `send`.
pub(super) async fn send<F: Future<Output = Result<Response<Body>, Infallible>>>(
    member: &Member,
    forward: Forward,
    mut request: Request<Body>,
    attempts: Attempts,
    send: fn(Forward, Request<Body>) -> F,
) -> Outcome {
    let route = &member.to.route;
    let recording = (attempts.left > 0).then(|| Box::new(Recording::of(&mut request)));
    // A refusal is about the credential that the member saw.
    let is_callers_own = !route.adds_credential && !member.is_foreign;
    let key = is_callers_own.then(|| Caller::of(route, request.uri(), request.headers()).key);
    let quota =
        QuotaOwner { key: key.flatten(), model: request.extensions().get().map(ModelCall::kind) };
    if member.is_foreign {
        credential::remove_all(&mut request);
        if let KeySource::Header(name) = &route.key {
            request.headers_mut().remove(name);
        }
    }
    if route.upstream.url().rebase(request.uri_mut(), 0).is_err() {
        let wire = Wire::for_request(request.uri(), request.headers());
        let response =
            wire.error(StatusCode::URI_TOO_LONG, "the path is too long for the upstream");
        return Outcome { response: response.map(Body::from), again: None };
    }

    let unanswered = Unanswered::begin(member);
    let Ok(mut response) = send(Forward { to: member.to.clone(), ..forward }, request).await;
    unanswered.end(&response);
    let mut again = None;
    if signal_of_head(&response) != Signal::Success {
        judge(member, &mut response, quota, attempts);
        again = attempts.after(&response).and_then(|left| Some((recording?.rewind()?, left)));
    }
    Outcome { response, again }
}

/// Whose quota at a member a call draws on.
#[derive(Clone, Copy)]
struct QuotaOwner {
    /// The caller's, if the member saw the caller's own credential.
    key: Option<Key>,
    model: Option<Key>,
}

/// Pauses the member in place of the whole pool, and leaves the signal that its breaker is to get.
#[cold]
fn judge(member: &Member, response: &mut Response<Body>, quota: QuotaOwner, attempts: Attempts) {
    let (gate, is_refusal) = (&member.settings.gate, attempts.is_refusal(response));
    let status = response.status();
    match (response.extensions_mut().remove::<Pause>(), quota) {
        (Some(pause), _) if pause.is_for_gate() => gate.pause_for(pause.length()),
        (Some(pause), QuotaOwner { key, model: Some(model) }) => {
            gate.pause_kind_for(model, key, pause.length())
        }
        (Some(pause), QuotaOwner { key: Some(key), .. }) => gate.pause_key_for(key, pause.length()),
        (Some(pause), _) => gate.pause_for(pause.length()),
        (None, _) if is_refusal && status.is_server_error() && attempts.left > 0 => {
            gate.pause_for(REST_AFTER_REFUSAL);
        }
        (None, _) => {}
    }
    let has_own_credential = member.settings.set_headers.keys().any(credential::is_credential);
    let signal = match (status.as_u16(), signal_of_head(response)) {
        (_, Signal::Unreachable) => {
            // A call that has no permit has no other way to tell the breaker.
            if member.to.route.gate.is_none() {
                gate.note_health(false);
            }
            return;
        }
        // Its key has been revoked, or has no credit left.
        (401 | 402, _) | (429, Signal::Failed) if has_own_credential => Signal::Failed,
        // The same for the caller's own key.
        (400..500, Signal::Failed) => Signal::Invalid,
        // A gateway before a dead server says these, and a breaker passes over overload.
        (503 | 504, _) if !is_refusal => Signal::Failed,
        _ => return,
    };
    response.extensions_mut().insert(signal);
}

/// A call that a member has yet to answer. One that is given up says nothing to the breaker through
/// its permit, so this takes the member out if it has answered no other call either.
struct Unanswered<'a>(Option<&'a Member>);

impl<'a> Unanswered<'a> {
    fn begin(member: &'a Member) -> Self {
        if let Ok(mut since) = member.silent_since.lock() {
            since.get_or_insert_with(Instant::now);
        }
        Self(Some(member))
    }

    fn end(mut self, response: &Response<Body>) {
        if response.extensions().get::<Unseen>().is_none()
            && let Some(Ok(mut since)) = self.0.take().map(|member| member.silent_since.lock())
        {
            *since = None;
        }
    }
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Some(member) = self.0 else { return };
        let since = member.silent_since.lock().ok().and_then(|since| *since);
        if since.is_some_and(|since| since.elapsed() >= HUNG_AFTER.min(member.to.call_timeout)) {
            member.settings.gate.note_health(false);
        }
    }
}
