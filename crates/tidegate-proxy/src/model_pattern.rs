//! The names of models that a route takes.

use std::{fmt, str::FromStr};

/// A model's name, in which each `*` stands for any text. Case does not matter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModelPattern(String);

impl ModelPattern {
    pub(crate) fn matches(&self, model: &str) -> bool {
        let (model, mut parts) = (model.to_ascii_lowercase(), self.0.split('*'));
        let Some(rest) = model.strip_prefix(parts.next().unwrap_or_default()) else { return false };
        let Some(last) = parts.next_back() else { return rest.is_empty() };
        let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
        rest.is_some_and(|rest| rest.ends_with(last))
    }

    /// Of two that match, the one with more of this wins.
    pub(crate) fn precision(&self) -> (bool, usize) {
        (!self.0.contains('*'), self.0.bytes().filter(|byte| *byte != b'*').count())
    }
}

impl FromStr for ModelPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if text.is_empty() || text.contains([',', '?', '[', '^', '$', '|']) {
            return Err(
                "must list names one by one, with * for any text, as in [\"gpt-4o*\", \"o3\"]",
            );
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl fmt::Display for ModelPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_the_rest_must_be_there() {
        let matches =
            |pattern: &str, model| pattern.parse::<ModelPattern>().unwrap().matches(model);
        assert!(matches("gpt-4o*", "GPT-4o") && matches("*/llama*:8b", "meta/llama3:8b"));
        assert!(matches("o3", "o3") && matches("*", ""));
        assert!(!matches("o3", "o3-mini") && !matches("ab*ba", "aba") && !matches("*x*y", "yx"));
    }
}
