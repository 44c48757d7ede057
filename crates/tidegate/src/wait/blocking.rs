//! Waiting on a plain thread.

use std::{
    sync::Arc,
    task::{Wake, Waker},
    thread::{self, Thread},
    time::Instant,
};

use super::{Turn, admit, join, place::Look, take_fast};
use crate::{Gate, Permit, Rejected, request::Terms};

#[inline]
pub(crate) fn acquire_blocking(gate: &Gate, terms: &Terms) -> Result<Permit, Rejected> {
    match take_fast(gate, terms) {
        Some(hold) => Ok(admit(gate, hold, terms.label.as_ref())),
        None => wait(gate, terms),
    }
}

#[inline(never)]
fn wait(gate: &Gate, terms: &Terms) -> Result<Permit, Rejected> {
    let mut waiter = match join(gate, terms)? {
        Turn::Now(permit) => return Ok(permit),
        Turn::Later(waiter) => waiter,
    };
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut rang = 0;
    loop {
        match waiter.place.look(gate.core(), &waker, rang, false) {
            Look::Answer(answer) => return Ok(admit(gate, answer?, terms.label.as_ref())),
            Look::WhenWoken => thread::park(),
            Look::At(at, now) => {
                let (parked, wait) = (Instant::now(), now.wait_until(at));
                thread::park_timeout(wait);
                rang = if parked.elapsed() >= wait { at } else { 0 };
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
