//! The members of a message that the gate reads, and what it takes from each.

use std::borrow::Cow;

use tidegate::Key;

use crate::message::{Id, Message, Method};

/// Where a value lies in a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JsonPath {
    Root,
    Batch,
    Message,
    Version,
    Id,
    Method,
    Params,
    Result,
    Error,
    Tool,
    Target,
    TaskRequest,
    Meta,
    Revision,
    ProgressToken,
    ProgressOf,
    ToolError,
    ResultType,
    NewTask,
    Tasks,
    ListedTask,
    TaskId,
    Status,
    Elsewhere,
}

impl JsonPath {
    /// The path that a container opened here has, if its contents matter.
    pub fn enter(self, is_array: bool) -> Option<Self> {
        match (self, is_array) {
            (Self::Root, true) => Some(Self::Batch),
            (Self::Root, false) => Some(Self::Message),
            (Self::Tasks, true) => Some(self),
            (_, true) => None,
            (_, false) => (!self.members().is_empty()).then_some(self),
        }
    }

    /// The path of an array's elements.
    pub fn element(self) -> Option<Self> {
        match self {
            Self::Batch => Some(Self::Message),
            Self::Tasks => Some(Self::ListedTask),
            _ => None,
        }
    }

    fn members(self) -> &'static [(&'static str, Self)] {
        const ID: (&str, JsonPath) = ("taskId", JsonPath::TaskId);
        const STATUS: (&str, JsonPath) = ("status", JsonPath::Status);
        match self {
            Self::Message => &[
                ("jsonrpc", Self::Version),
                ("id", Self::Id),
                ("method", Self::Method),
                ("params", Self::Params),
                ("result", Self::Result),
                ("error", Self::Error),
            ],
            Self::Params => &[
                ("name", Self::Tool),
                ("requestId", Self::Target),
                ("task", Self::TaskRequest),
                ("_meta", Self::Meta),
                ("progressToken", Self::ProgressOf),
                ID,
                STATUS,
            ],
            Self::Meta => &[
                ("io.modelcontextprotocol/protocolVersion", Self::Revision),
                ("progressToken", Self::ProgressToken),
            ],
            Self::Result => &[
                ("isError", Self::ToolError),
                ("resultType", Self::ResultType),
                ("task", Self::NewTask),
                ("tasks", Self::Tasks),
                ID,
                STATUS,
            ],
            Self::NewTask | Self::ListedTask => &[ID, STATUS],
            _ => &[],
        }
    }
}

/// An array or object whose contents matter, while it is read.
#[derive(Debug)]
pub(super) struct Container {
    pub path: JsonPath,
    /// A bit for each path that has been seen in it.
    seen: u32,
    task: Option<Key>,
    /// Set by a final status: whether that is `completed`.
    completed: Option<bool>,
}

impl Container {
    pub fn new(path: JsonPath) -> Self {
        Self { path, seen: 0, task: None, completed: None }
    }

    /// The path of the member with this key, which is `None` if it was too long to keep.
    pub fn member(&mut self, key: Option<&[u8]>, message: &mut Message) -> JsonPath {
        let key = key.and_then(text);
        let mut members = self.path.members().iter();
        let found = key.as_deref().and_then(|key| {
            let (name, path) = members.find(|(name, _)| could_be_read_as(key, name))?;
            Some((*path, key == *name))
        });
        let Some((path, exact)) = found else {
            if key.is_none_or(|key| key == "__proto__") {
                if self.path == JsonPath::Message {
                    message.ambiguity = Some("it has a member whose name parsers do not agree on");
                }
                message.tool_is_ambiguous |= self.path == JsonPath::Params;
            }
            return JsonPath::Elsewhere;
        };
        if !exact || self.seen & 1 << path as u32 != 0 {
            if self.path == JsonPath::Message {
                message.ambiguity = Some("it has a JSON-RPC member twice, or in the wrong case");
            }
            message.tool_is_ambiguous |= path == JsonPath::Tool;
        }
        self.seen |= 1 << path as u32;
        if exact { path } else { JsonPath::Elsewhere }
    }

    /// Takes in a member's value, which is `None` for an array, an object or a very long string.
    pub fn value(&mut self, path: JsonPath, json: Option<&[u8]>, message: &mut Message) {
        let text = || json.and_then(text);
        match path {
            _ if json == Some(b"null") => {}
            JsonPath::Version => message.versioned = text().is_some_and(|text| text == "2.0"),
            JsonPath::Id => message.id = json.and_then(Id::parse),
            JsonPath::Method => {
                let name = text().filter(|name| !name.contains('\0'));
                if name.is_none() {
                    message.ambiguity = Some("its method is not a plain string");
                }
                message.method = Some(name.map_or(Method::Other, |name| Method::of(&name)));
            }
            JsonPath::ProgressToken => message.progress_token = json.and_then(Id::parse),
            JsonPath::ProgressOf => message.progress_of = json.and_then(Id::parse),
            JsonPath::Result => message.has_result = true,
            JsonPath::Error => message.error = true,
            JsonPath::Tool => message.tool = text().map(Cow::into_owned),
            JsonPath::Target => message.target = json.and_then(Id::parse),
            JsonPath::TaskRequest => message.wants_task = true,
            JsonPath::Revision => message.modern = true,
            JsonPath::ToolError => message.tool_error = json == Some(b"true"),
            JsonPath::ResultType => match text().as_deref() {
                Some("task") => message.starts_task = true,
                Some("input_required") => message.needs_input = true,
                _ => {}
            },
            JsonPath::NewTask => message.starts_task = true,
            JsonPath::TaskId => self.task = text().map(|id| id.as_bytes().into()),
            JsonPath::Status => {
                self.completed = match text().as_deref() {
                    Some("completed") => Some(true),
                    Some("failed" | "cancelled") => Some(false),
                    _ => None,
                };
            }
            _ => {}
        }
    }

    pub fn close(self, message: &mut Message) {
        /// Far more than a page of `tasks/list` holds.
        const MOST_TASKS: usize = 4096;
        let Some(task) = self.task else { return };
        if self.path != JsonPath::ListedTask {
            message.task = Some(task);
        }
        if message.ended_tasks.len() < MOST_TASKS {
            message.ended_tasks.extend(self.completed.map(|completed| (task, completed)));
        }
    }
}

/// Go's `encoding/json` and cJSON match keys in any case, and C strings end at a NUL.
fn could_be_read_as(key: &str, name: &str) -> bool {
    let letters = key.chars().take_while(|letter| *letter != '\0');
    // The long s and the Kelvin sign are the two other letters that fold to ASCII ones.
    let folded = letters.map(|letter| match letter {
        '\u{17f}' => 's',
        '\u{212a}' => 'k',
        _ => letter.to_ascii_lowercase(),
    });
    folded.eq(name.chars().map(|letter| letter.to_ascii_lowercase()))
}

fn text(json: &[u8]) -> Option<Cow<'_, str>> {
    if json.contains(&b'\\') {
        serde_json::from_slice(json).map(Cow::Owned).ok()
    } else {
        serde_json::from_slice(json).map(Cow::Borrowed).ok()
    }
}
