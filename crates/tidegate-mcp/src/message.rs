//! What the gate needs to know about a JSON-RPC message.

use std::ops::Range;

use serde_json::value::RawValue;
use tidegate::Key;

/// Several times what the official SDKs accept.
pub(crate) const LARGEST_MESSAGE: usize = 64 << 20;

/// The few members of a message that decide what happens to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// Where it lies in the text that was scanned.
    pub span: Range<usize>,
    /// Whether it says `"jsonrpc": "2.0"`.
    pub versioned: bool,
    /// Its `id`, if that is a string or a number.
    pub id: Option<Id>,
    /// `None` in a response.
    pub method: Option<Method>,
    /// Why two parsers might read it differently, if they might.
    pub ambiguity: Option<&'static str>,
    /// `params.name`.
    pub tool: Option<String>,
    /// Whether `params.name` is there twice, or in another case.
    pub tool_is_ambiguous: bool,
    /// `params.requestId`, which names the request that a cancellation is for.
    pub target: Option<Id>,
    /// `params._meta.progressToken`, by which a request asks for progress.
    pub progress_token: Option<Id>,
    /// `params.progressToken`, which names the request whose progress a notification reports.
    pub progress_of: Option<Id>,
    /// Whether it states its own revision, as requests do from 2026-07-28 on.
    pub modern: bool,
    /// Whether it has `params.task`, and so takes no tool result for an answer.
    pub wants_task: bool,
    /// Whether it has a `result`.
    pub has_result: bool,
    /// Whether it has an `error`.
    pub error: bool,
    /// `result.isError`.
    pub tool_error: bool,
    /// Whether its result asks for input, so that the tool has not done its work.
    pub needs_input: bool,
    /// Whether its result is a new task, in the form of either era.
    pub starts_task: bool,
    /// The task that it is about.
    pub task: Option<Key>,
    /// The tasks that it gives a final status, each with whether that is `completed`.
    pub ended_tasks: Vec<(Key, bool)>,
}

/// The methods that the gate tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// `tools/call`.
    Call,
    /// `tools/list`.
    ListTools,
    /// `notifications/cancelled`.
    Cancelled,
    /// `tasks/get`.
    GetTask,
    /// `tasks/result`.
    AwaitTask,
    /// `tasks/cancel`.
    CancelTask,
    /// Any other.
    Other,
}

impl Method {
    pub(super) fn of(name: &str) -> Self {
        match name {
            "tools/list" => Self::ListTools,
            "notifications/cancelled" => Self::Cancelled,
            "tasks/get" => Self::GetTask,
            "tasks/result" => Self::AwaitTask,
            "tasks/cancel" => Self::CancelTask,
            // A lax server would run it, and a strict one's error frees the permit.
            _ if name.trim().eq_ignore_ascii_case("tools/call") => Self::Call,
            _ => Self::Other,
        }
    }
}

/// A request's id. Two are equal if they are the same JSON value, however each is spelt: a server
/// may answer `1.0` with `1`, and `"\u0061"` with `"a"`.
#[derive(Clone, Debug)]
pub struct Id {
    spelling: Box<RawValue>,
    value: IdValue,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum IdValue {
    Integer(i128),
    Fraction(u64),
    Text(Box<str>),
}

impl Id {
    pub(super) fn parse(json: &[u8]) -> Option<Self> {
        let spelling: Box<RawValue> = serde_json::from_slice(json).ok()?;
        let text = spelling.get();
        let value = if text.starts_with('"') {
            IdValue::Text(serde_json::from_str(text).ok()?)
        } else if let Ok(integer) = text.parse() {
            IdValue::Integer(integer)
        } else {
            match text.parse::<f64>().ok()? {
                whole if whole.fract() == 0.0 => IdValue::Integer(whole as i128),
                other => IdValue::Fraction(other.to_bits()),
            }
        };
        Some(Self { spelling, value })
    }

    /// The length of its JSON.
    pub(super) fn size(&self) -> usize {
        self.spelling.get().len()
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Eq for Id {}

impl std::hash::Hash for Id {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

impl serde::Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.spelling.serialize(serializer)
    }
}

impl Message {
    /// Its id, if it is a request.
    pub fn request_id(&self) -> Option<&Id> {
        self.method.and(self.id.as_ref())
    }

    /// Its id, if it is a response.
    pub fn response_id(&self) -> Option<&Id> {
        self.id.as_ref().filter(|_| self.method.is_none())
    }

    /// The request that it cancels, if it is a cancellation.
    pub fn cancels(&self) -> Option<&Id> {
        self.target.as_ref().filter(|_| self.method == Some(Method::Cancelled))
    }

    /// Its id and tool, if it is a tool call.
    pub fn call(&self) -> Option<(&Id, &str)> {
        self.id.as_ref().zip(self.tool.as_deref()).filter(|_| self.method == Some(Method::Call))
    }

    /// Why a client's message must not reach the server: it might run there as a call that the gate
    /// did not see, or be dropped without the answer that frees its permit.
    pub fn flaw(&self) -> Option<&'static str> {
        if self.ambiguity.is_some() || self.method != Some(Method::Call) {
            self.ambiguity
        } else if self.id.as_ref().is_none_or(|id| matches!(id.value, IdValue::Fraction(_))) {
            Some("a tools/call needs an id that is a string or an integer")
        } else if !self.versioned {
            Some(r#"a tools/call needs "jsonrpc": "2.0""#)
        } else if self.tool.is_none() || self.tool_is_ambiguous {
            Some("a tools/call needs exactly one params.name, which is a string")
        } else {
            None
        }
    }
}
