//! What a connection or an HTTP/2 stream is waiting for from its caller, and for how long it may.
//!
//! Sockets and bodies only note when a wait begins and ends. One [`Watchdog`] reads the notes now
//! and then, so a call costs no timer.

use std::{
    pin::Pin,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep};

use super::ServerOptions;
use crate::memory::{Account, Charge};

/// What the buffers between an upstream and a caller hold once an answer has backed up in them.
const FULL_BUFFERS: usize = 1280 * 1024;
/// What an answer's head and its task hold.
const EMPTY_BUFFERS: usize = 4 * 1024;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// When a wait began, in milliseconds from [`EPOCH`] plus one. Zero is no wait.
#[derive(Default)]
pub(super) struct WaitClock(AtomicU64);

impl WaitClock {
    fn now() -> u64 {
        EPOCH.elapsed().as_millis() as u64 + 1
    }

    /// Begins the wait, unless it has begun.
    pub fn begin(&self) {
        if !self.is_waiting() {
            self.restart();
        }
    }

    pub fn restart(&self) {
        self.0.store(Self::now(), Relaxed);
    }

    pub fn end(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn is_waiting(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    pub fn waited(&self) -> Option<Duration> {
        let began = self.0.load(Relaxed);
        (began != 0).then(|| Duration::from_millis(Self::now().saturating_sub(began)))
    }
}

pub(super) struct Activity {
    /// The calls that have a head and no complete answer.
    pub calls: AtomicUsize,
    /// Waiting for a call to begin.
    pub idle: WaitClock,
    /// Waiting for the rest of a head.
    pub head: WaitClock,
    /// Waiting for the caller to take more of an answer.
    pub reader: WaitClock,
    /// Whether a pause in the body is a stall. It is not in a conversation: once there is an
    /// answer, or in gRPC.
    pub awaits_body: AtomicBool,
    /// Whether some of a request's body is still on its way, with nobody sure to read it.
    pub has_unread_body: AtomicBool,
    /// Whether a request's body has failed, which takes its upstream's connection down with it.
    pub has_broken_body: AtomicBool,
    /// Whether hyper's read buffer has grown.
    pub has_large_buffer: AtomicBool,
    /// The connection's memory.
    pub account: Arc<Account>,
    /// For the part of an answer that its caller has not taken yet.
    pub backlog: Charge,
    /// The most that the present answer can leave in the buffers.
    largest_backlog: AtomicUsize,
    /// Whether a gate's limit bounds the number of answers like the present one.
    is_limited: AtomicBool,
}

impl Activity {
    pub fn new(account: &Arc<Account>) -> Arc<Self> {
        Arc::new(Self {
            calls: 0.into(),
            idle: WaitClock::default(),
            head: WaitClock::default(),
            reader: WaitClock::default(),
            awaits_body: false.into(),
            has_unread_body: false.into(),
            has_broken_body: false.into(),
            has_large_buffer: false.into(),
            account: account.clone(),
            backlog: Charge::new(account),
            largest_backlog: 0.into(),
            is_limited: false.into(),
        })
    }

    /// `length` is that of the answer's body, if it is known.
    pub fn begin_answer(&self, is_limited: bool, length: Option<u64>) {
        self.awaits_body.store(false, Relaxed);
        self.is_limited.store(is_limited, Relaxed);
        let body = length.unwrap_or(u64::MAX).min(FULL_BUFFERS as u64) as usize;
        self.largest_backlog.store(EMPTY_BUFFERS + body, Relaxed);
    }

    /// Counts an answer that has backed up, and says whether it may go on. One that a gate has
    /// admitted always may.
    pub fn allows_backlog(&self) -> bool {
        let bytes = self.largest_backlog.load(Relaxed);
        if self.is_limited.load(Relaxed) {
            self.backlog.set(bytes);
        }
        self.backlog.try_set(bytes)
    }

    pub fn open_call(&self) {
        self.calls.fetch_add(1, Relaxed);
        self.idle.end();
        self.head.end();
    }

    /// Whether every call has been read, answered and written, and no other has begun.
    pub fn is_between_calls(&self) -> bool {
        self.idle.is_waiting() && !self.reader.is_waiting() && !self.has_unread_body.load(Relaxed)
    }

    pub fn close_call(&self) {
        if self.calls.fetch_sub(1, Relaxed) == 1 {
            self.idle.restart();
        }
    }
}

/// Ends a wait that has lasted too long.
pub(super) struct Watchdog {
    pub idle: Duration,
    head: Duration,
    stall: Duration,
}

impl Watchdog {
    pub fn new(options: &ServerOptions) -> Self {
        let ServerOptions { idle_timeout, header_timeout, stall_timeout, .. } = *options;
        Self { idle: idle_timeout, head: header_timeout, stall: stall_timeout }
    }

    /// The timer to poll it with. No wait that begins later can end before this rings.
    pub fn timer(&self) -> Sleep {
        tokio::time::sleep(self.shortest())
    }

    /// Each ring also has a blocked socket try its write again, which is how a slow reader's
    /// progress comes to light. So there are several within `stall_timeout`.
    fn shortest(&self) -> Duration {
        self.idle.min(self.head).min(self.stall / 4).max(Duration::from_millis(1))
    }

    /// Ready when the caller has used up its time.
    pub fn poll(
        &self,
        activity: &Activity,
        mut timer: Pin<&mut Sleep>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            ready!(timer.as_mut().poll(cx));
            match self.time_left(activity) {
                Duration::ZERO => return Poll::Ready(()),
                left => timer.set(tokio::time::sleep(left)),
            }
        }
    }

    fn time_left(&self, activity: &Activity) -> Duration {
        let left = |since: &WaitClock, limit: Duration| Some(limit.saturating_sub(since.waited()?));
        let waits = [
            // A connection that is still writing its last answer is not idle.
            left(&activity.reader, self.stall).or_else(|| left(&activity.idle, self.idle)),
            left(&activity.head, self.head),
        ];
        waits.into_iter().flatten().fold(self.shortest(), Duration::min)
    }
}
