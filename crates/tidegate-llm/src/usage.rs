//! The usage that an answer reports, read as the answer passes.

use std::{
    fmt,
    io::{self, Write},
};

use http::HeaderMap;

use crate::{
    decode::Decoder,
    json::{Scanner, Visitor},
};

/// No more of an answer is read, so that a small one cannot decompress into minutes of work.
const MOST_READ: usize = 256 << 20;
/// More than any call uses. It keeps sums of what servers state from overflowing.
const LARGEST_COUNT: u64 = 1 << 32;

/// What an answer has said of its tokens so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The input that counts against a quota. For Anthropic that leaves out reads from the cache.
    pub input: Option<u64>,
    /// The output, reasoning included.
    pub output: Option<u64>,
    /// The JSON objects that have come: one for a whole answer, and about one a token in a stream.
    pub events: u64,
}

/// Reads the usage out of JSON, server-sent events or NDJSON, in pieces of any size. It holds none
/// of the answer, and understands gzip, deflate, Brotli and, with the feature `zstd`, that.
pub struct UsageReader {
    decoder: Option<Decoder<Sink>>,
    has_failed: bool,
}

impl UsageReader {
    /// A reader for the answer that has these headers.
    pub fn new(headers: &HeaderMap) -> Self {
        Self { decoder: Decoder::new(headers, Sink::default()), has_failed: false }
    }

    /// Reads the next piece of the body, as it is on the wire.
    pub fn feed(&mut self, bytes: &[u8]) {
        if let Some(decoder) = self.decoder.as_mut().filter(|_| !self.has_failed) {
            self.has_failed = decoder.feed(bytes).is_err();
        }
    }

    /// What has been read.
    pub fn usage(&self) -> Usage {
        let Some(decoder) = &self.decoder else { return Usage::default() };
        let Counts { input, more_input, output, more_output, events } = decoder.sink().counts;
        let sum = |main: Option<u64>, more: Option<u64>| {
            main.into_iter().chain(more).reduce(u64::saturating_add)
        };
        Usage { input: sum(input, more_input), output: sum(output, more_output), events }
    }
}

impl fmt::Debug for UsageReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.usage().fmt(f)
    }
}

#[derive(Default)]
struct Sink {
    scanner: Scanner<Name>,
    counts: Counts,
    read: usize,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.read += bytes.len();
        if self.read > MOST_READ {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.scanner.feed(bytes, &mut self.counts);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
enum Name {
    #[default]
    Other,
    /// The member of an event that has the whole answer.
    Answer,
    Usage,
    Input,
    MoreInput,
    Output,
    MoreOutput,
    OllamaInput,
    OllamaOutput,
}

/// Every vendor's counts are cumulative, so the last of each stands.
#[derive(Clone, Copy, Default)]
struct Counts {
    input: Option<u64>,
    more_input: Option<u64>,
    output: Option<u64>,
    more_output: Option<u64>,
    events: u64,
}

impl Visitor for Counts {
    type Name = Name;

    fn name(text: &[u8]) -> Name {
        match text {
            b"message" | b"response" => Name::Answer,
            b"usage" | b"usageMetadata" => Name::Usage,
            b"prompt_tokens" | b"input_tokens" | b"promptTokenCount" => Name::Input,
            b"cache_creation_input_tokens" | b"toolUsePromptTokenCount" => Name::MoreInput,
            b"completion_tokens" | b"output_tokens" | b"candidatesTokenCount" => Name::Output,
            b"thoughtsTokenCount" => Name::MoreOutput,
            b"prompt_eval_count" => Name::OllamaInput,
            b"eval_count" => Name::OllamaOutput,
            _ => Name::Other,
        }
    }

    /// Only in its proper place: a tool's arguments can have any names that the caller likes.
    fn number(&mut self, outer: Option<&[Name]>, name: Name, value: u64) {
        let is_in_usage = matches!(outer, Some([Name::Usage] | [Name::Answer, Name::Usage]));
        let count = match (name, outer) {
            (Name::Input, _) if is_in_usage => &mut self.input,
            (Name::MoreInput, _) if is_in_usage => &mut self.more_input,
            (Name::Output, _) if is_in_usage => &mut self.output,
            (Name::MoreOutput, _) if is_in_usage => &mut self.more_output,
            (Name::OllamaInput, Some([])) => &mut self.input,
            (Name::OllamaOutput, Some([])) => &mut self.output,
            _ => return,
        };
        *count = Some(value.min(LARGEST_COUNT));
    }

    fn document(&mut self) {
        self.events += 1;
    }
}
