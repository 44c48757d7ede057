//! Matching paths, when we cannot know how the upstream will read them.
//!
//! Servers differ on percent-encoding, case, `//`, `/./`, `\` and `;parameters`. So a gated route
//! takes every spelling of its path, and an exempt route only the one that is written. None of
//! those differences removes a segment, so no reading of an exempt call falls under a gated prefix
//! that outranks it. `..` does remove one, and a path that has it in any spelling is refused.

use std::{borrow::Cow, fmt, str::FromStr};

use http::uri::PathAndQuery;
use percent_encoding::percent_decode;

/// The leading segments of a path: `/v1` matches `/v1` and `/v1/chat`, but not `/v10`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PathPrefix {
    /// Without a trailing slash, so the root is empty.
    written: String,
    loose: Vec<u8>,
}

impl PathPrefix {
    pub(crate) fn matches_as_written(&self, path: &Path<'_>) -> bool {
        leads(self.written.as_bytes(), path.written.as_bytes(), <[u8]>::eq)
    }

    pub(crate) fn matches_any_spelling(&self, path: &Path<'_>) -> bool {
        leads(&self.loose, &path.loose, <[u8]>::eq_ignore_ascii_case)
    }

    pub(crate) fn length(&self) -> usize {
        self.loose.len()
    }

    /// Without a trailing slash, so the root is empty.
    pub(crate) fn as_str(&self) -> &str {
        &self.written
    }

    /// How many bytes of `path`, which this matches in some spelling, spell it. `None` if they are
    /// followed by something that only some servers take for a slash, such as `%2F`.
    pub(crate) fn length_in(&self, path: &str) -> Option<usize> {
        let spells_it = |end: &usize| {
            Path::new(&path[..*end])
                .is_some_and(|lead| lead.loose.eq_ignore_ascii_case(&self.loose))
        };
        let ends = path.match_indices('/').map(|(slash, _)| slash).chain([path.len()]);
        // A bound, since each try reads the path from its start. No client adds this many slashes.
        ends.take(self.loose.len() + 16).find(spells_it)
    }
}

fn leads(prefix: &[u8], path: &[u8], same: impl Fn(&[u8], &[u8]) -> bool) -> bool {
    prefix.is_empty()
        || (path.split_at_checked(prefix.len()))
            .is_some_and(|(lead, rest)| same(lead, prefix) && matches!(rest, [] | [b'/', ..]))
}

impl FromStr for PathPrefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.starts_with('/') {
            return Err(format!("a path starts with a slash, as in \"/{text}\""));
        }
        if let Some((before, _)) = text.split_once('*') {
            return Err(format!(
                "a path has no wildcards: {before:?} already matches everything below it"
            ));
        }
        if let Some(at) = ["{", "/:", "<"].into_iter().filter_map(|mark| text.find(mark)).min() {
            return Err(format!(
                "a path has no parameters: {:?} matches everything below it",
                &text[..=at].trim_end_matches(['{', '<'])
            ));
        }
        if text.contains(['?', '#']) {
            return Err("a path has no query or fragment".into());
        }
        if text.parse::<PathAndQuery>().is_err() {
            return Err("percent-encode a path as it is in a request: a space is %20".into());
        }
        let written = text.trim_end_matches('/');
        let path = Path::new(written).ok_or("a path has no `..` segment")?;
        Ok(Self { written: written.into(), loose: path.loose.into_owned() })
    }
}

impl fmt::Display for PathPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if self.written.is_empty() { "/" } else { &self.written })
    }
}

/// A request's path.
pub(crate) struct Path<'a> {
    written: &'a str,
    /// As the most forgiving server would read it.
    loose: Cow<'a, [u8]>,
}

impl<'a> Path<'a> {
    /// `None` if it has a `..` segment.
    pub fn new(written: &'a str) -> Option<Self> {
        let bytes = written.as_bytes();
        let is_odd = |pair: &[u8]| matches!(pair, [_, b'%' | b'\\' | b';'] | [b'/', b'/' | b'.']);
        if !bytes.windows(2).any(is_odd) {
            return Some(Self { written, loose: bytes.into() });
        }
        // Twice, because the upstream may itself be a proxy that decodes.
        let once = Cow::from(percent_decode(bytes));
        let twice = Cow::from(percent_decode(&once));
        let mut loose = Vec::with_capacity(twice.len());
        for segment in twice.split(|byte| matches!(byte, b'/' | b'\\')) {
            match segment.split(|byte| *byte == b';').next().unwrap_or_default() {
                b".." => return None,
                b"" | b"." => {}
                name => {
                    loose.push(b'/');
                    loose.extend_from_slice(name);
                }
            }
        }
        Some(Self { written, loose: loose.into() })
    }
}
