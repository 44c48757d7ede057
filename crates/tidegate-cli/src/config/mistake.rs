//! Mistakes in a config, and where they are.
//!
//! They end up in logs, and a config may hold credentials. So a message quotes no value unless its
//! parser does, and an excerpt shows no more of the line than its key, a short figure, or what the
//! message gives away.

use std::{fmt, ops::Range, path::Path};

/// A mistake in a config file. It displays as one line, `FILE:LINE:COLUMN: what is wrong`.
#[derive(Debug)]
pub struct Mistake {
    message: String,
    excerpt: String,
}

impl Mistake {
    pub(super) fn new(path: &Path, text: &str, Flaw { span, message }: Flaw) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next().unwrap_or("");
        let number = 1 + text[..line_start].matches('\n').count();
        let column = 1 + text[line_start..start].chars().count();
        let culprit = start - line_start..span.end.max(start) - line_start;
        Self {
            excerpt: excerpt(number, line, culprit, &message).unwrap_or_default(),
            message: format!("{}:{number}:{column}: {message}", path.display()),
        }
    }

    /// The line with a mark under the mistake, or nothing if it cannot be shown safely.
    pub fn excerpt(&self) -> &str {
        &self.excerpt
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Mistake {}

fn excerpt(number: usize, line: &str, culprit: Range<usize>, message: &str) -> Option<String> {
    let in_key = |c: char| c.is_alphanumeric() || " \t_-.\"[]".contains(c);
    let (key, rest) = line.split_at(line.find(|c| !in_key(c)).unwrap_or(line.len()));
    let shown = match rest.strip_prefix('=').map(str::trim_start) {
        Some(value) => {
            let bare = line.get(culprit.clone()).map(|text| text.trim_matches(['"', '\'']));
            let is_figure = |bare: &str| bare.len() <= 6 && bare.starts_with(char::is_numeric);
            let is_told = bare.is_some_and(|bare| message.contains(bare) || is_figure(bare));
            match is_told && culprit.start == line.len() - value.len() {
                true => line[..culprit.end].to_owned(),
                false => format!("{key}= …"),
            }
        }
        None if key.trim_start().starts_with('[') => key.trim_end().to_owned(),
        None => return None,
    };
    let shown = shown.replace(char::is_control, " ");
    let width = |end: usize| line[..line.floor_char_boundary(end)].chars().count();
    let all = shown.chars().count();
    let from = width(culprit.start).min(all - 1);
    let marks = "^".repeat(width(culprit.end).clamp(from + 1, all) - from);
    let gutter = " ".repeat(number.to_string().len());
    Some(format!("  {number} | {shown}\n  {gutter} | {}{marks}\n", " ".repeat(from)))
}

/// A mistake at some bytes of the file.
#[derive(Debug)]
pub(super) struct Flaw {
    pub span: Range<usize>,
    pub message: String,
}

impl Flaw {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { span, message: message.into() }
    }

    /// The parser's own words, unless the line shows a slip that they would not explain.
    pub fn syntax(text: &str, error: &toml::de::Error) -> Self {
        let span = error.span().unwrap_or(0..0);
        let at = text.floor_char_boundary(span.start);
        let line = text[text[..at].rfind('\n').map_or(0, |newline| newline + 1)..].lines().next();
        let code = line.unwrap_or("").split('#').next().unwrap_or("");
        let value = code.split_once('=').map_or("", |(_, value)| value.trim_start());
        let message = if code.contains(['“', '”', '‘', '’', '„']) {
            "these quotes are curly: use plain \" instead"
        } else if code.trim_start().starts_with("```") {
            "this line is from Markdown: take it out, and the like of it at the end"
        } else if code.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "this line has a non-breaking space: use a plain one"
        } else if value.starts_with('"') && value.contains('\\') {
            "a backslash in \"double quotes\" starts an escape: put a Windows path in 'single quotes'"
        } else if value.starts_with(|c: char| c.is_ascii_digit())
            && error.message() != "duplicate key"
        {
            "only a plain number goes without quotes: write the like of \"20s\" or \"60/min\" in them"
        } else {
            error.message()
        };
        Self::new(span, message)
    }
}

/// A setting that is wrong, whether it came from a flag or from the file.
#[derive(Debug)]
pub(super) struct Problem {
    /// The setting's name in the file.
    pub key: &'static str,
    /// What follows that name, from the space or colon on.
    pub problem: String,
}

impl Problem {
    /// `problem` is worded to follow the name.
    pub fn new(key: &'static str, problem: impl fmt::Display) -> Self {
        Self { key, problem: format!(" {problem}") }
    }

    /// `why` is a sentence of its own.
    pub fn refused(key: &'static str, why: impl fmt::Display) -> Self {
        Self { key, problem: format!(": {why}") }
    }
}

impl From<tidegate::SettingError> for Problem {
    fn from(error: tidegate::SettingError) -> Self {
        Self::new(error.setting(), error.problem())
    }
}
