//! Reading the outline of JSON-RPC messages as their bytes go by.
//!
//! The scanner keeps a few short members and nothing else, so it can find the id at the end of a
//! message that is too large to hold, or the reply in a stream that is being passed on. It checks
//! the grammar only of the objects that it looks into. [`Scan::vet`] does the rest for a client.

mod members;
mod skip;

use members::{Container, JsonPath};
use serde::de::IgnoredAny;
use skip::Skip;

use crate::{
    message::{Message, Method},
    reply::Fault,
};

/// The longest id, name or key that is read. Some servers put signed state in a task's id.
const LONGEST_TOKEN: usize = 16 << 10;
/// As many as the default queue holds.
const LARGEST_BATCH: usize = 1024;

/// What a scanned text turned out to be.
#[derive(Debug, Default, PartialEq)]
pub struct Scan {
    /// Its messages. If the text is malformed, the last may be read only in part.
    pub messages: Vec<Message>,
    /// Whether it is an array.
    pub is_batch: bool,
    /// Why it is not one message or one batch of them, if it is not.
    pub malformed: Option<&'static str>,
}

impl Scan {
    /// Whether a server's output is protocol, and not a banner or a log line in JSON.
    pub fn is_protocol(&self) -> bool {
        self.malformed.is_none() && self.messages.iter().all(|message| message.versioned)
    }

    /// Whether it is a batch whose messages may not all go to the server at once.
    pub fn must_be_split(&self) -> bool {
        let needs_care = |message: &Message| {
            matches!(message.method, Some(Method::Call | Method::Cancelled))
                || message.flaw().is_some()
        };
        self.is_batch && self.messages.iter().any(needs_care)
    }

    /// Checks the `text` that a client sent. Only strict JSON is read alike by every server: a
    /// lenient one might find a call in what the scanner took for a string.
    pub fn vet(&self, text: &[u8]) -> Result<(), Fault> {
        serde_json::from_slice::<IgnoredAny>(text).map_err(|error| Fault::not_json(&error))?;
        self.malformed.map_or(Ok(()), |why| Err(Fault::invalid(why)))
    }
}

/// Scans one JSON text, in pieces that may be cut anywhere.
#[derive(Debug)]
pub struct Scanner {
    scan: Scan,
    /// The message being read, which is open while `containers` holds its object.
    message: Message,
    containers: Vec<Container>,
    expected: Expected,
    token: Option<Token>,
    /// The token so far, if it is wanted and short enough.
    spelling: Vec<u8>,
    keeping: bool,
    offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Expected {
    Value(JsonPath),
    Key,
    Colon(JsonPath),
    Comma,
    Nothing,
}

/// A key or a value that has begun.
#[derive(Clone, Copy, Debug)]
enum Token {
    Enclosed(Skip),
    /// A number, `true`, `false` or `null`.
    Bare,
}

impl Default for Scanner {
    fn default() -> Self {
        Self {
            scan: Scan::default(),
            message: Message::default(),
            containers: Vec::new(),
            expected: Expected::Value(JsonPath::Root),
            token: None,
            spelling: Vec::new(),
            keeping: false,
            offset: 0,
        }
    }
}

impl Scanner {
    /// Scans a whole text.
    pub fn scan(text: &[u8]) -> Scan {
        let mut scanner = Self::default();
        scanner.feed(text);
        scanner.finish()
    }

    /// Takes the next piece of the text.
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let (Some(first), None) = (bytes.first(), self.scan.malformed) {
            let used = match self.token {
                Some(token) => self.continue_token(token, bytes),
                None => {
                    self.scan.malformed = self.step(*first).err();
                    1
                }
            };
            self.offset += used;
            bytes = &bytes[used..];
        }
    }

    /// Whether the outermost object or array has closed.
    pub fn is_complete(&self) -> bool {
        self.expected == Expected::Nothing
    }

    /// Ends the text, and makes ready for another.
    pub fn finish(&mut self) -> Scan {
        let Self { mut scan, message, containers, expected, .. } = std::mem::take(self);
        if containers.iter().any(|container| container.path == JsonPath::Message) {
            scan.messages.push(message);
        }
        if expected != Expected::Nothing || scan.messages.is_empty() {
            scan.malformed.get_or_insert("it holds no complete message");
        }
        scan
    }

    fn step(&mut self, byte: u8) -> Result<(), &'static str> {
        let element = self.containers.last().and_then(|container| container.path.element());
        let closer = if element.is_some() { b']' } else { b'}' };
        match (self.expected, byte) {
            (_, b' ' | b'\t' | b'\r' | b'\n') => {}
            (Expected::Key | Expected::Comma, _) if byte == closer => self.close(),
            (Expected::Value(_), b']') if element.is_some() => self.close(),
            (Expected::Value(path), _) => self.begin_value(path, byte)?,
            (Expected::Key, b'"') => self.begin_token(Token::Enclosed(Skip::STRING), byte, true),
            (Expected::Colon(path), b':') => self.expected = Expected::Value(path),
            (Expected::Comma, b',') => {
                self.expected = element.map_or(Expected::Key, Expected::Value);
            }
            _ => return Err("it is not JSON"),
        }
        Ok(())
    }

    fn begin_value(&mut self, path: JsonPath, first: u8) -> Result<(), &'static str> {
        let is_container = matches!(first, b'[' | b'{');
        if let Some(entered) = path.enter(first == b'[').filter(|_| is_container) {
            return self.open(entered);
        }
        let token = match first {
            _ if matches!(path, JsonPath::Root | JsonPath::Message) => {
                return Err("a message must be a JSON object");
            }
            b'[' | b'{' => Token::Enclosed(Skip::CONTAINER),
            b'"' => Token::Enclosed(Skip::STRING),
            _ => Token::Bare,
        };
        self.begin_token(token, first, !is_container && path != JsonPath::Elsewhere);
        Ok(())
    }

    fn open(&mut self, path: JsonPath) -> Result<(), &'static str> {
        match (path, self.containers.last_mut()) {
            (JsonPath::Batch, _) => self.scan.is_batch = true,
            (JsonPath::Message, _) if self.scan.messages.len() == LARGEST_BATCH => {
                return Err("a batch may hold at most 1,024 messages");
            }
            (JsonPath::Message, _) => self.message.span.start = self.offset,
            (_, Some(outer)) => outer.value(path, None, &mut self.message),
            (_, None) => {}
        }
        self.containers.push(Container::new(path));
        self.expected = path.element().map_or(Expected::Key, Expected::Value);
        Ok(())
    }

    fn close(&mut self) {
        match self.containers.pop() {
            Some(container) if container.path == JsonPath::Message => {
                self.message.span.end = self.offset + 1;
                self.scan.messages.push(std::mem::take(&mut self.message));
            }
            Some(container) => container.close(&mut self.message),
            None => {}
        }
        self.expected =
            if self.containers.is_empty() { Expected::Nothing } else { Expected::Comma };
    }

    fn begin_token(&mut self, token: Token, first: u8, keep: bool) {
        (self.token, self.keeping) = (Some(token), keep);
        self.spelling.clear();
        self.spelling.push(first);
    }

    /// Returns how many of `bytes` belong to the token.
    fn continue_token(&mut self, mut token: Token, bytes: &[u8]) -> usize {
        let end = match &mut token {
            Token::Enclosed(skip) => skip.end_in(bytes),
            Token::Bare => bytes.iter().position(|byte| b",]} \t\r\n".contains(byte)),
        };
        let used = end.unwrap_or(bytes.len());
        self.keeping &= self.spelling.len() + used <= LONGEST_TOKEN;
        if self.keeping {
            self.spelling.extend_from_slice(&bytes[..used]);
        }
        self.token = end.is_none().then_some(token);
        if let (None, Some(container)) = (self.token, self.containers.last_mut()) {
            let json = self.keeping.then_some(&self.spelling[..]);
            self.expected = if let Expected::Value(path) = self.expected {
                container.value(path, json, &mut self.message);
                Expected::Comma
            } else {
                Expected::Colon(container.member(json, &mut self.message))
            };
        }
        used
    }
}

#[cfg(test)]
mod tests;
