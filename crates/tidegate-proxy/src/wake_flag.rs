//! Polling a future only when it has been woken, inside a task that is woken for other reasons too.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{AcqRel, Acquire},
        },
    },
    task::{Context, Wake, Waker},
};

use futures_util::task::AtomicWaker;

/// A waker that remembers having been woken, and passes that on to a task. It starts out woken.
pub(crate) struct WakeFlag {
    state: Arc<State>,
    waker: Waker,
}

struct State {
    is_woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for State {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_woken.swap(true, AcqRel) {
            self.task.wake();
        }
    }
}

impl WakeFlag {
    pub fn new() -> Self {
        let state = Arc::new(State { is_woken: AtomicBool::new(true), task: AtomicWaker::new() });
        Self { waker: state.clone().into(), state }
    }

    /// The context to poll in, if there has been a wake-up since this last gave one.
    pub fn take(&self) -> Option<Context<'_>> {
        (self.is_woken() && self.state.is_woken.swap(false, AcqRel))
            .then(|| Context::from_waker(&self.waker))
    }

    pub fn is_woken(&self) -> bool {
        self.state.is_woken.load(Acquire)
    }

    /// Passes the next wake-up, and only that, to this task. Look for one that came before.
    pub fn pass_to(&self, task: &Context<'_>) {
        self.state.task.register(task.waker());
    }
}
