//! What a call's headers say of its caller.

use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use tidegate::Key;

use crate::{KeySource, Route};

/// The standard header, then Anthropic's, Azure's and Google's.
static CREDENTIALS: [HeaderName; 4] = [
    AUTHORIZATION,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("api-key"),
    HeaderName::from_static("x-goog-api-key"),
];

/// Whose call it is, and how it ranks.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// The hash of its credential, or of the route's key header.
    pub key: Option<Key>,
    /// Its own priority if the route lets it state one, and otherwise the route's.
    pub priority: i32,
}

impl Caller {
    pub(crate) fn of(route: &Route, headers: &HeaderMap) -> Self {
        let text = match &route.key {
            KeySource::Credential => {
                Some(CREDENTIALS.iter().find_map(|name| headers.get(name)).map_or(&[][..], secret))
            }
            KeySource::Header(name) => Some(headers.get(name).map_or(&[][..], |v| v.as_bytes())),
            KeySource::None => None,
        };
        Self { key: text.map(Key::from), priority: priority(route, headers).unwrap_or_default() }
    }

    /// Gives `call` this key and priority.
    pub fn describe(self, call: tidegate::Request) -> tidegate::Request {
        let call = call.priority(self.priority);
        match self.key {
            Some(key) => call.key(key),
            None => call,
        }
    }
}

/// Without its scheme, so that `Bearer x`, `bearer  x` and `X-Api-Key: x` are one caller.
fn secret(credential: &HeaderValue) -> &[u8] {
    let bytes = credential.as_bytes();
    bytes.iter().position(u8::is_ascii_whitespace).map_or(bytes, |end| bytes[end..].trim_ascii())
}

/// The call's priority, or the header in which it is stated wrongly.
pub(crate) fn priority<'a>(route: &'a Route, headers: &HeaderMap) -> Result<i32, &'a HeaderName> {
    let Some(name) = &route.priority_header else { return Ok(route.priority) };
    let Some(stated) = headers.get(name) else { return Ok(route.priority) };
    stated.to_str().ok().and_then(|text| text.parse().ok()).ok_or(name)
}
