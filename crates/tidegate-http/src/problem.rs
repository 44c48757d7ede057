//! RFC 9457 problem documents.

use std::{cell::RefCell, io::Write};

use http::StatusCode;
use serde::Serialize;
use tidegate::Rejected;

use crate::wire::{hint_ms, status};

/// The members that the RFC defines.
#[derive(Debug, Serialize)]
struct Summary {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
}

impl Summary {
    fn new(status: StatusCode, detail: &str) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { r#type: "about:blank", title, status: status.as_u16(), detail: detail.to_owned() }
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
        let text = rejected.to_string();
        let cut = rejected.retry_after().and_then(|_| text.rfind("; retry in "));
        Self {
            summary: Summary::new(status(rejected.reason()), &text[..cut.unwrap_or(text.len())]),
            gate: rejected.gate(),
            reason: rejected.reason().as_str(),
            limit: rejected.limit(),
            policy: rejected.policy().kind().as_str(),
            scope: rejected.scope().as_str(),
            retry_after_ms: hint_ms(rejected),
        }
    }
}

fn json(problem: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(problem).expect("strings and numbers serialise");
    json.push(b'\n');
    json
}

pub(crate) fn of_error(status: StatusCode, detail: &str) -> Vec<u8> {
    json(&Summary::new(status, detail))
}

/// Under overload one rejection follows another that differs only in its hint, and writing the
/// JSON afresh would be a third of the cost of each.
pub(crate) fn of_rejection(rejected: &Rejected) -> Vec<u8> {
    thread_local! {
        /// The last rejection with a hint, and its JSON up to the hint's digits.
        static LAST: RefCell<Option<(Rejected, Vec<u8>)>> = const { RefCell::new(None) };
    }
    let Some(hint) = hint_ms(rejected) else { return json(&Problem::from(rejected)) };
    LAST.with_borrow_mut(|last| {
        last.take_if(|(last, _)| !differ_only_in_hint(last, rejected));
        let (_, start) = last.get_or_insert_with(|| {
            let mut start = json(&Problem { retry_after_ms: Some(0), ..rejected.into() });
            start.truncate(start.len() - "0}\n".len());
            (rejected.clone(), start)
        });
        // Filled exactly, it becomes `Bytes` without another allocation.
        let mut json =
            Vec::with_capacity(start.len() + hint.max(1).ilog10() as usize + "0}\n".len());
        json.extend_from_slice(start);
        writeln!(json, "{hint}}}").expect("a vector takes every write");
        json
    })
}

fn differ_only_in_hint(a: &Rejected, b: &Rejected) -> bool {
    let facts = |of: &Rejected| (of.reason(), of.limit(), of.policy(), of.scope());
    a.gate() == b.gate() && facts(a) == facts(b)
}
