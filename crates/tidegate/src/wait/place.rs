//! A caller's side of its place in the queue: looking for its answer, and its timer.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use tokio::time::Sleep;

use super::{
    arrive, traced,
    watch::{Seat, Watch},
};
use crate::{
    Rejected,
    engine::{Hold, NEVER, Nanos, Status, WaiterId},
    request::Terms,
    shared::{Core, Locked, Now},
};

/// A timer is set at most a year ahead, and then again: no clock overflows on that.
const LONGEST_TIMER: Nanos = 365 * 24 * 3600 * 1_000_000_000;

/// Its owner must call `leave` when it is dropped.
pub(super) struct Place {
    /// `None` before it is queued and after its answer.
    id: Option<WaiterId>,
    timer: Timer,
}

/// A waiter may share the gate's watch once. After that it sets timers of its own.
enum Timer {
    Fresh,
    Shared(Seat),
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
    pub fn new(id: Option<WaiterId>) -> Self {
        Self { id, timer: Timer::Fresh }
    }

    #[inline]
    pub fn is_queued(&self) -> bool {
        self.id.is_some()
    }

    #[inline(never)]
    pub fn poll_or_arrive(
        &mut self,
        core: &Core,
        terms: &Terms,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Hold, Rejected>> {
        if self.is_queued() {
            return self.poll(core, cx);
        }
        let queued = |mut engine: Locked<'_>, now, id| {
            self.id = Some(id);
            let at = engine.register(id, cx.waker());
            self.wait(engine, id, at, now, true)
        };
        match arrive(core, terms, terms.max_wait, crate::task::parent, queued) {
            Ok(answer) => Poll::Ready(answer),
            Err(look) => self.follow(core, look, cx),
        }
    }

    pub fn poll(&mut self, core: &Core, cx: &mut Context<'_>) -> Poll<Result<Hold, Rejected>> {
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
            match (&self.timer, self.id) {
                (Timer::Own(set_for, _), _) if *set_for == at => {}
                (Timer::Fresh, Some(id)) => match Watch::start(core, id, at, sleep()) {
                    Ok(seat) => self.timer = Timer::Shared(seat),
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
        let id = self.id.expect("a waiter was polled after it had completed");
        let mut engine = core.lock_untimed();
        let rang =
            if let Timer::Shared(_) = self.timer { Watch::rang(engine.watch()) } else { rang };
        engine.advance(rang);
        let answer = if engine.needs_time(id) {
            let now = engine.read_clock();
            match engine.poll(id, waker) {
                Status::Waiting(at) => return self.wait(engine, id, at, now, in_runtime),
                Status::Answered(answer) => answer,
            }
        } else {
            engine.collect(id).expect("only a waiter with an answer needs no time")
        };
        self.finish(engine);
        Look::Answer(answer.map_err(traced))
    }

    fn wait(
        &mut self,
        mut engine: Locked<'_>,
        id: WaiterId,
        at: Nanos,
        now: Now,
        in_runtime: bool,
    ) -> Look {
        if at == NEVER {
            return Look::WhenWoken;
        }
        let at = at.min(now.engine.saturating_add(LONGEST_TIMER));
        match self.timer {
            Timer::Fresh if in_runtime => {
                if let Some(seat) = Watch::board(engine.watch(), id, at) {
                    self.timer = Timer::Shared(seat);
                    return Look::WhenWoken;
                } else if engine.watch().is_some() {
                    self.timer = Timer::None;
                }
            }
            Timer::Shared(_) if Watch::covers(engine.watch(), at) => return Look::WhenWoken,
            Timer::Shared(_) => self.unlock_without_timer(engine),
            _ => {}
        }
        Look::At(at, now)
    }

    #[inline]
    pub fn leave(&mut self, core: &Core) {
        #[inline(never)]
        fn under_lock(place: &mut Place, core: &Core, id: WaiterId) {
            let mut engine = core.lock();
            engine.leave(id);
            place.finish(engine);
        }
        if let Some(id) = self.id {
            under_lock(self, core, id);
        }
    }

    pub fn withdraw(&mut self, core: &Core) {
        if let Some(id) = self.id {
            let mut engine = core.lock();
            engine.withdraw(id);
            self.finish(engine);
        }
    }

    fn finish(&mut self, engine: Locked<'_>) {
        self.id = None;
        self.unlock_without_timer(engine);
    }

    /// Timers take their runtime's lock when dropped, so that waits until ours is released.
    fn unlock_without_timer(&mut self, mut engine: Locked<'_>) {
        let timer = std::mem::replace(&mut self.timer, Timer::None);
        let _emptied = if let Timer::Shared(seat) = timer {
            Watch::alight(engine.watch(), seat)
        } else {
            None
        };
        drop(engine);
    }
}
