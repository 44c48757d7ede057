//! The body of a rejection or of an error of our own: an RFC 9457 problem.

use std::{cell::RefCell, io::Write};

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
///
/// Under overload one rejection follows another that differs only in its hint, and writing the
/// JSON afresh would be 7% of what each costs the proxy.
pub(crate) fn of_rejection(rejected: &Rejected, as_text: bool) -> Vec<u8> {
    thread_local! {
        static LAST: RefCell<Option<Template>> = const { RefCell::new(None) };
    }
    let Some(hint) = hint_ms(rejected) else { return write_out(&rejected.into(), as_text) };
    LAST.with_borrow_mut(|last| {
        last.take_if(|last| !last.fits(rejected, as_text));
        last.get_or_insert_with(|| Template::new(rejected, as_text)).with_hint(hint)
    })
}

fn write_out(problem: &Problem<'_>, as_text: bool) -> Vec<u8> {
    let message = [problem.reason, ": ", &problem.summary.detail].concat();
    json(problem, &message, Some(problem.reason), as_text)
}

/// A rejection's body, with a gap for the digits of its hint.
struct Template {
    rejected: Rejected,
    as_text: bool,
    before: Vec<u8>,
    after: Vec<u8>,
}

impl Template {
    fn new(rejected: &Rejected, as_text: bool) -> Self {
        // No gate's name can look like this, as the quotes in a name are escaped.
        const MEMBER: &[u8] = br#","retry_after_ms":"#;
        let json = write_out(&Problem { retry_after_ms: Some(0), ..rejected.into() }, as_text);
        let member = json.windows(MEMBER.len()).position(|bytes| bytes == MEMBER);
        let zero = member.expect("it was given a hint") + MEMBER.len();
        let (before, after) = (json[..zero].into(), json[zero + 1..].into());
        Self { rejected: rejected.clone(), as_text, before, after }
    }

    fn fits(&self, rejected: &Rejected, as_text: bool) -> bool {
        let facts = |of: &Rejected| (of.reason(), of.limit(), of.policy(), of.scope());
        (self.as_text, self.rejected.gate(), facts(&self.rejected))
            == (as_text, rejected.gate(), facts(rejected))
    }

    fn with_hint(&self, hint: u64) -> Vec<u8> {
        // Filled exactly, it becomes `Bytes` without another allocation.
        let digits = hint.max(1).ilog10() as usize + 1;
        let mut json = Vec::with_capacity(self.before.len() + digits + self.after.len());
        json.extend_from_slice(&self.before);
        write!(json, "{hint}").expect("a vector takes every write");
        json.extend_from_slice(&self.after);
        json
    }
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

#[cfg(test)]
mod tests {
    use tidegate::Gate;

    use super::*;

    #[test]
    fn a_body_from_the_template_is_the_one_that_would_be_written_afresh() {
        for (name, limit) in [("a", 1), ("a", 2), (r#"b,"retry_after_ms":0"#, 2)] {
            let gate = Gate::builder(name).limit(limit).build().unwrap();
            let _full: Vec<_> = (0..limit).map(|_| gate.try_acquire().unwrap()).collect();
            for as_text in [false, false, true, false] {
                let rejected = gate.try_acquire().unwrap_err();
                assert!(rejected.retry_after().is_some());
                let afresh = write_out(&Problem::from(&rejected), as_text);
                assert_eq!(of_rejection(&rejected, as_text), afresh);
            }
        }
    }
}
