//! Which calls a route takes, and which route wins.

use std::cmp::Reverse;

use http::{HeaderName, HeaderValue, Method, request::Parts};

use crate::path::{Path, PathPrefix};

/// The conditions of a route. A call must meet them all.
///
/// Among the routes that match, an exact host beats a wildcard, which beats no host. Then the
/// longest path wins, then the most headers, then one that names methods, then the first listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matcher {
    /// How the path starts.
    pub path: PathPrefix,
    /// The host that the caller asked for, on any port: `api.example.com` or `*.example.com`.
    pub host: Option<String>,
    /// The methods, or all if there are none.
    pub methods: Vec<Method>,
    /// Headers that must have exactly these values.
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

impl Matcher {
    /// Sorts the route that wins first.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        let host = self.host.as_ref().map(|host| (!host.starts_with('*'), host.len()));
        Reverse((host, self.path.length(), self.headers.len(), !self.methods.is_empty()))
    }

    pub(crate) fn matches(&self, head: &Parts, path: &Path<'_>, is_exempt: bool) -> bool {
        let on_path = if is_exempt {
            self.path.matches_as_written(path)
        } else {
            self.path.matches_any_spelling(path)
        };
        let has = |(name, value): &(HeaderName, HeaderValue)| {
            head.headers.get_all(name).iter().any(|sent| sent == value)
        };
        on_path
            && (self.methods.is_empty() || self.methods.contains(&head.method))
            && self.host.as_ref().is_none_or(|host| is_host(host.as_bytes(), host_name(head)))
            && self.headers.iter().all(has)
    }
}

fn is_host(pattern: &[u8], name: &[u8]) -> bool {
    match pattern.strip_prefix(b"*") {
        Some(suffix) => (name.len().checked_sub(suffix.len()))
            .is_some_and(|start| start > 0 && name[start..].eq_ignore_ascii_case(suffix)),
        None => name.eq_ignore_ascii_case(pattern),
    }
}

/// Without the port, or the dot that may end a full name.
fn host_name(head: &Parts) -> &[u8] {
    let host = head.headers.get(http::header::HOST).map_or(&[][..], HeaderValue::as_bytes);
    let name = match host.iter().rposition(|byte| matches!(byte, b':' | b']')) {
        Some(colon) if host[colon] == b':' => &host[..colon],
        _ => host,
    };
    name.strip_suffix(b".").unwrap_or(name)
}
