//! Which host names a server answers to.

use std::{fmt, net::IpAddr, str::FromStr};

use http::{HeaderMap, header::HOST, uri::Authority};

/// A host's name, or `*.` and a name for all the hosts below it. It matches on any port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern(String);

impl HostPattern {
    /// Whether `host`, a name with or without a port, is one of these.
    pub fn matches(&self, host: &[u8]) -> bool {
        let (pattern, name) = (self.0.as_bytes(), without_port(host));
        match pattern.strip_prefix(b"*") {
            Some(suffix) => is_below(name, suffix),
            None => name.eq_ignore_ascii_case(pattern),
        }
    }

    /// The pattern, in lower case.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let host = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let name = host.strip_prefix("*.").unwrap_or(&host);
        match name.parse::<Authority>() {
            Ok(parsed) if parsed.host() == name && !name.contains(['*', ',']) => Ok(Self(host)),
            _ => Err(
                "must be one name with no scheme or port, as in api.example.com or *.example.com",
            ),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The hosts that a listener answers to, as a defence against DNS rebinding.
///
/// A web page can point its own name at 127.0.0.1, and the browser then lets it read the answers of
/// a server there. Such a request has the page's name in `Host`. `localhost` and IP addresses are
/// always allowed, because no page can make those its own.
///
/// ```
/// use tidegate_http::AllowedHosts;
///
/// let hosts = AllowedHosts::parse(&["*.test".into()])?.at([127, 0, 0, 1].into());
/// let host = |name: &str| http::HeaderMap::from_iter([(http::header::HOST, name.parse().unwrap())]);
/// assert!(hosts.admit(&host("app.test:8080")) && !hosts.admit(&host("example.com")));
/// # Ok::<(), &str>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowedHosts {
    names: Vec<HostPattern>,
    /// Names that are allowed, but that do not turn the check on.
    implied: Vec<HostPattern>,
    has_star: bool,
    is_checked: bool,
}

impl AllowedHosts {
    /// What a caller is told whose `Host` is not allowed.
    pub const REFUSAL: &str = "this listener does not answer to the name in the Host header: \
        add that name to `allowed_hosts`, or give it with --allowed-host";

    /// Reads a list of [patterns](HostPattern), in which `*` allows every host.
    ///
    /// # Errors
    ///
    /// Says how an entry must be written.
    pub fn parse(entries: &[String]) -> Result<Self, &'static str> {
        let (stars, names): (Vec<_>, _) = entries.iter().partition(|entry| entry.trim() == "*");
        let names = names.into_iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
        Ok(Self { names, has_star: !stars.is_empty(), ..Self::default() })
    }

    /// Also allows these names, which the server is known to go by.
    #[must_use]
    pub fn and(mut self, names: impl IntoIterator<Item = HostPattern>) -> Self {
        self.implied.extend(names);
        self
    }

    /// The rule for a listener at `address`. One on loopback checks `Host`. One that the network can
    /// reach has names which we cannot know, so it checks only if some were listed.
    #[must_use]
    pub fn at(self, address: IpAddr) -> Self {
        let is_private = address.to_canonical().is_loopback() || !self.names.is_empty();
        Self { is_checked: is_private && !self.has_star, ..self }
    }

    /// Whether the listener given to [`at`](Self::at) answers this request.
    pub fn admit(&self, headers: &HeaderMap) -> bool {
        !self.is_checked || self.know(headers)
    }

    /// Whether a request's `Host` is `localhost`, an IP address or listed other than by `*`. One that
    /// has no `Host` is not from a browser, and passes too.
    pub fn know(&self, headers: &HeaderMap) -> bool {
        let Some(host) = headers.get(HOST).map(http::HeaderValue::as_bytes) else { return true };
        let name = without_port(host);
        let is_address = || {
            let address = str::from_utf8(name).unwrap_or_default().trim_matches(['[', ']']);
            address.parse::<IpAddr>().is_ok()
        };
        is_address()
            || name.eq_ignore_ascii_case(b"localhost")
            || is_below(name, b".localhost")
            || name.is_empty()
            || self.names.iter().chain(&self.implied).any(|name| name.matches(host))
    }
}

fn is_below(name: &[u8], dotted_suffix: &[u8]) -> bool {
    (name.len().checked_sub(dotted_suffix.len()))
        .is_some_and(|start| start > 0 && name[start..].eq_ignore_ascii_case(dotted_suffix))
}

/// Takes off the port, and the dot that may end a full name.
fn without_port(host: &[u8]) -> &[u8] {
    let name = match host.iter().rposition(|byte| matches!(byte, b':' | b']')) {
        Some(colon) if host[colon] == b':' => &host[..colon],
        _ => host,
    };
    name.strip_suffix(b".").unwrap_or(name)
}
