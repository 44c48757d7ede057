//! A rejection, or another error, as an HTTP response whose body is an RFC 9457 problem.
//!
//! `tidegate-http` chooses between this and gRPC's form. It is here because only this crate can
//! implement axum's `IntoResponse` for [`Rejected`].

use std::cell::RefCell;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde::Serialize;

use crate::rejected::{Reason, Rejected};

/// The header that names a rejection's reason, and tells it from a service's own errors.
pub const REASON: HeaderName = HeaderName::from_static("tidegate-reason");
/// `Retry-After` in milliseconds, which the model APIs' clients prefer.
pub const RETRY_AFTER_MS: HeaderName = HeaderName::from_static("retry-after-ms");

/// The form of a problem's member `error`, which is all that the model APIs' clients show of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorForm {
    /// An object with a `message` and the reason as its `code`, as OpenAI has it.
    Object,
    /// The same with one of Anthropic's names for its `type`.
    Anthropic,
    /// Google's object, whose `code` is the status and whose `status` is gRPC's name for it.
    Google,
    /// A string, as Ollama has it.
    Text,
}

/// The members that the RFC defines.
#[derive(Debug, Serialize)]
struct Summary {
    r#type: &'static str,
    title: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    detail: String,
}

impl Summary {
    fn new(status: StatusCode, detail: String) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { r#type: "about:blank", title, status: Some(status.as_u16()), detail }
    }

    /// Where a vendor's errors have a member of the same name, its clients must find theirs.
    fn in_form(self, form: ErrorForm) -> Self {
        match form {
            ErrorForm::Anthropic => Self { r#type: "error", ..self },
            ErrorForm::Google => Self { status: None, ..self },
            ErrorForm::Object | ErrorForm::Text => self,
        }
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
        let detail = Rejected { retry_after_ms: None, ..rejected.clone() }.to_string();
        Self {
            summary: Summary::new(status(rejected.reason()), detail),
            gate: rejected.gate(),
            reason: rejected.reason().as_str(),
            limit: rejected.limit(),
            policy: rejected.policy().kind().as_str(),
            scope: rejected.scope().as_str(),
            retry_after_ms: rejected.retry_after_ms.map(u64::from),
        }
    }
}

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
    Google { code: u16, message: &'a str, status: &'static str },
}

/// The problem's JSON without its closing brace, so that a member can be added.
fn open_json(
    problem: &impl Serialize,
    status: StatusCode,
    message: &str,
    code: Option<&'static str>,
    form: ErrorForm,
) -> Vec<u8> {
    let (at_anthropic, at_google) = match status.as_u16() {
        400 => ("invalid_request_error", "INVALID_ARGUMENT"),
        401 => ("authentication_error", "UNAUTHENTICATED"),
        403 => ("permission_error", "PERMISSION_DENIED"),
        404 => ("not_found_error", "NOT_FOUND"),
        413 => ("request_too_large", "INVALID_ARGUMENT"),
        429 => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
        503 => ("overloaded_error", "UNAVAILABLE"),
        504 => ("timeout_error", "DEADLINE_EXCEEDED"),
        _ => ("api_error", "UNKNOWN"),
    };
    let error = match form {
        ErrorForm::Anthropic => ErrorMember::Object { message, r#type: at_anthropic, code },
        ErrorForm::Google => {
            ErrorMember::Google { code: status.as_u16(), message, status: at_google }
        }
        ErrorForm::Text => ErrorMember::Text(message),
        ErrorForm::Object => ErrorMember::Object { message, r#type: "tidegate", code },
    };
    let mut json = serde_json::to_vec(&WithError { problem, error }).expect("text and numbers");
    json.pop();
    json
}

/// The response for a failure that is not a rejection, such as a 502.
pub fn error(status: StatusCode, detail: &str, form: ErrorForm) -> Response<Bytes> {
    let json =
        open_json(&Summary::new(status, detail.into()).in_form(form), status, detail, None, form);
    response(status, [&json[..], b"}\n"].concat())
}

/// The response to a refused call: 503, or 429 for a rate or a key's own limit, or 413 for what can
/// never fit. It has [`REASON`] and, if coming back can help, `Retry-After` and [`RETRY_AFTER_MS`].
pub fn rejection(rejected: &Rejected, form: ErrorForm) -> Response<Bytes> {
    let mut response = response(status(rejected.reason), rejection_json(rejected, form));
    let headers = response.headers_mut();
    if let Some(ms) = rejected.retry_after_ms.map(u64::from) {
        headers.insert(RETRY_AFTER, ms.div_ceil(1000).into());
        headers.insert(RETRY_AFTER_MS, ms.into());
    }
    headers.insert(REASON, HeaderValue::from_static(rejected.reason.as_str()));
    response
}

/// Under overload one rejection follows another that differs only in its hint, and writing the JSON
/// afresh would make each response three times as dear.
fn rejection_json(rejected: &Rejected, form: ErrorForm) -> Vec<u8> {
    /// All that decides the JSON, but for the hint.
    type Facts = (Rejected, ErrorForm);
    thread_local! {
        static LAST: RefCell<Option<(Facts, Vec<u8>)>> = const { RefCell::new(None) };
    }
    let facts = (Rejected { retry_after_ms: None, ..rejected.clone() }, form);
    LAST.with_borrow_mut(|last| {
        last.take_if(|(known, _)| *known != facts);
        let (_, json) = last.get_or_insert_with(|| {
            let problem = Problem::from(&facts.0);
            let problem = Problem { summary: problem.summary.in_form(form), ..problem };
            let message = [problem.reason, ": ", &problem.summary.detail].concat();
            let json =
                open_json(&problem, status(rejected.reason), &message, Some(problem.reason), form);
            (facts, json)
        });
        let mut digits = itoa::Buffer::new();
        let [member, hint] = match rejected.retry_after_ms {
            Some(ms) => [",\"retry_after_ms\":", digits.format(ms.get())],
            None => ["", ""],
        };
        [json, member.as_bytes(), hint.as_bytes(), b"}\n"].concat()
    })
}

fn status(reason: Reason) -> StatusCode {
    match reason {
        Reason::RateLimited | Reason::KeyLimit => StatusCode::TOO_MANY_REQUESTS,
        Reason::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn response(status: StatusCode, json: Vec<u8>) -> Response<Bytes> {
    let mut response = Response::new(json.into());
    *response.status_mut() = status;
    // A rejection's four headers, and the few that a server or proxy adds.
    *response.headers_mut() = HeaderMap::with_capacity(6);
    let content_type = HeaderValue::from_static("application/problem+json");
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

/// A handler can return a rejection with `?`, and its caller is told what a gated server would say.
#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Rejected {
    fn into_response(self) -> axum_core::response::Response {
        rejection(&self, ErrorForm::Object).map(Into::into)
    }
}
