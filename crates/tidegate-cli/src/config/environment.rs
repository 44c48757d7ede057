//! `${NAME}` in the file's strings.

use std::ops::Range;

use toml::{Spanned, de::DeValue};

use super::mistake::Flaw;

/// What has been taken from the environment, so that no message repeats it.
#[derive(Default)]
pub(super) struct Expansions(Vec<Expansion>);

pub(super) struct Expansion {
    span: Range<usize>,
    name: String,
    value: String,
}

impl Expansions {
    /// Expands every string in `value`. The parser has bounded its depth.
    pub fn expand(&mut self, value: &mut Spanned<DeValue<'_>>) -> Result<(), Flaw> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) => {
                let expanded = self.expand_text(text, &span);
                *text = expanded.map_err(|message| Flaw::new(span, message))?.into();
                Ok(())
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.expand(item)),
            DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| self.expand(item)),
            _ => Ok(()),
        }
    }

    fn expand_text(&mut self, mut text: &str, span: &Range<usize>) -> Result<String, String> {
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err("this text is not UTF-8: save the file as UTF-8".into());
        }
        let mut out = String::new();
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                out.extend([before, "${"]);
                text = after;
                continue;
            }
            let (name, fallback, rest) = reference(after).ok_or(
                "write a variable as ${NAME} or ${NAME:-default}, or $${ for the characters themselves",
            )?;
            // A secret read from a file into a variable often keeps the file's line end.
            let value = std::env::var(name).map(|value| value.trim().to_owned());
            match (value.ok().filter(|value| !value.is_empty()), fallback) {
                (Some(value), _) => {
                    out.extend([before, &value]);
                    self.0.push(Expansion { span: span.clone(), name: name.into(), value });
                }
                (None, Some(fallback)) => out.extend([before, fallback]),
                (None, None) => {
                    return Err(format!("the environment variable {name} is not set, or is empty"));
                }
            }
            text = rest;
        }
        Ok(out + text)
    }

    /// Those that were made in this part of the file.
    pub fn within(&self, part: &Range<usize>) -> impl Iterator<Item = &Expansion> + use<'_> {
        let Range { start, end } = *part;
        self.0.iter().filter(move |found| found.span.start < end && start < found.span.end)
    }

    /// Puts the variables' names back wherever a message about their string quotes their values.
    pub fn conceal(&self, mut flaw: Flaw) -> Flaw {
        for Expansion { name, value, .. } in self.within(&flaw.span) {
            let (name, quoted) = (format!("${{{name}}}"), format!("{value:?}"));
            flaw.message = flaw.message.replace(&quoted, &name);
            // Anything shorter is no secret, and would match the message's own words.
            if value.len() > 3 {
                flaw.message =
                    flaw.message.replace(&quoted[1..quoted.len() - 1], &name).replace(value, &name);
            }
        }
        flaw
    }
}

/// Splits `NAME}rest` or `NAME:-fallback}rest`.
fn reference(text: &str) -> Option<(&str, Option<&str>, &str)> {
    let (inside, rest) = text.split_once('}')?;
    let (name, fallback) = inside.split_once(":-").map_or((inside, None), |(a, b)| (a, Some(b)));
    let name = name.trim();
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some((name, fallback, rest))
}
