//! What a call's head says of its caller: its tenant, key and priority.

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use tidegate::Key;

use crate::{KeySource, Route, Tenant, credential};

/// Whose call it is, and how it ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    /// The hash of its credential, of the route's key header, or of a claim in either.
    pub key: Option<Key>,
    /// Its own priority if the route lets it state one, and otherwise its tenant's or the route's.
    pub priority: i32,
    /// Its key's weight among those that wait.
    pub share: f64,
}

impl Caller {
    pub fn of(route: &Route, uri: &Uri, headers: &HeaderMap) -> Self {
        let (tenant, key) = tenant_and_key(route, uri, headers);
        let usual = tenant.and_then(|tenant| tenant.priority).unwrap_or(route.priority);
        Self {
            key,
            priority: stated_priority(route, headers).ok().flatten().unwrap_or(usual),
            share: tenant.map_or(1.0, |tenant| tenant.share),
        }
    }

    /// Gives `call` this key, priority and share.
    pub fn describe(self, call: tidegate::Request) -> tidegate::Request {
        let call = call.priority(self.priority).share(self.share);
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
        && proven_tenant(route, headers).is_none()
}

/// The text that tells this caller from others, if it sent any.
fn identity<'a>(route: &Route, uri: &'a Uri, headers: &'a HeaderMap) -> Option<&'a [u8]> {
    match &route.key {
        KeySource::Credential => credential::find(uri, headers),
        KeySource::Header(name) => headers.get(name).map(HeaderValue::as_bytes),
        KeySource::None => None,
    }
}

/// The tenant whose credential the call has.
pub(crate) fn proven_tenant<'a>(
    route: &'a Route,
    headers: &HeaderMap,
) -> Option<&'a (Tenant, Key)> {
    let key_header = if let KeySource::Header(name) = &route.key { Some(name) } else { None };
    route.tenants.proven(headers, key_header)
}

/// The call's tenant, if it is listed, and its key, if the route's calls have one.
pub(crate) fn tenant_and_key<'a>(
    route: &'a Route,
    uri: &Uri,
    headers: &HeaderMap,
) -> (Option<&'a Tenant>, Option<Key>) {
    let has_keys = route.key != KeySource::None;
    if let Some((tenant, key)) = proven_tenant(route, headers) {
        return (Some(tenant), has_keys.then_some(*key));
    }
    if !has_keys {
        return (None, None);
    }
    let identity = identity(route, uri, headers).unwrap_or_default();
    let claim = route.key_claim.as_ref().and_then(|name| credential::claim(identity, name));
    let key = claim.map_or_else(|| Key::from(identity), Key::from);
    route.tenants.named(key).map_or((None, Some(key)), |(tenant, key)| (Some(tenant), Some(*key)))
}

/// The priority that the call states, or the header in which it is stated wrongly.
pub(crate) fn stated_priority<'a>(
    route: &'a Route,
    headers: &HeaderMap,
) -> Result<Option<i32>, &'a HeaderName> {
    let Some(name) = &route.priority_header else { return Ok(None) };
    let Some(stated) = headers.get(name) else { return Ok(None) };
    stated.to_str().ok().and_then(|text| text.parse().ok()).map(Some).ok_or(name)
}

/// Whether the route takes this caller.
pub(crate) fn is_welcome(route: &Route, headers: &HeaderMap) -> bool {
    !route.only_listed || proven_tenant(route, headers).is_some()
}
