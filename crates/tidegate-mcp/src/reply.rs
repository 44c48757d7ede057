//! The messages that the gate writes itself. Each is one line of JSON, without its newline.

use serde::Serialize;
use serde_json::{Value, json};
use tidegate::Rejected;
use tidegate_http::Problem;

use crate::message::{Id, LARGEST_MESSAGE, Message};

/// Where a rejection's facts are, in a result's `_meta` or an error's `data`.
const FACTS: &str = "tidegate/rejection";
/// The members of a problem that describe an HTTP response, and not the rejection.
const HTTP_ONLY: [&str; 4] = ["type", "title", "status", "detail"];
/// MCP has no code for overload, and asks that new ones lie outside JSON-RPC's reserved range.
const REJECTED: i32 = 429;

/// Why a message was not delivered or will get no answer: a JSON-RPC error.
#[derive(Debug, Serialize)]
pub struct Fault {
    code: i32,
    message: String,
}

impl Fault {
    pub(super) fn not_json(error: &serde_json::Error) -> Self {
        Self::undelivered(-32700, format_args!("it is not JSON: {error}"))
    }

    pub(super) fn invalid(why: &str) -> Self {
        Self::undelivered(-32600, why)
    }

    pub(super) fn too_large() -> Self {
        Self::invalid(&format!("it is larger than {} MiB", LARGEST_MESSAGE >> 20))
    }

    fn undelivered(code: i32, why: impl std::fmt::Display) -> Self {
        Self { code, message: format!("Tidegate did not deliver the message: {why}") }
    }

    pub(super) fn internal(message: String) -> Self {
        Self { code: -32603, message }
    }

    /// The same fault, as told to the sender of a request whose response had it.
    pub(super) fn of_response(&self) -> Self {
        Self::internal(format!(
            "The request was answered, but the answer is lost. {}",
            self.message
        ))
    }

    /// The response that carries it.
    pub(super) fn to(&self, id: Option<&Id>) -> Vec<u8> {
        response(id, Outcome::Error(json!(self)))
    }
}

/// The answer to a `call` that the gate refused: a tool result, so that the model reads it.
pub(super) fn rejection(call: &Message, rejected: &Rejected) -> Vec<u8> {
    let advice = match rejected.retry_after() {
        Some(_) => "It is safe to send the same call again after that wait.",
        None => "Sending the same call again will not help.",
    };
    let text = format!("The tool did not run: {rejected}. {advice}");
    let mut problem = json!(Problem::from(rejected));
    if let Some(members) = problem.as_object_mut() {
        members.retain(|name, _| !HTTP_ONLY.contains(&name.as_str()));
    }
    let facts = json!({ FACTS: problem });
    // Before 2026-07-28, the only result that such a request may get is a task.
    if call.wants_task && !call.modern {
        let error = json!({ "code": REJECTED, "message": text, "data": facts });
        return response(call.id.as_ref(), Outcome::Error(error));
    }
    let content = [json!({ "type": "text", "text": text })];
    let mut result = json!({ "content": content, "isError": true, "_meta": facts });
    if call.modern {
        result["resultType"] = "complete".into();
    }
    response(call.id.as_ref(), Outcome::Result(result))
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Result(Value),
    Error(Value),
}

fn response(id: Option<&Id>, outcome: Outcome) -> Vec<u8> {
    #[derive(Serialize)]
    struct Response<'a> {
        jsonrpc: &'static str,
        // The TypeScript SDK refuses `"id": null`, and revision 2026-07-28 omits the member.
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a Id>,
        #[serde(flatten)]
        outcome: Outcome,
    }
    serde_json::to_vec(&Response { jsonrpc: "2.0", id, outcome }).expect("all keys are strings")
}
