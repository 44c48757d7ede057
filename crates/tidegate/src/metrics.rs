//! A gate's figures, for the `metrics` crate's recorder.

use metrics::{counter, gauge};

use crate::Gate;

impl Gate {
    /// Writes [`stats`](Self::stats) to the [`metrics`] recorder, labelled `gate`.
    ///
    /// Admissions pay nothing for this: call it just before
    /// each scrape, or from a timer. The names start with `tidegate_`.
    pub fn export_metrics(&self) {
        let stats = self.stats();
        let gate = [("gate", stats.name.clone())];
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
