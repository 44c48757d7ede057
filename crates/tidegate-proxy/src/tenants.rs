//! The callers that the config names.

use std::{collections::HashMap, fmt, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue};
use subtle::ConstantTimeEq;
use tidegate::Key;
use tidegate_llm::Tally;

use crate::credential;

/// A named caller.
#[derive(Clone, Debug)]
pub struct Tenant {
    /// Its name in metrics.
    pub name: String,
    /// How its calls are known.
    pub known_by: KnownBy,
    /// Its weight among the keys that wait.
    pub share: f64,
    /// Its calls' priority, in place of the route's.
    pub priority: Option<i32>,
    /// The tokens of its model calls.
    pub tally: Arc<Tally>,
}

/// How a tenant's calls are known.
#[derive(Clone, PartialEq, Eq)]
pub enum KnownBy {
    /// A route's key header, or its key claim, has one of these values. That proves nothing.
    Values(Vec<String>),
    /// The call has one of these credentials, with or without `Bearer` before it.
    Credentials(Vec<String>),
}

impl fmt::Debug for KnownBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Values(_) = self { "Values(..)" } else { "Credentials(..)" })
    }
}

impl Tenant {
    /// The key of its calls, which is the same in every replica. No header or claim hashes to it.
    pub fn key(&self) -> Key {
        format!("\nkey {}", self.name).into()
    }
}

/// All the named callers.
#[derive(Clone, Debug, Default)]
pub struct Tenants {
    all: Vec<(Tenant, Key)>,
    /// Indices into `all`, by the key that the call would otherwise have.
    by_value: HashMap<Key, usize>,
    by_credential: HashMap<Key, usize>,
}

impl Tenants {
    /// Adds one.
    ///
    /// # Errors
    ///
    /// Gives the name of another that is known by one of the same values or credentials.
    pub fn add(&mut self, tenant: Tenant) -> Result<(), String> {
        let (index, keys): (_, Vec<Key>) = match &tenant.known_by {
            KnownBy::Values(values) => {
                let spellings =
                    |value: &String| credential::claim_spellings(value).chain([value.clone()]);
                (&mut self.by_value, values.iter().flat_map(spellings).map(Key::from).collect())
            }
            KnownBy::Credentials(all) => {
                let key = |it: &String| credential::whole(it.as_bytes()).into();
                (&mut self.by_credential, all.iter().map(key).collect())
            }
        };
        if let Some(&other) = keys.iter().find_map(|key| index.get(key)) {
            return Err(self.all[other].0.name.clone());
        }
        index.extend(keys.into_iter().map(|key| (key, self.all.len())));
        self.all.push((tenant.clone(), tenant.key()));
        Ok(())
    }

    /// In the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = &Tenant> {
        self.all.iter().map(|(tenant, _)| tenant)
    }

    /// Goes on with the token counts of those that have the same names in `before`.
    pub fn carry_on_from(&mut self, before: &Self) {
        let tallies: HashMap<_, _> = before.iter().map(|it| (&it.name, &it.tally)).collect();
        for (tenant, _) in &mut self.all {
            tallies.get(&tenant.name).into_iter().for_each(|old| tenant.tally = Arc::clone(old));
        }
    }

    /// Whether any can prove who it is.
    pub fn have_credentials(&self) -> bool {
        !self.by_credential.is_empty()
    }

    /// The tenant whose credential is in one of the standard headers, or in `also_in`.
    pub(crate) fn proven(
        &self,
        headers: &HeaderMap,
        also_in: Option<&HeaderName>,
    ) -> Option<&(Tenant, Key)> {
        if !self.have_credentials() {
            return None;
        }
        let may_hold = |name| credential::is_standard_header(name) || also_in == Some(name);
        headers.iter().filter(|(name, _)| may_hold(name)).find_map(|(_, value)| self.owner(value))
    }

    /// The hash only finds the entry: it is short, and anyone can compute it.
    pub(crate) fn owner(&self, header: &HeaderValue) -> Option<&(Tenant, Key)> {
        let sent = credential::whole(header.as_bytes());
        let found = &self.all[*self.by_credential.get(&sent.into())?];
        let KnownBy::Credentials(listed) = &found.0.known_by else { return None };
        let is_sent = |it: &String| bool::from(credential::whole(it.as_bytes()).ct_eq(sent));
        listed.iter().any(is_sent).then_some(found)
    }

    /// The tenant that is listed under the header value or claim whose hash is `key`.
    pub(crate) fn named(&self, key: Key) -> Option<&(Tenant, Key)> {
        self.by_value.get(&key).map(|index| &self.all[*index])
    }
}
