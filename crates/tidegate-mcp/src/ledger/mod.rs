//! Which requests the server has not answered, and so when each permit returns.
//!
//! A transport tells the ledger of every message that it delivers, in either direction. A permit
//! returns when its call is answered, or when the task that the call started is seen to end. Where
//! no end can be seen, the timer of its [`RunningCall`] returns it.

mod running_call;

use std::{
    collections::{HashMap, hash_map::Entry},
    time::Duration,
};

pub(crate) use running_call::RunningCall;
use tidegate::{Key, Permit, Signal};

use crate::message::{Id, Message, Method};

/// Cancelled requests are mostly never answered, so entries without a permit are forgotten once
/// there are this many.
const REMEMBERED: usize = 16_384;
/// A long id counts as one more entry for each this many bytes, which is about an entry's size.
const ID_BYTES_PER_ENTRY: usize = 128;

/// The space in which a client's ids are unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IdSpace {
    /// The one client's over stdio. Over HTTP, that of the tasks that no session has.
    Global,
    /// A session of Streamable HTTP.
    Session(Key),
    /// A session of the HTTP+SSE transport.
    LegacySession(u64),
    /// One HTTP request outside any session. Other clients use the same ids.
    Sessionless { caller: Option<Key>, number: u64 },
}

impl IdSpace {
    /// The space in which its tasks' ids are unique: a task outlives the request that started it.
    fn of_tasks(self) -> Self {
        if let Self::Sessionless { .. } = self { Self::Global } else { self }
    }
}

/// How the HTTP response to a request has ended without its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamEnd {
    /// The server is not working on the request: it refused it, or its answer could not be read.
    Finished(Signal),
    /// It said nothing for `call_timeout`.
    TimedOut,
    /// The client can take the stream up again, and the answer may come then.
    Resumable,
    /// No answer will be seen, and the work may go on.
    Lost,
}

/// The requests that bear one id. A correct client has one at a time.
#[derive(Default)]
struct OpenRequest {
    /// The answers that are sure to come.
    owed: usize,
    cancelled: bool,
    /// Whether a cancelled request bore the id before, so that an answer may be a late one to that.
    reused: bool,
    /// Whether its stream has ended, and the answer can come only on one that the client resumes.
    awaits_resumption: bool,
    call: Option<RunningCall>,
    about_task: Option<(Method, Key)>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    open: HashMap<(IdSpace, Id), OpenRequest>,
    tasks: HashMap<(IdSpace, Key), RunningCall>,
    /// The ids of cancelled calls by their progress tokens, since progress shows that one runs on.
    cancelled_by_token: HashMap<(IdSpace, Id), Id>,
    /// The entries that the last sweep left.
    kept: usize,
    /// What the long ids since the last sweep count for.
    long_ids: usize,
}

impl Ledger {
    /// Whether an answer with this id may come.
    pub fn is_open(&self, space: IdSpace, id: &Id) -> bool {
        self.open.contains_key(&(space, id.clone()))
    }

    /// Whether a call with this id is running and wanted.
    pub fn is_running(&self, space: IdSpace, id: &Id) -> bool {
        self.open.get(&(space, id.clone())).is_some_and(|open| open.owed > 0 && open.call.is_some())
    }

    /// The requests that await an answer.
    pub fn unanswered(&self) -> impl Iterator<Item = &(IdSpace, Id)> {
        self.open.iter().flat_map(|(request, open)| std::iter::repeat_n(request, open.owed))
    }

    /// Uses the permit of a call that is running and wanted.
    pub fn with_permit<T>(
        &self,
        space: IdSpace,
        id: &Id,
        read: impl FnOnce(&Permit) -> T,
    ) -> Option<T> {
        let open = self.open.get(&(space, id.clone())).filter(|open| open.owed > 0)?;
        open.call.as_ref()?.with_permit(read)
    }

    /// Notes a client's message as it goes to the server. A gated call comes with its permit.
    pub fn sent(&mut self, space: IdSpace, message: &Message, call: Option<RunningCall>) {
        if let Some(id) = message.cancels() {
            return self.cancel(space, id);
        }
        let (Some(id), Some(method)) = (&message.id, message.method) else { return };
        let token_size = message.progress_token.as_ref().map_or(0, Id::size);
        self.long_ids += (id.size() + token_size) / ID_BYTES_PER_ENTRY;
        self.sweep();
        let open = self.open.entry((space, id.clone())).or_default();
        if open.owed == 0 {
            *open = OpenRequest { reused: open.cancelled, ..OpenRequest::default() };
        }
        open.owed += 1;
        open.about_task = message.task.map(|task| (method, task)).filter(|_| open.owed == 1);
        if call.is_some() {
            open.call = call;
        }
    }

    /// The server has been told to stop, and may or may not.
    pub fn cancel(&mut self, space: IdSpace, id: &Id) {
        let Some(open) = self.open.get_mut(&(space, id.clone())) else { return };
        (open.owed, open.cancelled, open.about_task) = (0, true, None);
        let Some(call) = &mut open.call else { return };
        call.cancel();
        if let Some(token) = call.progress_token.take() {
            self.cancelled_by_token.insert((space, token), id.clone());
        }
    }

    /// A cancellation may be for this request, so an error in answer may not mean that it has ended.
    pub fn may_be_cancelled(&mut self, space: IdSpace, id: &Id) {
        self.open.entry((space, id.clone())).and_modify(|open| open.cancelled = true);
    }

    /// The caller has left, and the answer is still awaited. Returns for how long.
    pub fn abandon(&mut self, space: IdSpace, id: &Id) -> Duration {
        self.call(space, id).map_or(Duration::ZERO, RunningCall::abandon)
    }

    pub fn stream_ended(&mut self, space: IdSpace, id: &Id, how: StreamEnd) {
        let Entry::Occupied(mut entry) = self.open.entry((space, id.clone())) else { return };
        let open = entry.get_mut();
        if how == StreamEnd::Resumable {
            open.awaits_resumption = true;
            return open.call.iter_mut().for_each(RunningCall::await_news);
        } else if open.owed > 1 {
            return open.owed -= 1;
        }
        let OpenRequest { call: Some(mut call), cancelled, .. } = entry.remove() else { return };
        match how {
            StreamEnd::Finished(signal) if !cancelled => call.release(signal),
            StreamEnd::TimedOut => call.give_up(),
            _ => call.lose_sight(),
        }
    }

    /// Nobody will hear of a session's calls and tasks again, so they count as cancelled.
    pub fn end_session(&mut self, space: IdSpace) {
        let calls = self.open.extract_if(|(of, _), _| *of == space).filter_map(|(_, it)| it.call);
        let tasks = self.tasks.extract_if(|(of, _), _| *of == space).map(|(_, task)| task);
        calls.chain(tasks).for_each(|mut call| call.cancel());
    }

    /// The server says that it does not know a session, as after a restart. That may be one
    /// replica's word, or be meant for a stranger, so a call whose stream is open is not affected.
    pub fn session_not_found(&mut self, space: IdSpace) {
        self.resumption_refused(space);
        let tasks = self.tasks.iter_mut().filter(|((of, _), _)| *of == space);
        tasks.for_each(|(_, task)| task.lose_sight());
    }

    /// The server cannot take a session's streams up again.
    pub fn resumption_refused(&mut self, space: IdSpace) {
        let cut_off =
            self.open.iter_mut().filter(|((of, _), open)| *of == space && open.awaits_resumption);
        cut_off.filter_map(|(_, open)| open.call.as_mut()).for_each(RunningCall::lose_sight);
    }

    /// The server has begun an answer, so its work is done, but the client will not get it.
    pub fn answer_was_cut_short(&mut self, space: IdSpace, id: &Id) {
        let open = self.open.get_mut(&(space, id.clone())).filter(|open| open.owed == 1);
        if let Some(call) = open.and_then(|open| open.call.take()) {
            call.release(Signal::Failed);
        }
    }

    /// The server wrote something unreadable, which may have been any running call's answer.
    pub fn answer_may_be_lost(&mut self) {
        let calls = self.open.values_mut().filter_map(|open| open.call.as_mut());
        calls.for_each(RunningCall::await_news);
    }

    /// The server is gone, and all its work with it.
    pub fn release_all(self) {
        let calls = self.open.into_values().filter_map(|open| open.call);
        calls.chain(self.tasks.into_values()).for_each(|call| call.release(Signal::Failed));
    }

    /// Notes a message from the server.
    pub fn heard(&mut self, space: IdSpace, message: &Message) {
        // The server's own requests may be about tasks that the client runs.
        if message.request_id().is_some() {
            return;
        }
        if let Some(token) = message.progress_of.clone()
            && let Some(id) = self.cancelled_by_token.get(&(space, token)).cloned()
        {
            self.call(space, &id).map(RunningCall::seen_running);
        }
        let asked = message.response_id().and_then(|id| self.answered(space, id, message));
        for (task, completed) in &message.ended_tasks {
            self.end_task(space, *task, *completed);
        }
        match (asked, message.error) {
            (Some((Method::AwaitTask, task)), error) => {
                self.end_task(space, task, !error && !message.tool_error);
            }
            // The task is unknown or being cancelled, and the client will not ask about it again.
            (Some((Method::GetTask, task)), true) | (Some((Method::CancelTask, task)), false) => {
                self.tasks.get_mut(&(space.of_tasks(), task)).map(RunningCall::cancel);
            }
            _ => {
                let task = message.task.and_then(|it| self.tasks.get_mut(&(space.of_tasks(), it)));
                task.map(RunningCall::seen_running);
            }
        }
    }

    /// Returns what the request asked about a task, if it did.
    fn answered(&mut self, space: IdSpace, id: &Id, answer: &Message) -> Option<(Method, Key)> {
        let (key, mut open) = self.open.remove_entry(&(space, id.clone()))?;
        let new_task = answer.task.filter(|_| answer.starts_task);
        if let Some((task, mut call)) = new_task.and_then(|task| Some((task, open.call.take()?))) {
            call.await_news();
            self.tasks.insert((space.of_tasks(), task), call);
        }

        // With several requests under one id, only the last answer is sure to follow the call's end.
        open.owed = open.owed.saturating_sub(1);
        let maybe_late = open.owed == 0 && std::mem::take(&mut open.reused);
        if let Some(call) = open.call.as_mut().filter(|_| maybe_late) {
            call.lose_sight();
        }
        if open.owed > 0 || (maybe_late && open.call.is_some()) {
            self.open.insert(key, open);
            return None;
        }

        let failed = answer.error || answer.tool_error;
        match open.call {
            // Some servers answer a cancellation with an error at once, while the tool works on.
            Some(mut call) if failed && open.cancelled => call.lose_sight(),
            // Only a call that did its work shows how long its tool takes.
            Some(call) if failed || answer.needs_input => call.release(Signal::Failed),
            Some(call) => call.release(Signal::Success),
            None => {}
        }
        open.about_task
    }

    fn end_task(&mut self, space: IdSpace, task: Key, completed: bool) {
        if let Some(call) = self.tasks.remove(&(space.of_tasks(), task)) {
            call.release(if completed { Signal::Success } else { Signal::Failed });
        }
    }

    fn call(&mut self, space: IdSpace, id: &Id) -> Option<&mut RunningCall> {
        self.open.get_mut(&(space, id.clone()))?.call.as_mut()
    }

    fn entries(&self) -> usize {
        self.open.len() + self.tasks.len() + self.cancelled_by_token.len()
    }

    fn sweep(&mut self) {
        if self.entries() + self.long_ids >= REMEMBERED + 2 * self.kept {
            self.open.retain(|_, open| open.call.as_ref().is_some_and(RunningCall::has_permit));
            self.tasks.retain(|_, task| task.has_permit());
            let is_open = |space, id: &Id| self.open.contains_key(&(space, id.clone()));
            self.cancelled_by_token.retain(|(space, _), id| is_open(*space, id));
            (self.kept, self.long_ids) = (self.entries(), 0);
        }
    }
}

#[cfg(test)]
mod tests;
