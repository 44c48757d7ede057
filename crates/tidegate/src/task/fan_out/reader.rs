//! Reading a fan-out's input, no further ahead than is of use.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    task::{Context, Poll},
};

use super::{
    builder::Options,
    input::Input,
    lines::{LineId, LineWaker, Pending},
    state::{FanOutState, Shared},
};
use crate::{Request, task::admission::Applicant, warnings::Warning};

/// Enough for the other gates to go on past a long run of items for a full one.
const MOST_READ_AHEAD: usize = 1024;
const LEAST_READ_AHEAD: usize = 32;
/// With one key in twenty paused, the rest go on for over a million items. It is about 20 MB.
const MOST_SET_ASIDE: usize = 65_536;
/// Items that are backing off do not use up the read-ahead, or a few failures would stall a batch.
const MOST_BACKING_OFF: usize = 1024;
/// A range can know its length and still be too long to have an outcome for each item.
const MOST_LEFTOVERS: usize = 1 << 22;

pub(super) struct Reader<In, T, E, R> {
    /// `None` once it has run out.
    input: Option<In>,
    /// Items that were added while the fan-out ran. They come after the input's that are ready.
    pub added: VecDeque<T>,
    route: Option<R>,
    /// How many items have been read.
    pub read: usize,
    read_ahead: usize,
    /// How many more may wait if later ones have overtaken them.
    set_aside: usize,
    copy_to_keep: Option<fn(&T) -> T>,
    /// The copies, by index, of the items whose outcome has not been delivered.
    kept: BTreeMap<usize, T>,
    /// Empty between polls.
    batch: Vec<Pending<T, E>>,
}

impl<In: Input<Item = T>, T, E, R: FnMut(&T) -> Request> Reader<In, T, E, R> {
    pub fn new(input: In, route: Option<R>, options: &Options<T, E>) -> Self {
        let read_ahead = options.read_ahead.unwrap_or_else(|| {
            if route.is_some() || options.in_order {
                return MOST_READ_AHEAD;
            }
            let limit = options.whole.gate.core().rules(tidegate_core::Rules::limit);
            (2 * limit).clamp(LEAST_READ_AHEAD, MOST_READ_AHEAD)
        });
        let sets_aside = route.is_some() && options.read_ahead.is_none();
        Self {
            input: Some(input),
            added: VecDeque::new(),
            route,
            read: 0,
            read_ahead,
            set_aside: if sets_aside { MOST_SET_ASIDE } else { 0 },
            copy_to_keep: options.copy_to_keep,
            kept: BTreeMap::new(),
            batch: Vec::new(),
        }
    }

    pub fn has_read_all(&self) -> bool {
        self.input.is_none() && self.added.is_empty()
    }

    /// Whether what is left of the input is known to be short enough to have an outcome for each item.
    pub fn is_length_known(&self) -> bool {
        let is_known = |(least, most)| most == Some(least) && least <= MOST_LEFTOVERS;
        self.input.as_ref().map(In::size_hint).is_none_or(is_known)
    }

    pub fn take_unread(&mut self) -> Option<In::Unread> {
        self.input.take().map(In::into_unread)
    }

    #[inline]
    pub fn take_kept(&mut self, index: usize) -> Option<T> {
        self.copy_to_keep.and_then(|_| self.kept.remove(&index))
    }

    /// How many more items may be read. Of those read so far, `delivered` have been given to the
    /// caller, and `collected` more have outcomes that are ready for it.
    pub fn room<O>(
        &self,
        state: &FanOutState<T, O, E>,
        delivered: usize,
        collected: usize,
    ) -> usize {
        let busy = state.workers.len() + state.backing_off.len().min(MOST_BACKING_OFF);
        let idle = (self.read - delivered).saturating_sub(busy);
        let not_overtaken = self.read.saturating_sub(state.reached) + collected;
        (self.read_ahead.saturating_add(self.set_aside).saturating_sub(idle))
            .min(self.read_ahead.saturating_sub(not_overtaken))
    }

    #[inline]
    fn poll_input(&mut self, cx: &mut Context<'_>) -> Option<T> {
        match self.input.as_mut()?.poll_item(cx) {
            Poll::Ready(Some(item)) => return Some(item),
            Poll::Ready(None) => self.input = None,
            Poll::Pending => {}
        }
        None
    }

    #[inline]
    fn number(&mut self, item: &T) -> usize {
        if let Some(copy) = self.copy_to_keep {
            self.kept.insert(self.read, copy(item));
        }
        self.read += 1;
        self.read - 1
    }

    /// Reads up to `room` items into their lines, and returns the lines that are new.
    pub fn fill<F, O>(
        &mut self,
        shared: &Shared<T, F, O, E>,
        room: usize,
        cx: &mut Context<'_>,
    ) -> Vec<Arc<LineWaker>> {
        while self.batch.len() < room
            && let Some(item) = self.poll_input(cx).or_else(|| self.added.pop_front())
        {
            let own = self.route.as_mut().map(|route| own_applicant(&shared.whole, route(&item)));
            let index = self.number(&item);
            self.batch.push(Pending { index, item, own, retry: None });
        }
        if self.batch.is_empty() {
            return Vec::new();
        }
        let (mut state, batch) = (shared.lock(), self.batch.drain(..));
        if !state.is_running() {
            drop(state);
            batch.for_each(|pending| shared.finish(pending.give_up(None)));
            return Vec::new();
        }
        if self.route.is_none() {
            return Vec::from_iter(state.lines.extend(LineId::of(&shared.whole), batch));
        }
        batch
            .filter_map(|it| state.lines.extend(LineId::of(shared.applicant(&it.own)), [it]))
            .collect()
    }

    /// After the end: an item that was added, or one of an input whose length is known.
    pub fn leftover(&mut self, cx: &mut Context<'_>) -> Option<(usize, T)> {
        let item = self.is_length_known().then(|| self.poll_input(cx)).flatten();
        let item = item.or_else(|| self.added.pop_front())?;
        Some((self.number(&item), item))
    }
}

/// An item's own request, held to the fan-out's options and to the limit of the fan-out's gate.
fn own_applicant(whole: &Applicant, request: Request) -> Box<Applicant> {
    let mut own = whole.member(request, whole.origin.location, whole.origin.parent.clone());
    let (gate, own_gate) = (whole.gate(), own.gate());
    if !Arc::ptr_eq(&gate.tree, &own_gate.tree) {
        own.also = Some(Box::new(whole.clone()));
    } else if !own_gate.and_outer_gates().any(|outer| outer.is(gate))
        && gate.warnings.is_first(Warning::Bypassed)
    {
        tracing::warn!(
            gate = ?gate.name, item_gate = ?own_gate.name, started_at = %whole.origin.location,
            "a fan-out's limit does not hold for an item at a related gate that is not within its own"
        );
    }
    Box::new(own)
}
