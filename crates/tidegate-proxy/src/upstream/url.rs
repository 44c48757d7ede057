//! An upstream's address, and the mapping between its URLs and ours.

use std::{fmt, str::FromStr};

use http::{
    HeaderValue, Uri,
    uri::{Authority, InvalidUri, PathAndQuery, Scheme},
};

/// `http://` or `https://`, a host, and optionally a port and a path that goes before every call's.
///
/// That path may hold a key, so it is displayed as `/…`.
#[derive(Clone, PartialEq, Eq)]
pub struct UpstreamUrl {
    scheme: Scheme,
    authority: Authority,
    host_header: HeaderValue,
    /// Without a trailing slash.
    base: String,
}

impl UpstreamUrl {
    pub(crate) fn is_https(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    /// Without the brackets of an IPv6 address.
    pub(super) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub(crate) fn host_header(&self) -> &HeaderValue {
        &self.host_header
    }

    /// `path` at this upstream, under the name `host` if that is one.
    pub(super) fn absolute(&self, host: Option<&HeaderValue>, path: PathAndQuery) -> Uri {
        let named = host.filter(|host| **host != self.host_header);
        let named = named.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let uri = Uri::builder().scheme(self.scheme.clone());
        let uri = uri.authority(named.unwrap_or_else(|| self.authority.clone()));
        uri.path_and_query(path).build().expect("it has all three parts")
    }

    /// Turns a caller's target into the path and query to ask the upstream for.
    pub(crate) fn rebase(&self, target: &mut Uri) -> Result<(), InvalidUri> {
        if target.authority().is_none() && (self.base.is_empty() || target.path() == "*") {
            return Ok(());
        }
        let query = target.query().map_or(["", ""], |query| ["?", query]);
        let joined = [&self.base, target.path(), query[0], query[1]].concat();
        *target = Uri::try_from(joined)?;
        Ok(())
    }

    /// The path by which a caller reaches `location`, if that is at this upstream.
    pub(crate) fn localize(&self, location: &HeaderValue) -> Option<HeaderValue> {
        let location = location.to_str().ok()?;
        let path = match location.split_once("://") {
            // By either scheme: a server that believes `X-Forwarded-Proto` names ours.
            Some(("http" | "https", rest)) => rest.strip_prefix(self.authority.as_str())?,
            _ => location,
        };
        let local = path.strip_prefix(&self.base)?;
        let slash = match local.as_bytes() {
            // To a browser, these would name another host.
            [b'/', b'/' | b'\\', ..] => return None,
            [b'/', ..] => "",
            [] | [b'?' | b'#', ..] if local != location => "/",
            _ => return None,
        };
        HeaderValue::try_from([slash, local].concat()).ok()
    }
}

impl FromStr for UpstreamUrl {
    type Err = String;

    // No message repeats the text, which may hold a password or a key.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.contains("://") {
            return Err("start the URL with http:// or https://".into());
        }
        let uri: Uri = text.parse().map_err(|error| format!("the URL is not valid: {error}"))?;
        let scheme = uri.scheme().filter(|it| [Scheme::HTTP, Scheme::HTTPS].contains(it));
        let scheme =
            scheme.ok_or("start the URL with http:// or https://, also for WebSocket and gRPC")?;
        let authority = uri.authority().filter(|it| !it.host().is_empty());
        let authority = authority.ok_or("the URL has no host")?;
        if authority.as_str().contains('@') {
            return Err("the URL may not hold a user or password: send them in a header".into());
        }
        if authority.as_str() != authority.host() && authority.port_u16().is_none_or(|it| it == 0) {
            return Err("the URL's port is not a number from 1 to 65535".into());
        }
        if text.contains(['?', '#']) {
            return Err("the URL may not have a query or fragment".into());
        }
        Ok(Self {
            scheme: scheme.clone(),
            host_header: HeaderValue::from_str(authority.as_str()).expect("an authority is ASCII"),
            authority: authority.clone(),
            base: uri.path().trim_end_matches('/').into(),
        })
    }
}

impl fmt::Display for UpstreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let base = if self.base.is_empty() { "" } else { "/…" };
        write!(f, "{}://{}{base}", self.scheme, self.authority)
    }
}

impl fmt::Debug for UpstreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
