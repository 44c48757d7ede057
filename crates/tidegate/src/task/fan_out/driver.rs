//! Items that must wait have no task. One *driver* for the whole fan-out, started when first
//! needed, does all their waiting and backing off.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Mutex,
    task::{Context, Poll, ready},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::mpsc, task::JoinHandle};
use tracing::{Instrument, Span};

use crate::sync::unpoisoned;

type Chore = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(super) struct Driver {
    chores: mpsc::UnboundedSender<Chore>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Driver {
    pub fn start(span: &Span) -> Self {
        let (chores, inbox) = mpsc::unbounded_channel();
        Self { chores, task: Mutex::new(Some(tokio::spawn(drive(inbox).instrument(span.clone())))) }
    }

    pub fn run(&self, chore: impl Future<Output = ()> + Send + 'static) {
        // It fails only when the driver is gone, and then the items are no longer its concern.
        let _ = self.chores.send(Box::pin(chore));
    }

    pub fn abort(&self) {
        unpoisoned(self.task.lock()).iter().for_each(JoinHandle::abort);
    }

    /// Aborts it. When this is ready, its waiters have left the gate's queue.
    pub fn poll_gone(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut task = unpoisoned(self.task.lock());
        if let Some(handle) = &mut *task {
            handle.abort();
            let _ = ready!(Pin::new(handle).poll(cx));
            *task = None;
        }
        Poll::Ready(())
    }
}

/// Runs chores until it is aborted, or until the fan-out and its workers are all gone.
async fn drive(mut inbox: mpsc::UnboundedReceiver<Chore>) {
    let mut chores = FuturesUnordered::new();
    poll_fn(|cx| {
        while let Poll::Ready(chore) = inbox.poll_recv(cx) {
            let Some(chore) = chore else { return Poll::Ready(()) };
            chores.push(chore);
        }
        while let Poll::Ready(Some(())) = chores.poll_next_unpin(cx) {}
        Poll::Pending
    })
    .await;
}
