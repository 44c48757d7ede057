//! A call: joining a gate, waiting, and holding a permit.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
};

use tidegate::{Abandon, HostedTask, Permit, Rejected, Signal, Turn, Waiter};

use crate::{
    gate::{GateHandle, duration},
    handle::{Handle, Tag},
    jni::{JavaString, natives},
    wake::{JavaThread, first_woken_by},
};

/// In the order of `Signal.java`.
const SIGNALS: [Signal; 5] =
    [Signal::Success, Signal::Overloaded, Signal::Failed, Signal::Unreachable, Signal::Invalid];

/// The ways to join, as in `Native.java`. Any other number waits as the policy allows.
const TRY: i32 = 1;
const PATIENT: i32 = 2;

/// A running call. Its permit moves into a task once it has a parent or a child, so that the engine
/// can see calls that wait for one another.
struct Running {
    permit: Option<Permit>,
    task: Option<Box<HostedTask>>,
}

impl Running {
    fn permit(&self) -> Option<&Permit> {
        self.permit.as_ref().or_else(|| self.task.as_ref()?.permit())
    }

    fn task(&mut self) -> &mut HostedTask {
        let permit = &mut self.permit;
        self.task.get_or_insert_with(|| {
            Box::new(HostedTask::new(permit.take().expect("it has a permit or a task"), None))
        })
    }

    /// Runs `code` as a part of this call, in which the calls that it makes are nested.
    fn enter<T>(&mut self, mut code: impl FnMut() -> T) -> T {
        let work = pin!(poll_fn(|_| Poll::Ready(code())));
        match self.task().poll(work, &mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Some(value)) => value,
            _ => unreachable!("the work is ready, and only `Gate::shutdown` aborts a task"),
        }
    }
}

/// The handle of a `Running`, or zero. Java holds its lock until the native method returns.
#[repr(transparent)]
struct CallHandle(Handle);

impl CallHandle {
    fn running(&mut self) -> Option<&mut Running> {
        // SAFETY: only the JVM makes a `CallHandle`, from an admitted call's handle.
        unsafe { self.0.pointer::<Running>().as_mut() }
    }
}

/// A refusal's lines are those that `RejectedException.java` reads.
fn answer(answer: Result<Permit, Rejected>) -> Handle {
    match answer {
        Ok(permit) => Handle::new(Tag::Value, Running { permit: Some(permit), task: None }),
        Err(it) => {
            let millis = it.retry_after().unwrap_or_default().as_millis().min(i64::MAX as u128);
            let (reason, limit, scope, gate) = (it.reason(), it.limit(), it.scope(), it.gate());
            Handle::refusal(format!("{it}\n{reason}\n{millis}\n{limit}\n{scope}\n{gate}"))
        }
    }
}

natives! {
    /// Gives a running call, a waiter or a refusal. A negative time is none.
    fn join(
        env, gate: GateHandle, parent: CallHandle, way: i32, key: JavaString, weight: i32,
        priority: i32, cost: i64, bytes: i64, timeout: i64, max_wait: i64,
    ) -> Handle {
        let mut request = gate.gate().request().weight(weight.max(0) as usize);
        request = request.priority(priority).cost(cost.max(0) as u64).bytes(bytes.max(0) as u64);
        if let Some(key) = env.read(key) {
            request = request.key(&key);
        }
        if timeout >= 0 {
            request = request.timeout(duration(timeout));
        }
        if max_wait >= 0 {
            request = request.max_wait(duration(max_wait));
        }
        match way {
            TRY => return answer(request.try_acquire()),
            PATIENT => request = request.patient(),
            _ => {}
        }
        let mut parent = parent;
        let turn = match parent.running() {
            Some(parent) => parent.enter(|| request.clone().join()),
            None => request.join(),
        };
        match turn {
            Ok(Turn::Later(waiter)) => Handle::new(Tag::Waiter, waiter),
            Ok(Turn::Now(permit)) => answer(Ok(permit)),
            Err(rejected) => answer(Err(rejected)),
        }
    }

    /// Gives a running call or a refusal, or else zero, and `thread` is then woken later.
    fn poll(env, waiter: Handle, thread: i64) -> Handle {
        let waker = Waker::from(Arc::new(JavaThread(thread)));
        // SAFETY: only the thread that joined has the waiter's handle.
        let waiter = unsafe { &mut *waiter.pointer::<Waiter>() };
        match Pin::new(waiter).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => answer(outcome),
            Poll::Pending => Handle::default(),
        }
    }

    /// Frees a waiter. One that has not had its answer leaves the queue.
    fn leave(env, waiter: Handle) {
        // SAFETY: Java passes a waiter's handle, once.
        drop(unsafe { waiter.take::<Waiter>() });
    }

    /// Says that `parent` waits for `child`.
    fn adopt(env, parent: CallHandle, child: CallHandle) {
        let (mut parent, mut child) = (parent, child);
        if let (Some(parent), Some(child)) = (parent.running(), child.running()) {
            parent.enter(|| _ = child.task());
        }
    }

    fn settle(env, call: CallHandle, cost: i64) {
        if let Some(permit) = { call }.running().and_then(|call| call.permit.as_mut()) {
            permit.settle(cost.max(0) as u64);
        }
    }

    /// Counts the call as abandoned, and says whether it is to be interrupted.
    fn abandon(env, call: CallHandle) -> bool {
        let mut call = call;
        let permit = call.running().and_then(|call| call.permit());
        permit.into_iter().for_each(Permit::note_abandoned);
        permit.is_some_and(|permit| permit.on_abandon() == Abandon::Cancel)
    }

    /// Ends a call, with no signal if that is negative. Gives a thread to unpark, or zero.
    fn release(env, call: Handle, signal: i32) -> i64 {
        // SAFETY: Java passes an admitted call's handle, once.
        let Running { permit, task } = unsafe { call.take() };
        let signal = usize::try_from(signal).ok().and_then(|index| SIGNALS.get(index));
        first_woken_by(|| {
            if let (Some(permit), Some(signal)) = (permit.or_else(|| task?.end()), signal) {
                permit.report(*signal);
            }
        })
    }
}
