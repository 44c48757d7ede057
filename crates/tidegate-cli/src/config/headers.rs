//! The headers that a route matches, sets and removes.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::mistake::Problem;

/// These say where a message ends, or what the connection does next.
const FRAMING: [&str; 4] = ["connection", "content-length", "transfer-encoding", "upgrade"];

/// Reads `set_headers`.
pub(super) fn to_set(given: &BTreeMap<String, String>) -> Result<HeaderMap, Problem> {
    let headers: HeaderMap = with_values("set_headers", given)?.into_iter().collect();
    match FRAMING.into_iter().find(|name| headers.contains_key(*name)) {
        Some(name) => {
            Err(Problem::new("set_headers", format!("cannot set {name}: the proxy does")))
        }
        None => Ok(headers),
    }
}

/// Reads `remove_headers`.
pub(super) fn to_remove(given: &[String]) -> Result<Vec<HeaderName>, Problem> {
    let wrong = |problem: &str| Problem::new("remove_headers", problem);
    let name = |text: &String| match text.trim().parse::<HeaderName>() {
        Ok(name) if name == "host" || FRAMING.contains(&name.as_str()) => {
            Err(wrong(&format!("cannot remove {name}: the upstream needs it")))
        }
        Ok(name) if !text.contains('*') => Ok(name),
        _ => Err(wrong("must list whole names, as in [\"Cookie\", \"X-Debug\"]")),
    };
    given.iter().map(name).collect()
}

/// In a fixed order, so that two routes which match alike compare equal. Any value may be a
/// credential.
pub(super) fn with_values(
    key: &'static str,
    given: &BTreeMap<String, String>,
) -> Result<Vec<(HeaderName, HeaderValue)>, Problem> {
    let mut headers = Vec::new();
    for (name, value) in given {
        let name: HeaderName = (name.trim().parse())
            .map_err(|_| Problem::new(key, "has a key that is not a header's name"))?;
        let mut value = HeaderValue::from_str(value.trim())
            .map_err(|_| Problem::new(key, format!("has a control character in {name}")))?;
        value.set_sensitive(true);
        headers.push((name, value));
    }
    headers.sort_by(|a, b| a.0.as_str().cmp(b.0.as_str()));
    match headers.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(Problem::new(key, format!("names {} twice", pair[0].0))),
        None => Ok(headers),
    }
}
