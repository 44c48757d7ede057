//! Writes lines from a thread of its own, so that a full pipe never stalls a call or a lease.
//!
//! tracing-appender does the same, but if the pipe is still full at exit it complains on standard
//! output, which under `tidegate mcp` carries the protocol.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver},
    },
    time::{Duration, Instant},
};

use super::PACED;

/// The start-up lines of the largest config fit, in a few megabytes.
const QUEUED_LINES: usize = 16_384;
const REPORT_DROPS_EVERY: Duration = Duration::from_secs(10);
/// A reader that takes longer than this over the last lines has stopped reading.
const LAST_LINES_WAIT: Duration = Duration::from_secs(2);

enum Message {
    Line(Vec<u8>),
    /// Dropped once everything before it is written.
    Mark(mpsc::Sender<()>),
}

#[derive(Clone)]
pub(super) struct Writer {
    queue: mpsc::Sender<Message>,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    queued: AtomicUsize,
    dropped: AtomicU64,
}

impl Writer {
    pub fn start() -> Self {
        let (queue, messages) = mpsc::channel();
        let counts = Arc::new(Counts::default());
        let for_thread = counts.clone();
        std::thread::spawn(move || write_all(&messages, &for_thread));
        Self { queue, counts }
    }

    pub fn count_dropped(&self) {
        self.counts.dropped.fetch_add(1, Relaxed);
    }

    /// Waits for the lines so far to be written.
    pub fn finish(&self) {
        self.counts.report_drops();
        let (mark, reached) = mpsc::channel();
        let _ = self.queue.send(Message::Mark(mark));
        let _ = reached.recv_timeout(LAST_LINES_WAIT);
    }
}

/// The formatter hands over each event in one call.
impl Write for Writer {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        if self.counts.queued.load(Relaxed) >= QUEUED_LINES {
            self.count_dropped();
        } else {
            // One event is one line, whatever text a user got into it.
            let flat = |byte: &u8| if byte.is_ascii_control() { b' ' } else { *byte };
            let line = event.trim_ascii_end().iter().map(flat).chain(*b"\n").collect();
            self.counts.queued.fetch_add(1, Relaxed);
            let _ = self.queue.send(Message::Line(line));
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Counts {
    fn report_drops(&self) {
        let dropped = self.dropped.swap(0, Relaxed);
        if dropped > 0 {
            tracing::warn!(target: PACED, dropped, "log lines came too fast and were left out");
        }
    }
}

fn write_all(messages: &Receiver<Message>, counts: &Counts) {
    let mut reported = Instant::now();
    loop {
        match messages.recv_timeout(REPORT_DROPS_EVERY) {
            Ok(Message::Line(line)) => {
                // With standard error gone there is nobody left to tell.
                let _ = io::stderr().write_all(&line);
                counts.queued.fetch_sub(1, Relaxed);
            }
            Ok(Message::Mark(mark)) => drop(mark),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
        }
        if reported.elapsed() >= REPORT_DROPS_EVERY {
            reported = Instant::now();
            counts.report_drops();
        }
    }
}
