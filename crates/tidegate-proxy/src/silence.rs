//! Timing a peer that says nothing.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Instant, Sleep};

/// Decades, and still an instant that no clock overflows on.
const LONGEST: Duration = Duration::from_secs(1 << 30);

/// Its timer is made at the first wait, and from then on only put off, which takes no lock.
#[derive(Default)]
pub(crate) struct SilenceTimer {
    timer: Option<Pin<Box<Sleep>>>,
    is_timing: bool,
}

impl SilenceTimer {
    /// The peer has spoken.
    pub fn end(&mut self) {
        self.is_timing = false;
    }

    /// Ready `patience` after the first poll since the peer spoke.
    pub fn poll(&mut self, patience: Duration, cx: &mut Context<'_>) -> Poll<()> {
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(patience)));
        if !std::mem::replace(&mut self.is_timing, true) {
            timer.as_mut().reset(Instant::now() + patience.min(LONGEST));
        }
        timer.as_mut().poll(cx)
    }
}
