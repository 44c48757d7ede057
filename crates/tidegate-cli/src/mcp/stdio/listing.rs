//! Checks the tools that the flags name against the server's first listing. A mistyped name would
//! otherwise leave its tool without its limit, and nobody would know.

use serde::Deserialize;

use crate::{
    mcp::{
        Tools,
        message::{Id, Message, Method},
    },
    spelling::meant,
};

#[derive(Deserialize)]
struct Answer {
    result: Page,
}

#[derive(Deserialize)]
struct Page {
    tools: Vec<Tool>,
    #[serde(rename = "nextCursor")]
    next_cursor: Option<String>,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
}

pub(super) struct Listing {
    /// Each name that no page has had, with the likeliest one that a page has.
    missing: Vec<(String, Option<String>)>,
    awaited: Option<Id>,
}

impl Listing {
    pub fn new(tools: &Tools) -> Self {
        Self { missing: tools.named().map(|name| (name.into(), None)).collect(), awaited: None }
    }

    pub fn sent(&mut self, message: &Message) {
        if message.method == Some(Method::ListTools) && !self.missing.is_empty() {
            self.awaited.clone_from(&message.id);
        }
    }

    pub fn heard(&mut self, message: &Message, line: &[u8]) {
        let answered = self.awaited.take_if(|id| message.response_id() == Some(id));
        let text = answered.and_then(|_| line.get(message.span.clone()));
        let Some(Ok(Answer { result })) = text.map(serde_json::from_slice) else { return };
        self.missing.retain(|(name, _)| result.tools.iter().all(|tool| tool.name != *name));
        for (name, likeliest) in &mut self.missing {
            let listed = result.tools.iter().map(|tool| tool.name.as_str());
            *likeliest = meant(name, listed.chain(likeliest.as_deref())).map(String::from);
        }
        if result.next_cursor.is_none() {
            for (name, likeliest) in self.missing.drain(..) {
                let hint = likeliest.map(|tool| format!("; did you mean {tool:?}?"));
                tracing::warn!("the server lists no tool {name:?}{}", hint.unwrap_or_default());
            }
        }
    }
}
