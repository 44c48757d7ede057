//! The body of a rejection or of an error of our own: an RFC 9457 problem.

use http::StatusCode;
use serde::Serialize;
use tidegate::{Reason, Rejected};

/// The members that the RFC defines.
#[derive(Debug, Serialize)]
struct Summary {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
}

impl Summary {
    fn new(status: StatusCode, detail: String) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { r#type: "about:blank", title, status: status.as_u16(), detail }
    }
}

/// A rejection as an RFC 9457 problem, to be serialised.
///
/// Beside the standard members it has `gate`, `reason`, `limit`, `policy`, `scope` and, unless
/// coming back cannot help, `retry_after_ms`.
#[derive(Debug, Serialize)]
pub struct Problem<'a> {
    #[serde(flatten)]
    summary: Summary,
    gate: &'a str,
    reason: &'static str,
    limit: usize,
    policy: &'static str,
    scope: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_ms: Option<u64>,
}

impl<'a> From<&'a Rejected> for Problem<'a> {
    fn from(rejected: &'a Rejected) -> Self {
        // The hint has a member of its own.
        let mut detail = rejected.to_string();
        let hint_at = rejected.retry_after().and_then(|_| detail.rfind("; retry in "));
        detail.truncate(hint_at.unwrap_or(detail.len()));
        Self {
            summary: Summary::new(status(rejected.reason()), detail),
            gate: rejected.gate(),
            reason: rejected.reason().as_str(),
            limit: rejected.limit(),
            policy: rejected.policy().kind().as_str(),
            scope: rejected.scope().as_str(),
            retry_after_ms: hint_ms(rejected),
        }
    }
}

/// A problem with the member `error`, which is all that the model APIs' clients show of a body.
#[derive(Serialize)]
struct WithError<'a, P> {
    #[serde(flatten)]
    problem: &'a P,
    error: ErrorMember<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ErrorMember<'a> {
    Text(&'a str),
    Object { message: &'a str, r#type: &'static str, code: Option<&'static str> },
}

fn json(
    problem: &impl Serialize,
    message: &str,
    code: Option<&'static str>,
    as_text: bool,
) -> Vec<u8> {
    let error = match as_text {
        true => ErrorMember::Text(message),
        false => ErrorMember::Object { message, r#type: "tidegate", code },
    };
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, &WithError { problem, error }).expect("text and numbers");
    json.push(b'\n');
    json
}

/// The body for a failure that is not a rejection. `as_text` makes its `error` a string.
pub(crate) fn of_error(status: StatusCode, detail: &str, as_text: bool) -> Vec<u8> {
    json(&Summary::new(status, detail.into()), detail, None, as_text)
}

/// The body for a rejection. `as_text` makes its `error` a string.
pub(crate) fn of_rejection(rejected: &Rejected, as_text: bool) -> Vec<u8> {
    let problem = Problem::from(rejected);
    let message = [problem.reason, ": ", &problem.summary.detail].concat();
    json(&problem, &message, Some(problem.reason), as_text)
}

pub(crate) fn status(reason: Reason) -> StatusCode {
    match reason {
        Reason::RateLimited | Reason::KeyLimit => StatusCode::TOO_MANY_REQUESTS,
        Reason::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

pub(crate) fn hint_ms(rejected: &Rejected) -> Option<u64> {
    rejected.retry_after().map(|wait| wait.as_millis().try_into().unwrap_or(u64::MAX))
}
