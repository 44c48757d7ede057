//! Which requests the server has not answered, and so when each permit returns.
//!
//! A transport tells the ledger of every message that it delivers, in either direction. A permit
//! returns when its call is answered, or when the task that the call started is seen to end. Where
//! no end can be seen, its [`Hold`] runs out.

mod hold;

use std::{
    collections::{HashMap, hash_map::Entry},
    time::Duration,
};

use hold::{Durations, Hold};
use tidegate::{Key, Permit, Signal};

use super::message::{Id, Message, Method};

/// Cancelled requests are mostly never answered, so entries without a permit are forgotten once
/// there are this many.
const REMEMBERED: usize = 16_384;

/// The space in which a client's ids are unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Peer {
    /// The one client over stdio.
    Only,
    /// An HTTP session.
    Session(Key),
    /// An HTTP request outside any session. Other clients use the same ids.
    Exchange { caller: Option<Key>, number: u64 },
}

impl Peer {
    /// The space in which its tasks' ids are unique: a task outlives the request that started it.
    fn of_tasks(self) -> Self {
        if let Self::Exchange { .. } = self { Self::Only } else { self }
    }
}

/// Why the HTTP response to a request has ended without its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Silence {
    /// The server did not take the request.
    Refused(Signal),
    /// It said nothing for `call_timeout`.
    TimedOut,
    /// The client can take the stream up again, and the answer may come then.
    Resumable,
    /// No answer will be seen, and the work may go on.
    Lost,
}

/// The requests that bear one id. A correct client has one at a time.
#[derive(Default)]
struct Open {
    /// The answers that are sure to come.
    owed: usize,
    cancelled: bool,
    /// Whether a cancelled request bore the id before, so that an answer may be a late one to that.
    reused: bool,
    /// Whether its stream has ended, and the answer can come only on one that the client resumes.
    awaits_resumption: bool,
    call: Option<Hold>,
    about_task: Option<(Method, Key)>,
}

#[derive(Default)]
pub(super) struct Ledger {
    open: HashMap<(Peer, Id), Open>,
    tasks: HashMap<(Peer, Key), Hold>,
    durations: Durations,
    /// The entries that the last sweep left.
    kept: usize,
}

impl Ledger {
    /// Whether a call with this id is running and wanted.
    pub fn is_running(&self, peer: Peer, id: &Id) -> bool {
        self.open.get(&(peer, id.clone())).is_some_and(|open| open.owed > 0 && open.call.is_some())
    }

    /// The requests that await an answer.
    pub fn unanswered(&self) -> impl Iterator<Item = &(Peer, Id)> {
        self.open.iter().flat_map(|(request, open)| std::iter::repeat_n(request, open.owed))
    }

    /// Notes a client's message as it goes to the server, with its permit if it is a gated call.
    pub fn sent(&mut self, peer: Peer, message: &Message, permit: Option<Permit>, grace: Duration) {
        if let Some(id) = message.cancels() {
            return self.cancel(peer, id, grace);
        }
        let (Some(id), Some(method)) = (&message.id, message.method) else { return };
        self.sweep();
        let open = self.open.entry((peer, id.clone())).or_default();
        if open.owed == 0 {
            *open = Open { reused: open.cancelled, ..Open::default() };
        }
        open.owed += 1;
        open.about_task = message.task.map(|task| (method, task)).filter(|_| open.owed == 1);
        if let Some((permit, tool)) = permit.zip(message.tool.as_deref()) {
            open.call = Some(Hold::new(permit, tool));
        }
    }

    /// The server has been told to stop, and may or may not.
    pub fn cancel(&mut self, peer: Peer, id: &Id, grace: Duration) {
        let Some(open) = self.open.get_mut(&(peer, id.clone())) else { return };
        (open.owed, open.cancelled, open.about_task) = (0, true, None);
        if let Some(hold) = &mut open.call {
            hold.abandon(self.durations.left_for(hold).max(grace));
        }
    }

    /// The caller has left, and the answer is still awaited.
    pub fn abandon(&mut self, peer: Peer, id: &Id) {
        let call = self.open.get_mut(&(peer, id.clone())).and_then(|open| open.call.as_mut());
        call.into_iter().for_each(|hold| hold.abandon(Duration::MAX));
    }

    /// Uses the permit of a call that is running and wanted.
    pub fn with_permit<T>(
        &self,
        peer: Peer,
        id: &Id,
        read: impl FnOnce(&Permit) -> T,
    ) -> Option<T> {
        let open = self.open.get(&(peer, id.clone())).filter(|open| open.owed > 0)?;
        open.call.as_ref()?.with_permit(read)
    }

    pub fn stream_ended(&mut self, peer: Peer, id: &Id, why: Silence, grace: Duration) {
        let Entry::Occupied(mut entry) = self.open.entry((peer, id.clone())) else { return };
        let open = entry.get_mut();
        if why == Silence::Resumable {
            open.awaits_resumption = true;
            return open.call.iter_mut().for_each(|hold| hold.expire_in(Duration::MAX));
        } else if open.owed > 1 {
            return open.owed -= 1;
        }
        let Some(mut hold) = entry.remove().call else { return };
        match why {
            Silence::Refused(signal) => hold.release(signal),
            Silence::TimedOut => hold.expire_in(Duration::ZERO),
            _ => hold.expire_in(self.durations.left_for(&hold).max(grace)),
        }
    }

    /// Nobody will hear of a session's calls and tasks again, so they count as cancelled.
    pub fn end_session(&mut self, peer: Peer, grace: Duration) {
        let calls = self.open.extract_if(|(of, _), _| *of == peer).filter_map(|(_, it)| it.call);
        let tasks = self.tasks.extract_if(|(of, _), _| *of == peer).map(|(_, hold)| hold);
        for mut hold in calls.chain(tasks) {
            hold.abandon(self.durations.left_for(&hold).max(grace));
        }
    }

    /// The server cannot take a session's streams up again, as after a restart.
    pub fn resumption_refused(&mut self, peer: Peer, grace: Duration) {
        let cut_off =
            self.open.iter_mut().filter(|((of, _), open)| *of == peer && open.awaits_resumption);
        for hold in cut_off.filter_map(|(_, open)| open.call.as_mut()) {
            hold.expire_in(self.durations.left_for(hold).max(grace));
        }
    }

    /// The server is gone, and all its work with it.
    pub fn release_all(self) {
        let calls = self.open.into_values().filter_map(|open| open.call);
        calls.chain(self.tasks.into_values()).for_each(|hold| hold.release(Signal::Failed));
    }

    /// Notes a message from the server.
    pub fn heard(&mut self, peer: Peer, message: &Message, grace: Duration) {
        if let Some(id) = message.response_id() {
            self.answered(peer, id, message, grace);
        }
        // The server's own requests may be about tasks that the client runs.
        if message.request_id().is_none() {
            for (task, completed) in &message.ended_tasks {
                self.end_task(peer, *task, *completed);
            }
        }
    }

    fn answered(&mut self, peer: Peer, id: &Id, answer: &Message, grace: Duration) {
        let Some((key, mut open)) = self.open.remove_entry(&(peer, id.clone())) else { return };
        let new_task = answer.task.filter(|_| answer.starts_task);
        if let Some((task, mut hold)) = new_task.and_then(|task| Some((task, open.call.take()?))) {
            hold.expire_in(Duration::MAX);
            self.tasks.insert((peer.of_tasks(), task), hold);
        }

        // With several requests under one id, only the last answer is sure to follow the call's end.
        open.owed = open.owed.saturating_sub(1);
        let maybe_late = open.owed == 0 && std::mem::take(&mut open.reused);
        if let Some(hold) = open.call.as_mut().filter(|_| maybe_late) {
            hold.expire_in(self.durations.left_for(hold).max(grace));
        }
        if open.owed > 0 || (maybe_late && open.call.is_some()) {
            self.open.insert(key, open);
            return;
        }

        if let Some((method, task)) = open.about_task {
            self.task_answered(peer, method, task, answer, grace);
        }
        let Some(mut hold) = open.call else { return };
        if !answer.error {
            return self.finish(hold, !answer.tool_error);
        }
        // Some servers answer a cancellation with an error at once, while the tool works on.
        match open.cancelled.then(|| self.durations.left_for(&hold)) {
            Some(left) if !left.is_zero() => hold.expire_in(left),
            _ => hold.release(Signal::Failed),
        }
    }

    fn task_answered(
        &mut self,
        peer: Peer,
        asked: Method,
        task: Key,
        answer: &Message,
        grace: Duration,
    ) {
        match (asked, answer.error) {
            (Method::AwaitTask, error) => self.end_task(peer, task, !error && !answer.tool_error),
            // The task is unknown or being cancelled, and the client will not ask about it again.
            (Method::GetTask, true) | (Method::CancelTask, false) => {
                if let Some(hold) = self.tasks.get_mut(&(peer.of_tasks(), task)) {
                    hold.abandon(self.durations.left_for(hold).max(grace));
                }
            }
            _ => {}
        }
    }

    fn end_task(&mut self, peer: Peer, task: Key, completed: bool) {
        if let Some(hold) = self.tasks.remove(&(peer.of_tasks(), task)) {
            self.finish(hold, completed);
        }
    }

    fn finish(&mut self, hold: Hold, succeeded: bool) {
        self.durations.record(&hold);
        hold.release(if succeeded { Signal::Success } else { Signal::Failed });
    }

    fn sweep(&mut self) {
        if self.open.len() + self.tasks.len() >= REMEMBERED + 2 * self.kept {
            self.open.retain(|_, open| open.call.as_ref().is_some_and(Hold::is_held));
            self.tasks.retain(|_, hold| hold.is_held());
            self.kept = self.open.len() + self.tasks.len();
        }
    }
}

#[cfg(test)]
mod tests;
