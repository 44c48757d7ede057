//! Who holds a gate's permits, for finding out why it is stuck.

use std::{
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
    /// The slots that it holds: none if it runs on its parent's, or has been taken for hung.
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

/// What the list needs of a task's record, whose type belongs to the layer above.
pub(crate) trait ListedTask: Send + Sync {
    /// `None` while it runs no call.
    fn describe(&self, now: Instant) -> Option<Holder>;

    /// Stops its work at the next poll. Returns whether it was running.
    fn abort(&self) -> bool;
}

#[derive(Clone)]
pub(crate) enum Entry {
    Permit {
        label: Cow<'static, str>,
        location: &'static Location<'static>,
        weight: usize,
        since: Instant,
    },
    Task(Weak<dyn ListedTask>),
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

    pub fn relabel(&self, id: HolderId, new: Cow<'static, str>) {
        if let Entry::Permit { label, .. } = &mut self.entries()[id.index()] {
            *label = new;
        }
    }

    /// Returns a permit's label.
    pub fn remove(&self, id: HolderId) -> Option<Cow<'static, str>> {
        match self.entries().remove(id.index()) {
            Entry::Permit { label, .. } => Some(label),
            Entry::Task(_) => None,
        }
    }

    /// A copy, because a task that is dropped takes the list's lock.
    fn snapshot(&self) -> Vec<Entry> {
        self.entries().iter().map(|(_, entry)| entry.clone()).collect()
    }

    /// Aborts the tasks of this gate and of those within it. Returns whether any was running.
    pub fn abort_tasks(&self) -> bool {
        let inner: Vec<_> =
            unpoisoned(self.inner.lock()).iter().filter_map(Weak::upgrade).collect();
        let own = self.snapshot().into_iter().filter_map(|entry| match entry {
            Entry::Task(task) => Some(task.upgrade()?.abort()),
            Entry::Permit { .. } => None,
        });
        own.chain(inner.iter().map(|it| it.abort_tasks())).filter(|ran| *ran).count() > 0
    }

    pub fn list(&self) -> Vec<Holder> {
        let (entries, now) = (self.snapshot(), Instant::now());
        let describe = |entry| match entry {
            Entry::Permit { label, location, weight, since } => {
                let age = now.saturating_duration_since(since);
                Some(Holder { label: Some(label), age, weight, location })
            }
            Entry::Task(task) => task.upgrade()?.describe(now),
        };
        let mut holders: Vec<_> = entries.into_iter().filter_map(describe).collect();
        holders.sort_by_key(|holder| std::cmp::Reverse(holder.age));
        holders
    }
}
