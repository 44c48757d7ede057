//! A limit on how often any one place in the code may log.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use tracing::{Event, Level, Subscriber, callsite::Identifier};
use tracing_subscriber::layer::{Context, Layer};

use super::{PACED, writer::Writer};

/// Enough lines to show what is going wrong, and at most a few megabytes a day of any one kind.
const LINES: u32 = 20;
const WINDOW: Duration = Duration::from_secs(60);

pub(super) struct Limit {
    windows: Mutex<HashMap<Identifier, (Instant, u32)>>,
    writer: Writer,
}

impl Limit {
    pub fn new(writer: Writer) -> Self {
        Self { windows: Mutex::default(), writer }
    }

    fn allows(&self, place: Identifier, now: Instant) -> bool {
        let mut windows = self.windows.lock().unwrap_or_else(PoisonError::into_inner);
        let (began, lines) = windows.entry(place).or_insert((now, 0));
        if now.duration_since(*began) >= WINDOW {
            (*began, *lines) = (now, 0);
        }
        *lines = lines.saturating_add(1);
        if *lines > LINES {
            self.writer.count_dropped();
        }
        *lines <= LINES
    }
}

impl<S: Subscriber> Layer<S> for Limit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let about = event.metadata();
        // Whoever asks for debug lines wants them all.
        about.target() == PACED
            || *about.level() >= Level::DEBUG
            || self.allows(about.callsite(), Instant::now())
    }
}
