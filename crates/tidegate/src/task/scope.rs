//! Tasks that the code which started them waits for.

use std::{
    fmt,
    panic::Location,
    sync::{Arc, Mutex},
};

use futures_util::FutureExt;
use slab::Slab;
use tokio::sync::Notify;
use tracing::Instrument;

use super::{
    CallError, Panic, Task,
    admission::Applicant,
    runner::{Runner, Work},
};
use crate::{
    Gate, Rejected, Request,
    holders::ListedTask,
    job::{End, Job},
    sync::unpoisoned,
};

impl Gate {
    /// Runs `body`, which may spawn any number of gated tasks, and then waits for all of them,
    /// whatever `body` returned.
    ///
    /// Its tasks wait for their turn, and through pauses, beyond `max_wait` and the queue's bound.
    /// A gate under [`Policy::Shed`](crate::Policy::Shed) still refuses them.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tidegate::Rejected> {
    /// let gate = tidegate::Gate::new(4);
    /// gate.scope(async |scope| {
    ///     for page in 0..100 {
    ///         scope.spawn(async move { println!("fetching page {page}") }).await?.detach();
    ///     }
    ///     Ok::<_, tidegate::Rejected>(())
    /// })
    /// .await?;
    /// assert_eq!(gate.stats().in_flight, 0);
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// Once all its tasks have ended, if one panicked and its handle was not awaited.
    ///
    /// # Cancel safety
    ///
    /// Dropping it starts nothing more, and abandons its tasks: the gate's
    /// [`on_abandon`](crate::Builder::on_abandon) applies, and each keeps its permit until it ends.
    pub fn scope<B, F>(&self, body: B) -> impl Future<Output = F::Output> + use<B, F>
    where
        B: FnOnce(TaskScope) -> F,
        F: Future,
    {
        self.request().scope(body)
    }
}

impl Request {
    /// As [`Gate::scope`], with this request for each task. Its timeout starts with the scope, and
    /// no task starts after it.
    pub async fn scope<B, F>(self, body: B) -> F::Output
    where
        B: FnOnce(TaskScope) -> F,
        F: Future,
    {
        let mut template = Applicant::new(self, Location::caller(), crate::job::current());
        template.start_clock();
        let shared = Arc::new(Shared { template, tasks: Mutex::default(), emptied: Notify::new() });
        let _abandon_the_rest = Closing(&shared);
        let value = body(TaskScope(shared.clone())).await;
        while !unpoisoned(shared.tasks.lock()).running.is_empty() {
            shared.emptied.notified().await;
        }
        let unseen =
            unpoisoned(shared.tasks.lock()).panics.iter().find(|panic| !panic.was_seen()).cloned();
        if let Some(panic) = unseen {
            panic!("a task in the scope panicked: {}", panic.message());
        }
        value
    }
}

struct Shared {
    template: Applicant,
    tasks: Mutex<Tasks>,
    emptied: Notify,
}

#[derive(Default)]
struct Tasks {
    running: Slab<Arc<Job>>,
    panics: Vec<Panic>,
    closed: bool,
}

struct Closing<'a>(&'a Shared);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        let mut tasks = unpoisoned(self.0.tasks.lock());
        tasks.closed = true;
        let running: Vec<_> = tasks.running.iter().map(|(_, job)| job.clone()).collect();
        drop(tasks);
        running.iter().for_each(|job| _ = job.abandon(None));
    }
}

/// A task's entry in its scope, removed on drop.
struct Member(Arc<Shared>, usize);

impl Drop for Member {
    fn drop(&mut self) {
        let mut tasks = unpoisoned(self.0.tasks.lock());
        let (_job, emptied) = (tasks.running.remove(self.1), tasks.running.is_empty());
        drop(tasks);
        if emptied {
            self.0.emptied.notify_one();
        }
    }
}

/// Spawns tasks within [`Gate::scope`]. A task spawned after the scope has ended is cancelled.
#[derive(Clone)]
pub struct TaskScope(Arc<Shared>);

impl TaskScope {
    /// As [`Gate::spawn`]. The scope waits for the task whether or not its handle is kept.
    ///
    /// # Errors
    ///
    /// If the gate sheds or is closed, or the scope's deadline has passed.
    #[track_caller]
    pub fn spawn<F>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<Task<F::Output>, Rejected>> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let template = &self.0.template;
        let mut request = template.request.clone();
        request.options.label =
            template.origin.label.clone().map(|label| (label, template.origin.location));
        self.spawn_with(request, work)
    }

    /// [`spawn`](Self::spawn) with a request of its own, on any gate. The scope's deadline holds too,
    /// and so do its key and priority unless the request has its own.
    ///
    /// # Errors
    ///
    /// As for `spawn`.
    #[track_caller]
    pub fn spawn_with<F>(
        &self,
        request: Request,
        work: F,
    ) -> impl Future<Output = Result<Task<F::Output>, Rejected>> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let shared = self.0.clone();
        let mut applicant =
            shared.template.member(request, Location::caller(), crate::job::current());
        async move {
            let job = applicant.admit().await?;
            let run = Work::new(Runner::new(job.clone(), End::Aborted), work, |_| None);
            let mut tasks = unpoisoned(shared.tasks.lock());
            let (id, is_closed) = (tasks.running.insert(job.clone()), tasks.closed);
            drop(tasks);
            if is_closed {
                job.abort();
            }
            let member = Member(shared, id);
            // An async block would have room for the work twice.
            let task = run.map(move |result| {
                if let Err(CallError::Panicked(panic)) = &result {
                    unpoisoned(member.0.tasks.lock()).panics.push(panic.clone());
                }
                drop(member);
                result
            });
            Ok(Task { job, join: tokio::spawn(task.in_current_span()), awaited: false })
        }
    }
}

impl fmt::Debug for TaskScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskScope")
            .field("gate", &self.0.template.request.gate.name())
            .finish_non_exhaustive()
    }
}
