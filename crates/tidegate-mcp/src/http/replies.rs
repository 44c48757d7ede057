//! Finding the server's messages in a response body, as it passes and without keeping it.

use http::{HeaderMap, header::CONTENT_TYPE};

use crate::{message::Message, scan::Scanner};

pub(super) const EVENT_STREAM: &str = "text/event-stream";

pub(super) fn is_event_stream(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..EVENT_STREAM.len()));
    kind.is_some_and(|kind| kind.eq_ignore_ascii_case(EVENT_STREAM.as_bytes()))
}

/// Reads one JSON text, or server-sent events that each hold one.
#[derive(Default)]
pub(super) struct Replies {
    scanner: Scanner,
    events: Option<EventLine>,
    /// Whether an event has had an id, with which the client can take the stream up again.
    pub resumable: bool,
    /// Whether a body that is not an event stream has had any bytes.
    has_text: bool,
}

/// The open line of an event stream.
#[derive(Default)]
struct EventLine {
    /// As much of its start as tells which field it is.
    start: Vec<u8>,
    after_return: bool,
    /// Whether a field has come since the last empty line.
    in_event: bool,
}

const DATA: &[u8] = b"data:";

impl Replies {
    pub fn of(headers: &HeaderMap) -> Self {
        if is_event_stream(headers) { Self::of_events() } else { Self::default() }
    }

    pub fn of_events() -> Self {
        Self { events: Some(EventLine::default()), ..Self::default() }
    }

    /// Whether another event could be put into the stream here.
    pub fn is_between_events(&self) -> bool {
        self.events.as_ref().is_some_and(|line| line.start.is_empty() && !line.in_event)
    }

    /// Whether the body is the one answer to its request, readable or not.
    pub fn is_one_answer(&self) -> bool {
        self.has_text
    }

    /// Takes the body's next bytes, and returns the messages that they complete.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Vec<Message> {
        let Some(line) = &mut self.events else {
            self.has_text |= !bytes.is_empty();
            self.scanner.feed(bytes);
            return if self.scanner.is_complete() { finish(&mut self.scanner) } else { Vec::new() };
        };
        let mut messages = Vec::new();
        while let Some((first, rest)) = bytes.split_first() {
            if std::mem::take(&mut line.after_return) && *first == b'\n' {
                bytes = rest;
                continue;
            }
            let end = memchr::memchr2(b'\r', b'\n', bytes);
            let text = &bytes[..end.unwrap_or(bytes.len())];
            let (start, value) = text.split_at(text.len().min(DATA.len() - line.start.len()));
            line.start.extend_from_slice(start);
            if line.start == DATA {
                self.scanner.feed(value);
            }
            let Some(end) = end else { break };
            match &line.start[..] {
                [] => messages.append(&mut finish(&mut self.scanner)),
                DATA => self.scanner.feed(b"\n"),
                other => self.resumable |= other.starts_with(b"id:"),
            }
            line.in_event = line.start.first().is_some_and(|first| *first != b':' || line.in_event);
            line.start.clear();
            line.after_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        messages
    }
}

fn finish(scanner: &mut Scanner) -> Vec<Message> {
    Some(scanner.finish()).filter(|scan| scan.is_protocol()).unwrap_or_default().messages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_read_with_any_line_ending_however_they_are_cut() {
        let stream = ": {\"jsonrpc\":\"2.0\",\"id\":0}\n\nid: a\ndata:\n\n\
            event: message\ndata: {\"jsonrpc\":\"2.0\",\n: note\ndata:\"id\":1}\n\n\
            data: {\"jsonrpc\":\"2.0\",\"id\":2}\n\ndata: {\"jsonrpc\":\"2.0\",\"id\":3}\n";
        let kind = (CONTENT_TYPE, "Text/Event-Stream; charset=utf-8".parse().unwrap());
        let headers = HeaderMap::from_iter([kind]);
        for (ending, size) in
            ["\n", "\r\n", "\r"].into_iter().flat_map(|e| [1, 3, 999].map(|n| (e, n)))
        {
            let (stream, mut replies) = (stream.replace('\n', ending), Replies::of(&headers));
            let found = stream.as_bytes().chunks(size).flat_map(|piece| replies.feed(piece));
            let ids: Vec<_> = found.map(|message| message.id).collect();
            assert_eq!(serde_json::to_string(&ids).unwrap(), "[1,2]");
            assert!(replies.resumable);
        }
    }
}
