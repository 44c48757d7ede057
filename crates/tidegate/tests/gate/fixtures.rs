//! A dependency that counts its own calls, and waiters that are polled by hand.

use std::{
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use tidegate::{Builder, Gate, Permit, Policy, Reason, Rejected, Request, Turn, Waiter};

#[derive(Clone, Default)]
pub struct Dependency(Arc<[AtomicUsize; 3]>);

pub struct Visit(Dependency);

impl Dependency {
    pub fn enter(&self) -> Visit {
        let [running, peak, calls] = &*self.0;
        peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        calls.fetch_add(1, SeqCst);
        Visit(self.clone())
    }

    pub fn call(&self, length: Duration) -> impl Future<Output = ()> + use<> {
        let this = self.clone();
        async move {
            let _visit = this.enter();
            tokio::time::sleep(length).await;
        }
    }

    /// A call to a server, which goes on with it even if this future is dropped.
    pub fn call_remotely(
        &self,
        length: Duration,
    ) -> impl Future<Output = Result<(), tokio::task::JoinError>> + use<> {
        tokio::spawn(self.call(length))
    }

    pub fn running(&self) -> usize {
        self.0[0].load(SeqCst)
    }

    pub fn peak(&self) -> usize {
        self.0[1].load(SeqCst)
    }

    pub fn calls(&self) -> usize {
        self.0[2].load(SeqCst)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.0[0].fetch_sub(1, SeqCst);
    }
}

/// What this thread logs at `info` and above, for as long as this is kept.
pub struct Log {
    text: LogText,
    _subscribers: (tracing::subscriber::DefaultGuard, tracing::Dispatch),
}

#[derive(Clone, Default)]
struct LogText(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for LogText {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Log {
    pub fn start() -> Self {
        let text = LogText::default();
        let writer = text.clone();
        // A second subscriber, so that tracing asks each thread's own instead of caching the answer
        // of another test's thread, which has none.
        let other = tracing::Dispatch::new(tracing_subscriber::fmt().finish());
        let own = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
        Self { text, _subscribers: (tracing::subscriber::set_default(own), other) }
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.text.0.lock().unwrap().clone()).unwrap()
    }
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn builder(limit: usize) -> Builder {
    Gate::builder("test").limit(limit).seed(1)
}

pub fn gate(limit: usize, policy: Policy) -> Gate {
    builder(limit).policy(policy).build().unwrap()
}

/// Admits enough calls for the gate to start using its fast path.
pub fn make_busy(gate: &Gate) {
    for _ in 0..2000 {
        drop(gate.try_acquire().unwrap());
    }
}

pub fn hold(gate: &Gate, permits: usize) -> Vec<Permit> {
    (0..permits).map(|_| gate.try_acquire().unwrap()).collect()
}

#[track_caller]
pub fn queue(request: Request) -> Waiter {
    match request.join() {
        Ok(Turn::Later(waiter)) => waiter,
        other => panic!("expected it to wait, and got {other:?}"),
    }
}

pub fn poll<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    match Pin::new(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

#[track_caller]
pub fn reason<T: std::fmt::Debug>(result: Result<T, Rejected>) -> Reason {
    result.unwrap_err().reason()
}

/// Releases one permit at a time, and gives the waiters' names in the order of their admission.
pub fn served_order<N>(mut held: Permit, mut waiters: Vec<(N, Waiter)>) -> Vec<N> {
    let mut order = Vec::new();
    while !waiters.is_empty() {
        drop(held);
        let mut answers = waiters
            .iter_mut()
            .enumerate()
            .filter_map(|(at, (_, waiter))| Some((at, poll(waiter)?)));
        let (at, answer) = answers.next().expect("a release should admit someone");
        held = answer.unwrap();
        order.push(waiters.remove(at).0);
    }
    order
}

#[track_caller]
pub fn assert_idle(gate: &Gate) {
    let stats = gate.stats();
    assert_eq!(
        (stats.in_flight, stats.queued, stats.bytes, stats.available),
        (0, 0, 0, stats.limit)
    );
    assert!(gate.holders().is_empty());
}
