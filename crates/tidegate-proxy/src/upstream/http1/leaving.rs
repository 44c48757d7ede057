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

/// How far the answer has come.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Head,
    Body,
}

/// For each [`Stage`], whether an upstream has met a half-close by closing with no last word.
#[derive(Default)]
pub(crate) struct HangsUp([AtomicBool; 2]);

/// A request extension: the layer's signal, and what is known of the upstream.
#[derive(Clone)]
pub(crate) struct Leaving {
    pub signal: HalfClose,
    pub hangs_up: Arc<HangsUp>,
}

impl Leaving {
    /// Half-closes if that is wanted. All that there is to write must have been offered to `tcp`.
    #[inline]
    pub(super) fn half_close_if_wanted(&self, stage: Stage, tcp: &Tcp, cx: &mut Context<'_>) {
        if self.signal.is_wanted()
            && !self.hangs_up.0[stage as usize].load(Relaxed)
            && tcp.try_half_close(cx)
        {
            self.signal.note_sent();
        }
    }

    /// The connection has failed at this stage.
    pub(super) fn note_failed(&self, stage: Stage) {
        let [for_head, for_body] = &self.hangs_up.0;
        if !self.signal.was_sent() {
            return;
        }
        for_body.store(true, Relaxed);
        if matches!(stage, Stage::Head) && !for_head.swap(true, Relaxed) {
            tracing::info!(
                "an upstream closed without an answer when told that a caller had left: \
                 from now on its calls are left to finish"
            );
        }
    }
}
