//! Who polls a fan-out's workers and its driver: the runtime, or the parent.

use std::{
    future::poll_fn,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Wake},
};

use tracing::Instrument;

use super::{
    driver::{Driver, serve_line},
    item_fn::ItemFn,
    lines::LineWaker,
    state::{Asker, Shared},
    worker::Worker,
    worker_set::WorkerSet,
};

type SpawnWorker<T, F, Fut, O, E> = fn(&Shared<T, F, O, E>, Worker<T, F, Fut, O, E>);
type SpawnDriver<T, F, O, E> = fn(Arc<Shared<T, F, O, E>>);

pub(super) enum Calls<T, F, Fut, O, E> {
    /// The functions are made where the types are known to be `Send` and `'static`.
    Spawned {
        spawn_worker: SpawnWorker<T, F, Fut, O, E>,
        /// `None` once the driver runs. It is started when it is first needed.
        spawn_driver: Option<SpawnDriver<T, F, O, E>>,
    },
    InPlace {
        workers: WorkerSet<Worker<T, F, Fut, O, E>>,
        driver: Driver,
    },
}

impl<T, F, Fut, O, E> Calls<T, F, Fut, O, E>
where
    F: ItemFn<T, Call = Fut>,
    Fut: Future<Output = Result<O, E>>,
{
    pub fn spawned() -> Self
    where
        T: Send + 'static,
        F: Send + Sync + 'static,
        Fut: Send + 'static,
        O: Send + 'static,
        E: Send + 'static,
    {
        let spawn_worker: SpawnWorker<T, F, Fut, O, E> = |shared, worker| {
            tokio::spawn(worker.instrument(shared.span.clone()));
        };
        let spawn_driver: SpawnDriver<T, F, O, E> = |shared| {
            let (span, mut driver) = (shared.span.clone(), Driver::default());
            let shared = EndOnDrop(shared);
            let drive = poll_fn(move |cx| {
                let EndOnDrop(shared) = &shared;
                driver.drive(shared, cx, &mut |worker: Worker<T, F, Fut, O, E>| {
                    tokio::spawn(worker.in_current_span());
                });
                if shared.lock().is_running() { Poll::Pending } else { Poll::Ready(()) }
            });
            tokio::spawn(drive.instrument(span));
        };
        Self::Spawned { spawn_worker, spawn_driver: Some(spawn_driver) }
    }

    pub fn in_place() -> Self {
        Self::InPlace { workers: WorkerSet::default(), driver: Driver::default() }
    }

    /// Sees to the lines that the parent has just made.
    pub fn serve(&mut self, shared: &Arc<Shared<T, F, O, E>>, new_lines: Vec<Arc<LineWaker>>) {
        let Self::Spawned { spawn_worker, spawn_driver } = self else {
            return new_lines.into_iter().for_each(Wake::wake);
        };
        for line in new_lines {
            serve_line(shared, line, Asker::Other, &mut |worker| spawn_worker(shared, worker));
        }
        if let Some(spawn) = spawn_driver.take_if(|_| shared.retry.times > 0 || shared.has_lines())
        {
            spawn(shared.clone());
        }
    }

    /// In place, runs the calls as far as they will go.
    pub fn poll(&mut self, shared: &Arc<Shared<T, F, O, E>>, cx: &mut Context<'_>) {
        let Self::InPlace { workers, driver } = self else { return };
        loop {
            shared.round_began.store(0, Relaxed);
            workers.poll(cx.waker());
            let before = workers.len();
            driver.drive(shared, cx, &mut |worker| workers.push(worker));
            if workers.len() == before {
                return;
            }
        }
    }

    /// In place, drops the calls of a fan-out that has ended. Returns whether there were any.
    pub fn drop_all(&mut self) -> bool {
        let Self::InPlace { workers, .. } = self else { return false };
        let were_any = workers.len() > 0;
        workers.clear();
        were_any
    }
}

/// A driver that its runtime drops would leave items waiting for ever.
struct EndOnDrop<T, F, O, E>(Arc<Shared<T, F, O, E>>);

impl<T, F, O, E> Drop for EndOnDrop<T, F, O, E> {
    fn drop(&mut self) {
        self.0.end();
    }
}
