//! One table of the file, read key by key, with the place of each key kept for messages.

use std::ops::Range;

use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::mistake::{Flaw, Problem};
use crate::spelling::meant;

pub(super) struct Section<'a> {
    table: &'a DeTable<'a>,
    span: Range<usize>,
}

impl<'a> Section<'a> {
    /// `value` as a table. `form` shows how one is written.
    pub fn new(value: &'a Spanned<DeValue<'a>>, form: &str) -> Result<Self, Flaw> {
        match value.get_ref() {
            DeValue::Table(table) => Ok(Self { table, span: value.span() }),
            _ => Err(Flaw::new(value.span(), format!("this must be a table: write it as {form}"))),
        }
    }

    /// The first key that is not among `known`.
    pub fn unknown(&self, known: &[&str]) -> Option<Spanned<&'a str>> {
        self.entries().map(|(key, _)| key).find(|key| !known.contains(key.get_ref()))
    }

    /// The keys and their values, in the file's order.
    pub fn entries(
        &self,
    ) -> impl Iterator<Item = (Spanned<&'a str>, &'a Spanned<DeValue<'a>>)> + use<'a> {
        self.table.iter().map(|(key, value)| (Spanned::new(key.span(), &**key.get_ref()), value))
    }

    pub fn value(&self, key: &str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.table.get(key)
    }

    /// The keys that are `T`'s fields, as a `T`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Flaw> {
        let wanted = self.table.iter().filter(|(key, _)| fields::<T>().contains(&&**key.get_ref()));
        let part: DeTable<'_> = wanted.map(|(key, value)| (key.clone(), value.clone())).collect();
        let part = Spanned::new(self.span.clone(), part);
        T::deserialize(part.into_deserializer()).map_err(|error| self.flaw(&error))
    }

    fn flaw(&self, error: &toml::de::Error) -> Flaw {
        let span = error.span().unwrap_or(self.span.clone());
        let key = self.entries().find(|(_, value)| value.span().contains(&span.start));
        let subject = key.map_or("this value".into(), |(key, value)| {
            let part = if value.span() == span { "" } else { "each value in " };
            format!("{part}`{}`", key.get_ref())
        });
        // Serde would quote the value, which may be a credential in the wrong place.
        let of_type = error.message().starts_with("invalid type: ")
            || error.message().starts_with("invalid value: ");
        let message = match error.message().rsplit_once(", expected ").filter(|_| of_type) {
            Some((_, expected)) => format!("{subject} must be {}", plainly(expected)),
            None => {
                format!("{}: {}", subject.trim_start_matches("each value in "), error.message())
            }
        };
        Flaw::new(span, message)
    }

    /// Places a problem at its key's value, or at the table if the key is missing.
    pub fn locate(&self, problem: impl Into<Problem>) -> Flaw {
        let Problem { key, problem } = problem.into();
        let span = self.value(key).map_or(self.span.clone(), Spanned::span);
        Flaw::new(span, format!("`{key}`{problem}"))
    }
}

fn plainly(expected: &str) -> &str {
    match expected {
        "a boolean" => "true or false, without quotes",
        "a string" | "path string" => "text in quotes",
        "a sequence" => "a list, as in [\"a\", \"b\"]",
        "a map" => "a table, as in { name = \"value\" }",
        other => other,
    }
}

/// Says that `name` is none of the `known` things of its `kind`, and which one was meant.
pub(super) fn no_such<'a>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str> + Clone,
) -> String {
    let all = || known.clone().into_iter().collect::<Vec<_>>().join(", ");
    match meant(name, known.clone()) {
        Some(meant) => format!("there is no {kind} `{name}`: did you mean `{meant}`?"),
        None if all().is_empty() => format!("there is no {kind} `{name}`"),
        None => format!("there is no {kind} `{name}`: choose from {}", all()),
    }
}

/// The keys that a struct reads. Serde tells them to a deserializer, and to nobody else.
pub(super) fn fields<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Asked<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Asked<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only the fields' names were wanted"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    let _ = T::deserialize(Asked(&mut fields));
    fields
}
