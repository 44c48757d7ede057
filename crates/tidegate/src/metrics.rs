//! A gate's figures, for the `metrics` crate's recorder.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use metrics::{counter, gauge};

use crate::{Gate, holders::Holders};

/// The gates that have exported figures, by name and in the order in which they first did. A gate is
/// known by its list of holders, which lasts as long as it does.
static EXPORTERS: Mutex<BTreeMap<String, Vec<Weak<Holders>>>> = Mutex::new(BTreeMap::new());

/// The gate's name, and a number after it if another living gate has exported under that name.
fn label(gate: &Gate) -> String {
    let mut exporters = EXPORTERS.lock().unwrap_or_else(PoisonError::into_inner);
    let (name, own) = (gate.name(), Arc::downgrade(&gate.core().holders));
    let known = exporters.get(name).and_then(|all| all.iter().position(|it| it.ptr_eq(&own)));
    let index = known.unwrap_or_else(|| {
        let is_gone = |gate: &Weak<Holders>| gate.strong_count() == 0;
        exporters.retain(|_, namesakes| !namesakes.iter().all(is_gone));
        let namesakes = exporters.entry(name.into()).or_default();
        let index = namesakes.iter().position(is_gone).unwrap_or(namesakes.len());
        namesakes.resize(namesakes.len().max(index + 1), Weak::new());
        namesakes[index] = own;
        index
    });
    if index == 0 { name.into() } else { format!("{name}-{}", index + 1) }
}

impl Gate {
    /// Writes [`stats`](Self::stats) to the [`metrics`] recorder, labelled `gate`.
    ///
    /// The label is the gate's name. Gates that share a name, as those of [`Gate::new`] do, are kept
    /// apart as `NAME`, `NAME-2` and so on, in the order in which they first export.
    ///
    /// Admissions pay nothing for this: call it just before
    /// each scrape, or from a timer. The names start with `tidegate_`.
    pub fn export_metrics(&self) {
        let stats = self.stats();
        let gate = [("gate", label(self))];
        let with = |name, value: &str| [gate[0].clone(), (name, value.to_owned())];

        for (name, value) in [
            ("tidegate_limit", stats.limit as f64),
            ("tidegate_available", stats.available as f64),
            ("tidegate_in_flight", stats.in_flight as f64),
            ("tidegate_in_flight_peak", stats.peak as f64),
            ("tidegate_queued", stats.queued as f64),
            ("tidegate_held_bytes", stats.bytes as f64),
            ("tidegate_paused_seconds", stats.paused_for.unwrap_or_default().as_secs_f64()),
        ] {
            gauge!(name, &gate).set(value);
        }
        for (name, value) in [
            ("tidegate_admitted_total", stats.admitted),
            ("tidegate_left_total", stats.left),
            ("tidegate_abandoned_total", stats.abandoned),
            ("tidegate_released_unseen_total", stats.released_unseen),
            ("tidegate_stalls_total", stats.stalls),
        ] {
            counter!(name, &gate).absolute(value);
        }
        for reason in crate::Reason::ALL {
            counter!("tidegate_rejected_total", &with("reason", reason.as_str()))
                .absolute(stats.rejected_by_reason[*reason]);
        }
        for (name, seen) in [
            ("tidegate_queue_delay_seconds", &stats.queue_delay),
            ("tidegate_hold_seconds", &stats.hold_time),
        ] {
            for quantile in [0.5, 0.9, 0.99] {
                gauge!(name, &with("quantile", &quantile.to_string()))
                    .set(seen.quantile(quantile).as_secs_f64());
            }
            gauge!(format!("{name}_sum"), &gate).set(seen.sum().as_secs_f64());
            counter!(format!("{name}_count"), &gate).absolute(seen.count());
        }
    }
}
