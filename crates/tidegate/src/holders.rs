//! Who holds a gate's permits, for finding out why it is stuck.

use std::{borrow::Cow, panic::Location, time::Duration};

use slab::Slab;
use tokio::time::Instant;

use crate::sync::{self, Mutex};

/// A running task or a labelled permit.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Holder {
    /// Its label, if it was given one.
    pub label: Option<Cow<'static, str>>,
    /// How long it has run.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "age_ms", serialize_with = "crate::stats::as_millis")
    )]
    pub age: Duration,
    /// The slots that it holds.
    pub weight: usize,
    /// The source line that started it.
    #[cfg_attr(feature = "serde", serde(serialize_with = "as_text"))]
    pub location: &'static Location<'static>,
}

#[cfg(feature = "serde")]
fn as_text<S: serde::Serializer>(location: &Location<'_>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(location)
}

pub(crate) struct Entry {
    pub label: Option<Cow<'static, str>>,
    pub location: &'static Location<'static>,
    pub weight: u32,
    pub since: Instant,
}

/// It has its own lock, so that listing holders never delays an admission.
pub(crate) struct Holders(Mutex<Slab<Entry>>);

impl Holders {
    pub fn new() -> Self {
        Self(Mutex::new(Slab::new()))
    }

    /// There are never more entries than the largest limit, which fits.
    pub fn insert(&self, entry: Entry) -> u32 {
        sync::lock(&self.0).insert(entry) as u32
    }

    pub fn relabel(&self, id: u32, label: Cow<'static, str>) {
        sync::lock(&self.0)[id as usize].label = Some(label);
    }

    pub fn remove(&self, id: u32) {
        let _dropped_unlocked = sync::lock(&self.0).remove(id as usize);
    }

    pub fn list(&self) -> Vec<Holder> {
        let now = Instant::now();
        let holder = |(_, entry): (usize, &Entry)| Holder {
            label: entry.label.clone(),
            age: now.saturating_duration_since(entry.since),
            weight: entry.weight as usize,
            location: entry.location,
        };
        let mut holders: Vec<_> = sync::lock(&self.0).iter().map(holder).collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.age));
        holders
    }
}
