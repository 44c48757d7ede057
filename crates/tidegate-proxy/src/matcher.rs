//! Which calls a route takes, and which route wins.

use std::cmp::Reverse;

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{ACCESS_CONTROL_REQUEST_HEADERS, HOST},
    request::Parts,
};
use tidegate_http::HostPattern;

use crate::{
    ModelPattern, headers,
    path::{Path, PathPrefix},
};

/// The conditions of a route. A call must meet them all.
///
/// Among the routes that match, an exact host beats a wildcard, which beats no host. Then the
/// longest path wins, then the most headers, then one that names models, then one that names
/// methods, then the fullest pattern for the model, then the first listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matcher {
    /// How the path starts.
    pub path: PathPrefix,
    /// The host that the caller asked for, on any port: `api.example.com` or `*.example.com`.
    pub host: Option<HostPattern>,
    /// The methods, or all if there are none.
    pub methods: Vec<Method>,
    /// Headers that must have exactly these values.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// The models, of which a call must name one, or any call if there are none.
    pub models: Vec<ModelPattern>,
}

impl Matcher {
    /// Sorts the route that wins first.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        let host = self.host.as_ref().map(HostPattern::as_str);
        let host = host.map(|host| (!host.starts_with('*'), host.len()));
        let (has_models, has_methods) = (!self.models.is_empty(), !self.methods.is_empty());
        Reverse((host, self.path.length(), self.headers.len(), has_models, has_methods))
    }

    /// How closely its models name this one, if they do.
    pub(crate) fn fit(&self, model: Option<&str>) -> Option<impl Ord + use<>> {
        let matching = self.models.iter().filter(|it| model.is_some_and(|model| it.matches(model)));
        matching.map(ModelPattern::precision).max()
    }

    /// Whether the path and the host match.
    pub(crate) fn takes_url(&self, head: &Parts, path: &Path<'_>, is_exempt: bool) -> bool {
        let on_path = if is_exempt {
            self.path.matches_as_written(path)
        } else {
            self.path.matches_any_spelling(path)
        };
        let asked_for = || head.headers.get(HOST).map_or(&[][..], HeaderValue::as_bytes);
        on_path && self.host.as_ref().is_none_or(|host| host.matches(asked_for()))
    }

    /// Whether the method and the headers match.
    pub(crate) fn takes_request(&self, head: &Parts) -> bool {
        self.takes_method(&head.method)
            && self.headers.iter().all(|wanted| has(&head.headers, wanted))
    }

    /// The same for a browser's preflight of a call with `method`. It names the headers that the
    /// call will have, and does not give their values.
    pub(crate) fn takes_preflight(&self, method: &Method, sent: &HeaderMap) -> bool {
        let is_announced = |name: &HeaderName| {
            headers::lists(sent, &ACCESS_CONTROL_REQUEST_HEADERS, name.as_str())
        };
        (self.takes_method(method) || self.takes_method(&Method::OPTIONS))
            && self.headers.iter().all(|wanted| has(sent, wanted) || is_announced(&wanted.0))
    }

    fn takes_method(&self, method: &Method) -> bool {
        self.methods.is_empty() || self.methods.contains(method)
    }
}

fn has(headers: &HeaderMap, (name, value): &(HeaderName, HeaderValue)) -> bool {
    headers.get_all(name).iter().any(|sent| sent == value)
}
