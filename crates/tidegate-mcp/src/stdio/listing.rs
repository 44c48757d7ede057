//! Checks the tools that the flags name against the server's first listing. A mistyped name would
//! otherwise leave its tool without its limit, and nobody would know.

use serde::Deserialize;

use crate::{
    message::{Id, Message, Method},
    tools::Tools,
};

/// Far more tools than a model can be offered. A listing without end must not fill the memory.
const MOST_LISTED: usize = 16_384;

#[derive(Deserialize)]
struct ListResponse {
    result: ToolPage,
}

#[derive(Deserialize)]
struct ToolPage {
    tools: Vec<Tool>,
    #[serde(rename = "nextCursor")]
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
}

pub(super) struct ToolNameCheck {
    /// The names that no page has had.
    missing: Vec<String>,
    listed: Vec<String>,
    awaited: Option<Id>,
    on_unlisted: fn(&str, &[String]),
}

impl ToolNameCheck {
    pub fn new(tools: &Tools, on_unlisted: fn(&str, &[String])) -> Self {
        let missing = tools.named().map(String::from).collect();
        Self { missing, listed: Vec::new(), awaited: None, on_unlisted }
    }

    pub fn sent(&mut self, message: &Message) {
        if message.method == Some(Method::ListTools) && !self.missing.is_empty() {
            self.awaited.clone_from(&message.id);
        }
    }

    pub fn heard(&mut self, message: &Message, line: &[u8]) {
        let answered = self.awaited.take_if(|id| message.response_id() == Some(id));
        let text = answered.and_then(|_| line.get(message.span.clone()));
        let Some(Ok(ListResponse { result })) = text.map(serde_json::from_slice) else { return };
        self.missing.retain(|name| result.tools.iter().all(|tool| tool.name != *name));
        self.listed.extend(result.tools.into_iter().map(|tool| tool.name));
        self.listed.truncate(MOST_LISTED);
        if result.next_cursor.is_none() {
            let listed = std::mem::take(&mut self.listed);
            self.missing.drain(..).for_each(|name| (self.on_unlisted)(&name, &listed));
        }
    }
}
