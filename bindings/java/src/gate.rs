//! Building, changing and reading a gate.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tidegate::Gate;
use tidegate_bindings::{Opened, Replica, open as open_gate};

use crate::{
    handle::{Handle, Tag},
    jni::{JavaString, natives},
    warnings,
};

struct OpenGate {
    gate: Gate,
    replica: Mutex<Option<Replica>>,
}

/// The handle of an `OpenGate`, or zero. Java keeps it alive until the native method returns.
#[repr(transparent)]
pub(crate) struct GateHandle(Handle);

impl GateHandle {
    fn open_gate(&self) -> Option<&OpenGate> {
        // SAFETY: only the JVM makes a `GateHandle`, from what `open` returned.
        unsafe { self.0.pointer::<OpenGate>().as_ref() }
    }

    pub fn gate(&self) -> &Gate {
        &self.open_gate().expect("Java passes a gate").gate
    }
}

pub(crate) fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.max(0) as u64)
}

/// The lines `name=value` that `Stats.java` reads.
fn describe(gate: &Gate) -> String {
    let stats = gate.stats();
    let counts = [
        ("limit", stats.limit as u128),
        ("available", stats.available as u128),
        ("in_flight", stats.in_flight as u128),
        ("peak", stats.peak as u128),
        ("queued", stats.queued as u128),
        ("bytes", stats.bytes.into()),
        ("admitted", stats.admitted.into()),
        ("rejected", stats.rejected.into()),
        ("left", stats.left.into()),
        ("abandoned", stats.abandoned.into()),
        ("paused_for", stats.paused_for.unwrap_or_default().as_nanos()),
        ("queue_delay_p99", stats.queue_delay.quantile(0.99).as_nanos()),
        ("hold_time_p99", stats.hold_time.quantile(0.99).as_nanos()),
        ("unavailable", stats.unavailable.into()),
        ("closed", stats.closed.into()),
    ];
    let counts = counts.map(|(name, count)| format!("{name}={}\n", count.min(i64::MAX as u128)));
    let reasons = stats.rejected_by_reason.iter().map(|(why, n)| format!("rejected.{why}={n}\n"));
    counts.into_iter().chain(reasons).chain([format!("scope={}", stats.scope)]).collect()
}

natives! {
    /// `settings` is names and values in turn, each ended by NUL. Gives a gate or a refusal.
    fn open(env, name: JavaString, settings: JavaString, within: GateHandle) -> Handle {
        warnings::collect();
        let name = env.read(name).unwrap_or_default();
        let settings = env.read(settings).unwrap_or_default();
        let words: Vec<_> = settings.split_terminator('\0').collect();
        let pairs: Vec<_> = words.chunks_exact(2).map(|it| (it[0].into(), it[1].into())).collect();
        match open_gate(&name, &pairs, within.open_gate().map(|outer| &outer.gate)) {
            Ok(Opened { gate, replica }) => {
                Handle::new(Tag::Value, OpenGate { gate, replica: Mutex::new(replica) })
            }
            Err(problem) => Handle::refusal(problem),
        }
    }

    fn free(env, gate: Handle) {
        // SAFETY: Java passes a gate's handle once nothing can reach it.
        drop(unsafe { gate.take::<OpenGate>() });
    }

    fn close(env, gate: GateHandle) {
        gate.gate().close();
    }

    /// Gives idle slots back to Redis, which takes a round trip. The gate stays shared.
    fn giveBack(env, gate: GateHandle) {
        let replica = gate.open_gate().and_then(|gate| {
            gate.replica.lock().unwrap_or_else(PoisonError::into_inner).take()
        });
        drop(replica);
    }

    fn setLimit(env, gate: GateHandle, limit: i32) {
        gate.gate().set_limit(limit.max(0) as usize);
    }

    fn pause(env, gate: GateHandle, key: JavaString, nanos: i64) {
        match env.read(key) {
            Some(key) => gate.gate().pause_key_for(&key, duration(nanos)),
            None => gate.gate().pause_for(duration(nanos)),
        }
    }

    fn stats(env, gate: GateHandle) -> JavaString {
        env.string(&describe(gate.gate()))
    }
}
