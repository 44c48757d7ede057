//! Who holds a gate's permits, for finding out why it is stuck.

use std::{
    any::Any,
    borrow::Cow,
    num::NonZeroUsize,
    panic::Location,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use slab::Slab;
use tokio::time::Instant;

use crate::sync::unpoisoned;

/// A running task or a labelled permit.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Holder {
    /// Its label, if it was given one.
    pub label: Option<Cow<'static, str>>,
    /// How long it has run.
    #[cfg_attr(feature = "serde", serde(rename = "age_ms", serialize_with = "as_millis"))]
    pub age: Duration,
    /// The slots that it holds.
    pub weight: usize,
    /// The source line that started it.
    #[cfg_attr(feature = "serde", serde(serialize_with = "as_text"))]
    pub location: &'static Location<'static>,
}

#[cfg(feature = "serde")]
fn as_millis<S: serde::Serializer>(age: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(age.as_micros() as f64 / 1e3)
}

#[cfg(feature = "serde")]
fn as_text<S: serde::Serializer>(location: &Location<'_>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(location)
}

/// Never zero, so that a permit's optional one is a single word.
#[derive(Clone, Copy)]
pub(crate) struct HolderId(NonZeroUsize);

impl HolderId {
    fn index(self) -> usize {
        self.0.get() - 1
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub label: Option<Cow<'static, str>>,
    pub location: &'static Location<'static>,
    pub weight: usize,
    pub since: Instant,
    /// The record of a running task, whose type belongs to the layer above.
    pub job: Option<Weak<dyn Any + Send + Sync>>,
}

/// It has its own lock, so that listing holders never delays an admission.
#[derive(Default)]
pub(crate) struct Holders {
    entries: Mutex<Slab<Entry>>,
    /// Those of the gates within this one.
    inner: Mutex<Vec<Weak<Holders>>>,
}

impl Holders {
    pub fn new(outer: Option<&Self>) -> Arc<Self> {
        let holders = Arc::default();
        if let Some(outer) = outer {
            let mut inner = unpoisoned(outer.inner.lock());
            if inner.len() == inner.capacity() {
                inner.retain(|known| known.strong_count() > 0);
            }
            inner.push(Arc::downgrade(&holders));
        }
        holders
    }

    fn entries(&self) -> MutexGuard<'_, Slab<Entry>> {
        unpoisoned(self.entries.lock())
    }

    pub fn insert(&self, entry: Entry) -> HolderId {
        HolderId(NonZeroUsize::MIN.saturating_add(self.entries().insert(entry)))
    }

    pub fn relabel(&self, id: HolderId, label: Cow<'static, str>) {
        self.entries()[id.index()].label = Some(label);
    }

    /// Returns its label.
    pub fn remove(&self, id: HolderId) -> Option<Cow<'static, str>> {
        self.entries().remove(id.index()).label
    }

    /// The running tasks of this gate and of those within it.
    pub fn jobs<J: Any + Send + Sync>(&self) -> Vec<Arc<J>> {
        let mut jobs: Vec<_> = self
            .entries()
            .iter()
            .filter_map(|(_, entry)| entry.job.as_ref()?.upgrade()?.downcast().ok())
            .collect();
        let inner: Vec<_> =
            unpoisoned(self.inner.lock()).iter().filter_map(Weak::upgrade).collect();
        jobs.extend(inner.iter().flat_map(|holders| holders.jobs()));
        jobs
    }

    pub fn list(&self) -> Vec<Holder> {
        let entries: Vec<_> = self.entries().iter().map(|(_, entry)| entry.clone()).collect();
        let now = Instant::now();
        let holder = |Entry { label, location, weight, since, .. }| Holder {
            label,
            age: now.saturating_duration_since(since),
            weight,
            location,
        };
        let mut holders: Vec<_> = entries.into_iter().map(holder).collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.age));
        holders
    }
}
