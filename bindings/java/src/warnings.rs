//! Passing the library's warnings, such as that a store is unreachable, to Java's logger.

use std::{
    io,
    sync::{
        LazyLock, Mutex, PoisonError,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
};

use crate::jni::{JavaString, natives};

/// Warnings past this many unread ones are dropped, so that a stuck logger holds up no gate.
const MOST_UNREAD: usize = 256;

static UNREAD: LazyLock<Mutex<Receiver<String>>> = LazyLock::new(|| {
    let (sender, receiver) = sync_channel(MOST_UNREAD);
    let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    let subscriber =
        format.with_max_level(tracing::Level::WARN).with_writer(move || Lines(sender.clone()));
    // Nothing else in this library sets a subscriber.
    let _ = tracing::subscriber::set_global_default(subscriber.finish());
    Mutex::new(receiver)
});

/// The subscriber writes each event whole, in one call.
struct Lines(SyncSender<String>);

impl io::Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(String::from_utf8_lossy(line).trim().into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps warnings from now on.
pub(crate) fn collect() {
    LazyLock::force(&UNREAD);
}

natives! {
    /// Blocks until there is a warning.
    fn nextWarning(env) -> JavaString {
        let unread = UNREAD.lock().unwrap_or_else(PoisonError::into_inner);
        unread.recv().map(|line| env.string(&line)).unwrap_or_default()
    }
}
