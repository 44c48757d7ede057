//! What a call's head says of its caller: its key and its priority.

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use tidegate::Key;

use crate::{KeySource, Route, credential};

/// Whose call it is, and how it ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    /// The hash of its credential, of the route's key header, or of a claim in either.
    pub key: Option<Key>,
    /// Its own priority if the route lets it state one, and otherwise the route's.
    pub priority: i32,
}

impl Caller {
    pub fn of(route: &Route, uri: &Uri, headers: &HeaderMap) -> Self {
        let key = || {
            let identity = identity(route, uri, headers).unwrap_or_default();
            let claim = route.key_claim.as_ref().and_then(|name| credential::claim(identity, name));
            claim.map_or_else(|| Key::from(identity), Key::from)
        };
        Self {
            key: (route.key != KeySource::None).then(key),
            priority: priority(route, headers).unwrap_or_default(),
        }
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

/// Whether the call shares its key with strangers, whose quota at the upstream may not be its own.
pub(crate) fn is_anonymous(route: &Route, uri: &Uri, headers: &HeaderMap) -> bool {
    route.key != KeySource::None
        && !route.adds_credential
        && identity(route, uri, headers).is_none()
}

/// The text that tells this caller from others, if it sent any.
fn identity<'a>(route: &Route, uri: &'a Uri, headers: &'a HeaderMap) -> Option<&'a [u8]> {
    match &route.key {
        KeySource::Credential => credential::find(uri, headers),
        KeySource::Header(name) => headers.get(name).map(HeaderValue::as_bytes),
        KeySource::None => None,
    }
}

/// The call's priority, or the header in which it is stated wrongly.
pub(crate) fn priority<'a>(route: &'a Route, headers: &HeaderMap) -> Result<i32, &'a HeaderName> {
    let Some(name) = &route.priority_header else { return Ok(route.priority) };
    let Some(stated) = headers.get(name) else { return Ok(route.priority) };
    stated.to_str().ok().and_then(|text| text.parse().ok()).ok_or(name)
}
