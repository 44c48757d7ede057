//! An upstream's address, and the mapping between its URLs and ours.

use std::{fmt, net::IpAddr, str::FromStr};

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

    /// Its host, without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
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

    /// `HOST:PORT`, written in one way however the URL spells them. It is the same for all the base
    /// paths of one server.
    pub fn address(&self) -> String {
        format!("{}:{}", canonical_host(&self.authority), self.port())
    }

    /// Whether its host is a loopback address or `localhost`.
    pub(crate) fn is_this_machine(&self) -> bool {
        canonical_host(&self.authority).parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    pub(super) fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(default_port(self.is_https()))
    }

    /// Turns a caller's target, less the first `skipped` bytes of its path, into the path and query
    /// to ask the upstream for.
    pub(crate) fn rebase(&self, target: &mut Uri, skipped: usize) -> Result<(), InvalidUri> {
        Self::rebase_on(&self.base, target, skipped)
    }

    /// The same for an upstream whose URL has the path `base`.
    pub(crate) fn rebase_on(
        base: &str,
        target: &mut Uri,
        skipped: usize,
    ) -> Result<(), InvalidUri> {
        let is_unchanged = (base.is_empty() && skipped == 0) || target.path() == "*";
        if target.authority().is_none() && is_unchanged {
            return Ok(());
        }
        let path = match &target.path()[skipped..] {
            "" if base.is_empty() => "/",
            path => path,
        };
        let query = target.query().map_or(["", ""], |query| ["?", query]);
        *target = Uri::try_from([base, path, query[0], query[1]].concat())?;
        Ok(())
    }

    /// The path by which a caller reaches `location`, if that is at this upstream. `prefix` is what
    /// the route takes off a call's path.
    pub(crate) fn localize(&self, location: &HeaderValue, prefix: &str) -> Option<HeaderValue> {
        let location = location.to_str().ok()?;
        let path = self.path_of(location)?;
        let local = path.strip_prefix(&self.base)?;
        // A server that reads `X-Forwarded-Prefix` has put it back itself.
        let has_prefix = (local.strip_prefix(prefix))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']));
        let lead = match local.as_bytes() {
            // To a browser, these would name another host.
            [b'/', b'/' | b'\\', ..] => return None,
            [b'/', ..] if has_prefix => "",
            [b'/', ..] => prefix,
            [] | [b'?' | b'#', ..] if local == location => return None,
            [] | [b'?' | b'#', ..] if prefix.is_empty() => "/",
            [] | [b'?' | b'#', ..] => prefix,
            _ => return None,
        };
        HeaderValue::try_from([lead, local].concat()).ok()
    }

    /// What follows the authority in `url`, which may be relative. `None` if it is another server's.
    fn path_of<'a>(&self, url: &'a str) -> Option<&'a str> {
        let (is_https, rest) = match url.split_once("//") {
            Some(("", rest)) => (self.is_https(), rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http:") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https:") => (true, rest),
            _ => return Some(url),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let authority: Authority = authority.parse().ok()?;
        let has_our_port = match authority.port_u16() {
            Some(port) => port == self.port(),
            // By either scheme: a server that believes `X-Forwarded-Proto` names ours.
            None => [is_https, self.is_https()].map(default_port).contains(&self.port()),
        };
        (has_our_port && canonical_host(&authority) == canonical_host(&self.authority))
            .then_some(path)
    }
}

fn default_port(is_https: bool) -> u16 {
    if is_https { 443 } else { 80 }
}

/// In lower case and without a final dot. The usual names of this machine are all `127.0.0.1`.
fn canonical_host(authority: &Authority) -> String {
    let name = authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    match name.parse().map(|address: IpAddr| address.to_canonical()) {
        Ok(IpAddr::V6(address)) if !address.is_loopback() && !address.is_unspecified() => {
            format!("[{address}]")
        }
        Ok(IpAddr::V4(address)) if !address.is_unspecified() => address.to_string(),
        Err(_) if name != "localhost" => name,
        _ => "127.0.0.1".into(),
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
