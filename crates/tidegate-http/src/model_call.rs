//! What the layer and the middleware do besides for a call to a model API.

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering::Relaxed},
};

use http::{Extensions, Response, StatusCode};
use tidegate::{Permit, Signal};
use tidegate_llm::{Meter, ModelCall};

use crate::{Pause, StillRunning, Unseen};

const WANTED: u8 = 1;
const SENT: u8 = 2;

/// A request extension, beside a [`ModelCall`], by which a service offers to tell the server that
/// the caller has left while it goes on listening: by closing its sending half of the connection.
///
/// The layer asks for that if the gate's `on_abandon` is not set, and then polls the call again.
#[derive(Clone, Debug, Default)]
pub struct HalfClose(Arc<AtomicU8>);

impl HalfClose {
    /// Whether the layer has asked, and it has not been done yet.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.0.load(Relaxed) == WANTED
    }

    /// Says that it has been done.
    pub fn note_sent(&self) {
        self.0.store(SENT, Relaxed);
    }

    /// Whether it has been done.
    pub fn was_sent(&self) -> bool {
        self.0.load(Relaxed) == SENT
    }
}

/// An admitted model call.
pub(crate) struct Metered {
    pub meter: Meter,
    half_close: Option<HalfClose>,
}

impl Metered {
    pub fn new(call: &ModelCall, half_close: Option<HalfClose>) -> Box<Self> {
        Box::new(Self { meter: call.meter(), half_close })
    }

    /// If the request with these extensions is a model call.
    #[inline]
    pub fn of(extensions: &Extensions) -> Option<Box<Self>> {
        Some(Self::new(extensions.get()?, extensions.get().cloned()))
    }

    pub fn caller_left(&self, permit: &Permit) {
        if let Some(half_close) = self.half_close.as_ref().filter(|it| !it.was_sent())
            && permit.settings().on_abandon.is_none()
        {
            half_close.0.store(WANTED, Relaxed);
        }
    }

    pub fn was_half_closed(&self) -> bool {
        self.half_close.as_ref().is_some_and(HalfClose::was_sent)
    }

    /// Learns from the answer's head, and puts its pause in force for this model alone.
    pub fn answered<B>(&mut self, permit: &Permit, response: &mut Response<B>, signal: Signal) {
        match response.extensions_mut().remove::<Pause>() {
            Some(pause) if pause.is_for_gate() => self.meter.pause_gate(pause.length()),
            Some(pause) => self.meter.pause_model(permit, pause.length()),
            None => {}
        }
        let (status, marks) = (response.status(), response.extensions());
        if marks.get::<Unseen>().is_none() && marks.get::<StillRunning>().is_none() {
            let was_refused =
                status == StatusCode::TOO_MANY_REQUESTS && signal == Signal::Overloaded;
            self.meter.read_head(permit, status, response.headers(), was_refused);
        }
    }
}

/// Gives back the permit of a call that has been seen to end, settled if it is a model call.
#[inline(always)]
pub(crate) fn report(permit: Permit, model: Option<Box<Metered>>, signal: Signal) {
    #[inline(never)]
    fn settled(mut permit: Permit, model: &mut Metered, signal: Signal) {
        // A call that was told to stop says nothing of how long such calls are.
        let is_cut = model.was_half_closed() && signal == Signal::Success;
        model.meter.settle(&mut permit, signal == Signal::Success && !is_cut);
        permit.report(if is_cut { Signal::Failed } else { signal });
    }
    match model {
        Some(mut model) => settled(permit, &mut model, signal),
        None => permit.report(signal),
    }
}
