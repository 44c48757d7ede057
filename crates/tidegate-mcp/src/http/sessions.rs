//! What is remembered between the requests to one server.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use http::{Method, request::Parts};
use tidegate::Key;
use tokio::{sync::oneshot, task::JoinHandle};

use super::legacy_session::{LegacySession, LegacySessions};
use crate::{
    ledger::{IdSpace, Ledger},
    message::Id,
};

#[derive(Default)]
pub(super) struct Sessions {
    state: Mutex<SessionState>,
    /// The bytes of request bodies that are in memory and not yet charged to a gate.
    pub uploading: AtomicU64,
    numbers: AtomicU64,
}

#[derive(Default)]
pub(super) struct SessionState {
    pub ledger: Ledger,
    pub legacy: LegacySessions,
    /// The calls at the gate. Removing one cancels it.
    waiting: HashMap<(IdSpace, Id), oneshot::Sender<()>>,
    /// The tasks that read on for callers who have left, and who may resume the stream.
    pub readers: Vec<(IdSpace, JoinHandle<()>)>,
}

impl SessionState {
    /// Cancels a waiting call, and returns whether there was one.
    ///
    /// Outside a session, nothing says whose request a cancellation is for. It is taken to be for
    /// the only open one with its id and its caller's key, if there is only one.
    pub fn cancel_waiting(&mut self, space: IdSpace, id: &Id) -> bool {
        let mut call = (space, id.clone());
        if let IdSpace::Sessionless { caller: canceller, .. } = space {
            let could_be_meant = |(of, open): &&(IdSpace, Id)| {
                matches!(of, IdSpace::Sessionless { caller, .. } if *caller == canceller)
                    && open == id
            };
            let running: Vec<_> =
                self.ledger.unanswered().filter(could_be_meant).cloned().collect();
            running.iter().for_each(|(of, id)| self.ledger.may_be_cancelled(*of, id));
            match self.waiting.keys().filter(could_be_meant).collect::<Vec<_>>()[..] {
                [only] if running.is_empty() => call = only.clone(),
                _ => return false,
            }
        }
        self.waiting.remove(&call).is_some()
    }

    /// Cancels all the calls of a session, both those that wait and those that run.
    pub fn end_session(&mut self, space: IdSpace) {
        self.waiting.retain(|(of, _), _| *of != space);
        self.ledger.end_session(space);
    }
}

/// A call's entry among the waiting, removed on drop.
pub(super) struct WaitingCall {
    sessions: Arc<Sessions>,
    call: (IdSpace, Id),
    cancelled: oneshot::Receiver<()>,
}

impl WaitingCall {
    /// `None` if an open call has the same id.
    pub fn begin(sessions: &Arc<Sessions>, space: IdSpace, id: &Id) -> Option<Self> {
        let (mut state, call) = (sessions.lock(), (space, id.clone()));
        if state.waiting.contains_key(&call) || state.ledger.is_running(space, id) {
            return None;
        }
        let (entry, cancelled) = oneshot::channel();
        state.waiting.insert(call.clone(), entry);
        Some(Self { sessions: sessions.clone(), call, cancelled })
    }

    /// Cancel-safe.
    pub async fn cancelled(&mut self) {
        let _ = (&mut self.cancelled).await;
    }

    /// Removes the entry and does `next` under one lock, so that a cancellation finds the call
    /// either here or in the ledger. `None` if one came first.
    pub fn end(&mut self, next: impl FnOnce(&mut Ledger)) -> Option<()> {
        let mut state = self.sessions.lock();
        // After a cancellation, the entry may be a later call's.
        (self.cancelled.try_recv() == Err(oneshot::error::TryRecvError::Empty)).then(|| {
            state.waiting.remove(&self.call);
            next(&mut state.ledger);
        })
    }
}

impl Drop for WaitingCall {
    fn drop(&mut self) {
        self.end(|_| {});
    }
}

impl Sessions {
    pub fn lock(&self) -> MutexGuard<'_, SessionState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether no request has come.
    pub fn is_unused(&self) -> bool {
        self.numbers.load(Relaxed) == 0
    }

    pub fn fresh_number(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed)
    }

    /// The space of a request's ids, and its session if that is of the HTTP+SSE transport.
    pub fn find(&self, head: &Parts, caller: Option<Key>) -> (IdSpace, Option<LegacySession>) {
        let number = self.fresh_number();
        // The path is part of a session's name: at any other, the server does not know the session,
        // and its 404 says nothing of the session's calls.
        if let Some(session) = head.headers.get("mcp-session-id") {
            let name = [session.as_bytes(), b"\n", head.uri.path().as_bytes()].concat();
            return (IdSpace::Session(name[..].into()), None);
        }
        let is_post = head.method == Method::POST;
        match is_post.then(|| self.lock().legacy.find(&head.uri).cloned()).flatten() {
            Some(session) => (session.space, Some(session)),
            None => (IdSpace::Sessionless { caller, number }, None),
        }
    }

    /// Lets go of the streams that a client had left. A server refuses to resume one that is in use.
    pub async fn stop_reading_for(&self, space: IdSpace) {
        let readers: Vec<_> = self.lock().readers.extract_if(.., |(of, _)| *of == space).collect();
        for (_, reader) in readers {
            reader.abort();
            let _ = reader.await;
        }
    }
}
