//! Finding answers in a server's line that is not JSON-RPC as a whole. Something else that the server
//! printed, such as a terminal escape with no newline, may have landed before, after or inside one.

use crate::{
    message::{Id, Message},
    scan::Scanner,
};

/// Each `{` costs a scan of the rest of the line, so only this many are tried.
const MOST_STARTS: usize = 64;

/// What a line of noise holds of the server's answers.
#[derive(Debug, Default)]
pub(super) struct SpoiltLine {
    /// The answers that are all there, with their spans in the line.
    pub whole: Vec<Message>,
    /// The ids of the answers that break off.
    pub cut_short: Vec<Id>,
    /// Whether it has a piece of a message that may be the answer to any call.
    pub has_stray_piece: bool,
}

impl SpoiltLine {
    pub fn read(line: &[u8]) -> Self {
        let (mut found, mut at, mut explained) = (Self::default(), 0, false);
        for _ in 0..MOST_STARTS {
            let Some(start) = memchr::memchr(b'{', &line[at..]).map(|to| at + to) else { break };
            let Some(mut message) = Scanner::scan(&line[start..]).messages.pop() else { break };
            // What lies within a whole object, such as a log record, is not a message.
            at = start + message.span.end.max(1);
            let is_whole = !message.span.is_empty();
            let is_answer = message.versioned && (message.has_result || message.error);
            explained |= message.method.is_some() || (is_whole && message.id.is_none());
            match message.response_id().filter(|_| is_answer).cloned() {
                Some(_) if is_whole => {
                    message.span = start..at;
                    found.whole.push(message);
                }
                Some(id) => found.cut_short.push(id),
                None => continue,
            }
            explained = true;
        }
        found.has_stray_piece = !explained && memchr::memmem::find(line, b"\"jsonrpc\"").is_some();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_found_whatever_lies_around_them_and_log_records_are_not_answers() {
        let answer = |id: u32| format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"a":"}}"}}}}"#);
        let (one, two) = (answer(1), answer(2));
        for (line, whole, cut_short, stray) in [
            (format!("\x1b]0;working\x07{one}"), "[1]", "[]", false),
            (format!("\u{feff}\x1b[0m{{ {one}\x1b[0m"), "[1]", "[]", false),
            (format!("{{\"level\":30}}{one}{two}"), "[1,2]", "[]", false),
            (format!("{}50% done", &one[..38]), "[]", "[1]", false),
            (r#"t"}]},"jsonrpc":"2.0","id":1}"#.into(), "[]", "[]", true),
            (r#"  "jsonrpc": "2.0","#.into(), "[]", "[]", true),
            (format!(r#"{{"level":30,"sent":{one}}}"#), "[]", "[]", false),
            (r#"got {"jsonrpc":"2.0","id":1,"method":"tools/call"}"#.into(), "[]", "[]", false),
            ("Server ready".into(), "[]", "[]", false),
        ] {
            let found = SpoiltLine::read(line.as_bytes());
            let ids: Vec<_> = found.whole.iter().map(|message| &message.id).collect();
            assert_eq!(serde_json::to_string(&ids).unwrap(), whole, "{line}");
            assert_eq!(serde_json::to_string(&found.cut_short).unwrap(), cut_short, "{line}");
            assert_eq!(found.has_stray_piece, stray, "{line}");
        }
    }
}
