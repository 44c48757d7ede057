//! A caller's side of its place in the queue: looking for its answer, and its timer.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use tokio::time::Sleep;

use super::{arrive, traced, watch::Watch};
use crate::{
    Rejected,
    engine::{Hold, NEVER, Nanos, Status, Ticket},
    request::Terms,
    shared::{Core, Locked, Now},
};

/// A timer is set at most a year ahead, and then again: no clock overflows on that.
const LONGEST_TIMER: Nanos = 365 * 24 * 3600 * 1_000_000_000;

/// Its owner must call `leave` when it is dropped.
pub(super) struct Place {
    /// `None` before it is queued and after its answer.
    ticket: Option<Ticket>,
    timer: Timer,
}

/// A waiter may share the gate's watch once. After that it sets timers of its own.
enum Timer {
    Fresh,
    Shared,
    None,
    Own(Nanos, Pin<Box<Sleep>>),
}

pub(super) enum Look {
    Answer(Result<Hold, Rejected>),
    WhenWoken,
    /// Look again when woken, and at this time in any case.
    At(Nanos, Now),
}

impl Place {
    #[inline]
    pub fn new(ticket: Option<Ticket>) -> Self {
        Self { ticket, timer: Timer::Fresh }
    }

    #[inline]
    pub fn ticket(&self) -> Option<Ticket> {
        self.ticket
    }

    /// Its slots, if it can tell without the lock that it has been handed them.
    #[inline]
    pub fn take_handed(&mut self, core: &Core) -> Option<Hold> {
        let ticket = self.ticket.filter(|ticket| core.family.has_handed_over(*ticket))?;
        self.finish();
        Some(ticket.hold())
    }

    #[inline(never)]
    pub fn poll_or_arrive(
        &mut self,
        core: &Core,
        terms: &Terms,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Hold, Rejected>> {
        if self.ticket.is_some() {
            return self.poll(core, cx);
        }
        let queued = |mut engine: Locked<'_>, now, ticket: Ticket| {
            self.ticket = Some(ticket);
            let at = engine.register(ticket.id, cx.waker());
            self.wait(engine, ticket, at, now, true)
        };
        match arrive(core, terms, terms.max_wait, crate::task::parent, queued) {
            Ok(answer) => Poll::Ready(answer),
            Err(Look::WhenWoken) => Poll::Pending,
            Err(look) => self.follow(core, look, cx),
        }
    }

    pub fn poll(&mut self, core: &Core, cx: &mut Context<'_>) -> Poll<Result<Hold, Rejected>> {
        if let Some(hold) = self.take_handed(core) {
            return Poll::Ready(Ok(hold));
        }
        let look = self.look(core, cx.waker(), 0, true);
        self.follow(core, look, cx)
    }

    fn follow(
        &mut self,
        core: &Core,
        mut look: Look,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Hold, Rejected>> {
        loop {
            let (at, now) = match look {
                Look::Answer(answer) => return Poll::Ready(answer),
                Look::WhenWoken => return Poll::Pending,
                Look::At(at, now) => (at, now),
            };
            let sleep = || Box::pin(tokio::time::sleep_until(now.instant + now.wait_until(at)));
            match (&self.timer, self.ticket) {
                (Timer::Own(set_for, _), _) if *set_for == at => {}
                (Timer::Fresh, Some(ticket)) => match Watch::start(core, ticket, at, sleep()) {
                    Ok(()) => self.timer = Timer::Shared,
                    Err(sleep) => self.timer = Timer::Own(at, sleep),
                },
                _ => self.timer = Timer::Own(at, sleep()),
            }
            let Timer::Own(_, sleep) = &mut self.timer else { return Poll::Pending };
            std::task::ready!(sleep.as_mut().poll(cx));
            look = self.look(core, cx.waker(), at, true);
        }
    }

    /// `rang` is the time for which the caller's timer has fired, or 0. The engine takes its word
    /// for it, so that a wait ends even if another runtime's paused clock has run ahead of this one.
    pub fn look(&mut self, core: &Core, waker: &Waker, rang: Nanos, in_runtime: bool) -> Look {
        let ticket = self.ticket.expect("a waiter was polled after it had completed");
        let mut engine = core.lock_untimed();
        let shared = engine.watch().filter(|_| matches!(self.timer, Timer::Shared));
        let rang = shared.map_or(rang, Watch::rang);
        engine.advance(rang);
        let answer = if engine.needs_time(ticket) {
            let now = engine.read_clock();
            match engine.poll(ticket, waker) {
                Status::Waiting(at) => return self.wait(engine, ticket, at, now, in_runtime),
                Status::Answered(answer) => answer,
            }
        } else {
            engine.collect(ticket).expect("only a waiter with an answer needs no time")
        };
        drop(engine);
        self.finish();
        Look::Answer(answer.map_err(traced))
    }

    #[inline(always)]
    fn wait(
        &mut self,
        mut engine: Locked<'_>,
        ticket: Ticket,
        at: Nanos,
        now: Now,
        in_runtime: bool,
    ) -> Look {
        if at == NEVER {
            return Look::WhenWoken;
        }
        let at = at.min(now.engine.saturating_add(LONGEST_TIMER));
        match (&self.timer, engine.watch()) {
            (Timer::Shared, Some(watch)) if watch.suits(at) => return Look::WhenWoken,
            (Timer::Fresh, Some(watch)) if in_runtime && watch.suits(at) => {
                engine.seat(ticket);
                self.timer = Timer::Shared;
                return Look::WhenWoken;
            }
            (Timer::Shared | Timer::Fresh, Some(_)) => {
                engine.unseat(ticket.id);
                self.timer = Timer::None;
            }
            _ => {}
        }
        Look::At(at, now)
    }

    #[inline]
    pub fn leave(&mut self, core: &Core) {
        #[inline(never)]
        fn under_lock(core: &Core, ticket: Ticket) {
            core.lock().leave(ticket);
        }
        if let Some(ticket) = self.ticket.take() {
            under_lock(core, ticket);
        }
    }

    pub fn withdraw(&mut self, core: &Core) {
        if let Some(ticket) = self.ticket {
            core.lock().withdraw(ticket);
            self.finish();
        }
    }

    /// Not under the lock: a timer takes its runtime's lock when dropped.
    #[inline]
    fn finish(&mut self) {
        (self.ticket, self.timer) = (None, Timer::None);
    }
}
