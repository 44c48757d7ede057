//! Which keys go in which table of the file.

use tidegate::Settings;
use toml::{Spanned, de::DeValue};

use super::{
    gates::NestingKeys,
    keys::TenantKeys,
    members::{MemberKeys, PoolKeys},
    mistake::Flaw,
    route::{CallKeys, RouteKeys, ToolKeys},
    section::{Section, fields, no_such},
    server::ServerKeys,
    upstream::UpstreamKeys,
};
use crate::{flags::HostFlags, spelling::meant, store};

/// The kinds of table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Top,
    Store,
    Gate,
    Upstream,
    Route,
    Key,
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Gate, Self::Route, Self::Top, Self::Upstream, Self::Store, Self::Key];

    pub fn form(self) -> &'static str {
        match self {
            Self::Top => "the lines above the first table",
            Self::Store => "[store]",
            Self::Gate => "[gates.NAME]",
            Self::Upstream => "[upstreams.NAME]",
            Self::Route => "[[routes]]",
            Self::Key => "[keys.NAME]",
        }
    }

    fn keys(self) -> Vec<&'static str> {
        let parts: &[&[&str]] = match self {
            Self::Top => &[
                &["version", "gates", "routes", "upstreams", "keys", "store"],
                fields::<ServerKeys>(),
                fields::<HostFlags>(),
            ],
            Self::Store => &[fields::<store::Options>()],
            Self::Gate => &[fields::<Settings>(), fields::<NestingKeys>()],
            Self::Upstream => &[fields::<UpstreamKeys>(), fields::<MemberKeys>()],
            Self::Key => &[fields::<TenantKeys>()],
            Self::Route => &[
                &["upstream", "gate", "fallback"],
                fields::<RouteKeys>(),
                fields::<CallKeys>(),
                fields::<ToolKeys>(),
                fields::<PoolKeys>(),
            ],
        };
        parts.concat()
    }

    /// `value` as a table of this kind, with no key that the kind lacks.
    pub fn open<'a>(self, value: &'a Spanned<DeValue<'a>>) -> Result<Section<'a>, Flaw> {
        let (section, known) = (Section::new(value, self.form())?, self.keys());
        let Some(key) = section.unknown(&known) else { return Ok(section) };
        let name = *key.get_ref();
        let homes: Vec<_> =
            Self::ALL.into_iter().filter(|kind| kind.keys().contains(&name)).collect();
        let is_table = section.value(name).is_some_and(|value| value.get_ref().is_table());
        let is_typo = meant(name, known.iter().copied()).is_some();
        let message = if let Some(instead) = self.instead_of(name) {
            format!("there is no key `{name}`: did you mean {instead}?")
        } else if !homes.is_empty() && (!is_typo || homes[0] == Self::Top) {
            let forms: Vec<_> = homes.into_iter().map(Self::form).collect();
            format!("`{name}` belongs in {}", forms.join(", or in "))
        } else if is_table && matches!(self, Self::Gate | Self::Upstream | Self::Key) {
            format!(
                "a name that has a dot goes in quotes, as in {}",
                self.form().replace("NAME", "\"a.b\"")
            )
        } else {
            no_such("key", name, known)
        };
        Err(Flaw::new(key.span(), message))
    }

    /// For words that are natural here, and that spelling would lead astray.
    fn instead_of(self, name: &str) -> Option<&'static str> {
        match (self, name) {
            (Self::Route, "key") => Some("`key_header`"),
            (Self::Route, "url") => Some("`upstream`"),
            (Self::Gate, "timeout") => {
                Some("`max_wait` for waiting calls, or `call_timeout` for running ones")
            }
            (Self::Key, "weight") => Some("`share`"),
            (Self::Key, "key" | "api_key" | "token" | "secret") => Some("`credential`"),
            (Self::Store, "url") => Some("`redis`"),
            _ => None,
        }
    }
}
