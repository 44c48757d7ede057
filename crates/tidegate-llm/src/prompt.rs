//! What a request's body says: its model, how much text it has, and its cap on output.

use crate::{
    api::{Api, Endpoint},
    json::{KEPT, Scanner, Visitor},
};

/// OpenAI allows no more answers to one prompt.
const MOST_CHOICES: u64 = 128;
/// More than any model writes. It keeps sums of what callers state from overflowing.
const LARGEST_CAP: u64 = 1 << 24;

/// A model call's request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt {
    /// The API that it follows.
    pub api: Api,
    /// The model or deployment, cut to 256 bytes. It is empty if the call names none.
    pub model: String,
    /// The length of its body.
    pub body_bytes: u64,
    /// The bytes of its strings, unescaped, but for base64.
    pub text_bytes: u64,
    /// The tokens that it gives as numbers.
    pub token_ids: u64,
    /// The images, sounds and files that it holds or links to.
    pub attachments: u64,
    /// Whether the server adds to it from what it has stored, such as an earlier response.
    pub has_stored_context: bool,
    /// The most output that it allows, over all its choices.
    pub output_cap: Option<u64>,
}

impl Endpoint {
    /// Reads the request's whole body. `None` if that is not a model call's.
    pub fn read(&self, body: &[u8]) -> Option<Prompt> {
        if !body.trim_ascii_start().starts_with(b"{") {
            return None;
        }
        let (mut scanner, mut found) = (Scanner::default(), Found::default());
        scanner.feed(body, &mut found);
        let model = self.model_in_path.as_ref().map(|it| unescaped(it.as_bytes())).or(found.model);
        let cap = found.cap.map(|cap| cap.min(LARGEST_CAP) * found.choices.clamp(1, MOST_CHOICES));
        (found.documents == 1 && scanner.is_outside()).then_some(Prompt {
            api: self.api,
            model: model.or_else(|| self.is_certain.then(String::new))?,
            body_bytes: body.len() as u64,
            text_bytes: found.text_bytes,
            token_ids: found.token_ids,
            attachments: found.attachments,
            has_stored_context: found.has_stored_context,
            output_cap: if self.is_embedding { Some(0) } else { cap },
        })
    }
}

fn unescaped(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(&text[..text.len().min(KEPT)]);
    let parsed = text.contains('\\').then(|| serde_json::from_str(&format!("\"{text}\"")).ok());
    parsed.flatten().unwrap_or_else(|| text.into_owned())
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Name {
    #[default]
    Other,
    Model,
    Cap,
    Choices,
    /// The object in which Gemini and Ollama have the cap.
    Options,
    /// Text, or tokens as numbers.
    Input,
    /// Base64, or sometimes text.
    Data,
    Link,
    /// Base64 that stands for the model's own reasoning.
    Opaque,
    StoredContext,
}

#[derive(Default)]
struct Found {
    documents: usize,
    /// Of the string that is being read.
    length: u64,
    model: Option<String>,
    text_bytes: u64,
    token_ids: u64,
    attachments: u64,
    has_stored_context: bool,
    cap: Option<u64>,
    choices: u64,
}

impl Visitor for Found {
    type Name = Name;

    fn name(text: &[u8]) -> Name {
        match text {
            b"max_tokens"
            | b"max_completion_tokens"
            | b"max_output_tokens"
            | b"maxOutputTokens"
            | b"num_predict"
            | b"n_predict" => Name::Cap,
            b"n" | b"best_of" | b"candidateCount" | b"candidate_count" => Name::Choices,
            b"generationConfig" | b"generation_config" | b"options" => Name::Options,
            b"input" | b"prompt" => Name::Input,
            b"data" | b"file_data" | b"images" => Name::Data,
            b"url" | b"image_url" | b"file_url" | b"file_id" | b"fileUri" | b"file_uri" => {
                Name::Link
            }
            b"signature" | b"thoughtSignature" | b"encrypted_content" => Name::Opaque,
            b"previous_response_id" | b"conversation" | b"cachedContent" => Name::StoredContext,
            // Ollama, like any server in Go, reads a name in any case.
            _ if text.eq_ignore_ascii_case(b"model") => Name::Model,
            _ => Name::Other,
        }
    }

    /// `\n` is one byte. `\uXXXX` is taken for three, so that a client that escapes all but ASCII
    /// is measured as one that does not.
    fn piece(&mut self, bytes: &[u8]) {
        let escapes = memchr::memchr_iter(b'\\', bytes).count();
        let long_escapes = if escapes > 0 { count_long_escapes(bytes) } else { 0 };
        self.length += bytes.len().saturating_sub(escapes + 2 * long_escapes) as u64;
    }

    fn was_name(&mut self) {
        self.length = 0;
    }

    fn string(&mut self, outer: Option<&[Name]>, name: Name, start: &[u8]) {
        let length = std::mem::take(&mut self.length);
        let is_base64 = || start.len() >= 64 && !start.contains(&b' ');
        match (outer, name) {
            (Some([]), Name::Model) => self.model = Some(unescaped(start)),
            (Some([]), Name::StoredContext) => self.has_stored_context = true,
            (_, Name::Data) if is_base64() => self.attachments += 1,
            (_, Name::Link) if !start.contains(&b' ') => self.attachments += 1,
            (_, Name::Opaque) if is_base64() => self.has_stored_context = true,
            _ => self.text_bytes += length,
        }
    }

    fn number(&mut self, outer: Option<&[Name]>, name: Name, value: u64) {
        match (outer, name) {
            (Some([] | [Name::Options]), Name::Cap) => self.cap = self.cap.max(Some(value)),
            (Some([] | [Name::Options]), Name::Choices) => self.choices = self.choices.max(value),
            (Some([]), Name::Input) => self.token_ids += 1,
            _ => {}
        }
    }

    fn document(&mut self) {
        self.documents += 1;
    }
}

/// In runs short enough to be summed in a byte, which lets the compiler compare many at once.
fn count_long_escapes(bytes: &[u8]) -> usize {
    let runs = bytes.chunks(128).zip(bytes[1..].chunks(128));
    let count = |(firsts, seconds): (&[u8], &[u8])| {
        let found = firsts.iter().zip(seconds).map(|(a, b)| u8::from((*a == b'\\') & (*b == b'u')));
        usize::from(found.sum::<u8>())
    };
    runs.map(count).sum()
}
