//! What is remembered between the requests to one gate's server.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use http::HeaderMap;
use tidegate::Key;
use tokio::{sync::oneshot, task::JoinHandle};

use crate::{
    ledger::{Ledger, Peer},
    message::Id,
};

#[derive(Default)]
pub(super) struct Books {
    state: Mutex<State>,
    /// The bytes of large bodies that are in memory and not yet charged to the gate.
    pub uploading: AtomicU64,
    exchanges: AtomicU64,
}

#[derive(Default)]
pub(super) struct State {
    pub ledger: Ledger,
    /// The calls at the gate. Removing one cancels it.
    waiting: HashMap<(Peer, Id), oneshot::Sender<()>>,
    /// The tasks that read on for callers who have left, and who may resume the stream.
    pub readers: Vec<(Peer, JoinHandle<()>)>,
}

impl State {
    /// Cancels a waiting call, and returns whether there was one.
    ///
    /// Outside a session, nothing says whose request a cancellation is for. It is taken to be for
    /// the only open one with its id and its caller's key, if there is only one.
    pub fn cancel_waiting(&mut self, peer: Peer, id: &Id) -> bool {
        let mut call = (peer, id.clone());
        if let Peer::Exchange { caller: canceller, .. } = peer {
            let could_be_meant = |(of, open): &&(Peer, Id)| {
                matches!(of, Peer::Exchange { caller, .. } if *caller == canceller) && open == id
            };
            let open = self.waiting.keys().chain(self.ledger.unanswered());
            let [only] = open.filter(could_be_meant).collect::<Vec<_>>()[..] else { return false };
            call = only.clone();
        }
        self.waiting.remove(&call).is_some()
    }
}

/// A call's entry among the waiting, removed on drop.
pub(super) struct Waiting {
    books: Arc<Books>,
    call: (Peer, Id),
    cancelled: oneshot::Receiver<()>,
}

impl Waiting {
    /// `None` if an open call has the same id.
    pub fn begin(books: &Arc<Books>, peer: Peer, id: &Id) -> Option<Self> {
        let (mut state, call) = (books.lock(), (peer, id.clone()));
        if state.waiting.contains_key(&call) || state.ledger.is_running(peer, id) {
            return None;
        }
        let (entry, cancelled) = oneshot::channel();
        state.waiting.insert(call.clone(), entry);
        Some(Self { books: books.clone(), call, cancelled })
    }

    /// Cancel-safe.
    pub async fn cancelled(&mut self) {
        let _ = (&mut self.cancelled).await;
    }

    /// Removes the entry and does `next` under one lock, so that a cancellation finds the call
    /// either here or in the ledger. `None` if one came first.
    pub fn end(&mut self, next: impl FnOnce(&mut Ledger)) -> Option<()> {
        let mut state = self.books.lock();
        // After a cancellation, the entry may be a later call's.
        (self.cancelled.try_recv() == Err(oneshot::error::TryRecvError::Empty)).then(|| {
            state.waiting.remove(&self.call);
            next(&mut state.ledger);
        })
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.end(|_| {});
    }
}

impl Books {
    /// They go by the gate's name, because a task that one route started may be seen to end on
    /// another, or on the route that a reload has put in its place.
    pub fn of(gate: &str) -> Arc<Self> {
        static ALL: Mutex<Vec<(String, Weak<Books>)>> = Mutex::new(Vec::new());
        let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|(_, books)| books.strong_count() > 0);
        let mut known = all.iter().filter(|(name, _)| name == gate);
        known.find_map(|(_, books)| books.upgrade()).unwrap_or_else(|| {
            let books = Arc::default();
            all.push((gate.into(), Arc::downgrade(&books)));
            books
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn peer(&self, headers: &HeaderMap, caller: Option<Key>) -> Peer {
        match headers.get("mcp-session-id") {
            Some(session) => Peer::Session(session.into()),
            None => Peer::Exchange { caller, number: self.exchanges.fetch_add(1, Relaxed) },
        }
    }

    /// Lets go of the streams that a client had left. A server refuses to resume one that is in use.
    pub async fn stop_reading_for(&self, peer: Peer) {
        let readers: Vec<_> = self.lock().readers.extract_if(.., |(of, _)| *of == peer).collect();
        for (_, reader) in readers {
            reader.abort();
            let _ = reader.await;
        }
    }
}
