//! Suggestions for a name that was mistyped.

/// Whichever of `known` was probably meant by `typed`.
pub fn meant<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let typed = plain(typed);
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&typed, &plain(name)), name));
    scored
        .filter(|(score, _)| *score > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
