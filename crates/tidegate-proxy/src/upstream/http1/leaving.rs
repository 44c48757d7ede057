//! Telling a model server that a call's caller has left, while listening for its last word.
//!
//! llama.cpp and Ollama stop when the sending half of the connection closes, and answer once they
//! have. Other servers close the whole connection and may work on, so each is tried only once.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Context,
};

use tidegate_http::HalfClose;

use crate::tcp::Tcp;

/// A request extension: the layer's signal, and what is known of the upstream.
#[derive(Clone)]
pub(crate) struct Leaving {
    pub signal: HalfClose,
    /// Whether the upstream has ever met a half-close by closing with no answer.
    pub hangs_up: Arc<AtomicBool>,
}

impl Leaving {
    /// Half-closes if that is wanted. All that there is to write must have been offered to `tcp`.
    #[inline]
    pub(super) fn half_close_if_wanted(&self, tcp: &Tcp, cx: &mut Context<'_>) {
        if self.signal.is_wanted() && !self.hangs_up.load(Relaxed) && tcp.try_half_close(cx) {
            self.signal.note_sent();
        }
    }

    /// The connection has failed before the answer's head.
    pub(super) fn note_unanswered(&self) {
        if self.signal.was_sent() && !self.hangs_up.swap(true, Relaxed) {
            tracing::info!(
                "an upstream closed without an answer when told that a caller had left: \
                 from now on its calls are left to finish"
            );
        }
    }
}
