//! `tidegate size`: a limit and a queue by Little's law.

use std::{fmt::Write, num::NonZeroU32, time::Duration};

use anyhow::{Context, ensure};
use humantime::format_duration;
use tidegate::{Limit, Rate, Settings, text};

/// What is known of the dependency and its callers.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tidegate size --throughput 200/s --latency 50ms --max-wait 1s --replicas 3"
)]
pub struct Flags {
    /// The most calls that the dependency finishes while it is healthy, as in 200/s
    #[arg(long, value_name = "RATE")]
    throughput: Rate,
    /// The mean time of a call at that throughput, as in 50ms
    #[arg(long, value_name = "DURATION", value_parser = text::duration)]
    latency: Duration,
    /// How long a caller may wait for its turn. 0 means not at all
    #[arg(long, value_name = "DURATION", value_parser = text::duration, default_value = "30s")]
    max_wait: Duration,
    /// The copies of the gate that call the one dependency
    #[arg(long, value_name = "N", default_value = "1")]
    replicas: NonZeroU32,
}

/// The figures, their arithmetic and the command that applies them.
pub fn report(flags: &Flags) -> anyhow::Result<String> {
    let &Flags { throughput, latency, max_wait, .. } = flags;
    let replicas = u128::from(flags.replicas.get());
    let period = throughput.period().as_nanos();
    ensure!(throughput.count() > 0 && period > 0, "--throughput must be more than zero");
    ensure!(!latency.is_zero(), "--latency must be more than zero");

    // In calls times the period, so that 200/s × 35ms is 7 and not a hair over.
    let calls_in = |time: Duration| {
        let scaled = u128::from(throughput.count()).checked_mul(time.as_nanos());
        scaled.with_context(|| format!("{throughput} × {} is too large", format_duration(time)))
    };
    let (running, waiting) = (calls_in(latency)?, calls_in(max_wait)?);
    let (limit, queue) = (running.div_ceil(period), waiting / period);
    let mut settings = Settings::default();
    settings.limit = Some(Limit::Fixed(usize::try_from(limit).unwrap_or(usize::MAX)));
    settings.validate().with_context(|| format!("these figures give a limit of {limit}"))?;

    let product = |time, scaled, whole, rounded| {
        let exact = Exactly(scaled, period, whole, rounded);
        format!("{throughput} × {} = {exact}", compact(time))
    };
    let mut out = String::new();
    writeln!(out, "limit  {}", product(latency, running, limit, "up"))?;
    writeln!(out, "       By Little's law, the calls in progress at that throughput.")?;
    writeln!(out, "queue  {}", product(max_wait, waiting, queue, "down"))?;
    writeln!(out, "       The calls that can start within the wait. More would only time out.")?;

    // Every replica has a queue of its own.
    let own_queue = queue.div_ceil(replicas);
    let waits = match queue {
        0 => "--policy shed".into(),
        _ => format!("--queue {own_queue} --max-wait {}", compact(max_wait)),
    };
    let command = format!("tidegate proxy --upstream URL --limit {limit} {waits}");
    if replicas == 1 {
        writeln!(out, "\n  {command}")?;
        return Ok(out);
    }

    let (share, unused) = (limit / replicas, limit % replicas);
    let share_exactly = Exactly(limit, replicas, share, "down");
    writeln!(out, "share  {limit} ÷ {replicas} replicas = {share_exactly}")?;
    writeln!(out, "       And a queue of {own_queue} on each.\n")?;
    if share == 0 {
        writeln!(
            out,
            "There are more replicas than slots, so they must share one limit in a store:"
        )?;
    } else {
        let waste =
            if unused > 0 { format!(", with {unused} of {limit} unused") } else { "".into() };
        writeln!(out, "A fixed share for each replica{waste}:\n  {command} --replicas {replicas}")?;
        writeln!(out, "Or one limit in a store, whose slots go to the replicas that are busy:")?;
    }
    writeln!(out, "  {command} --redis REDIS_URL --name NAME")?;
    Ok(out)
}

/// With no space in it, so that it can be pasted.
fn compact(time: Duration) -> String {
    format_duration(time).to_string().replace(' ', "")
}

/// A quotient, and the whole number that it is rounded to if it is not one.
struct Exactly(u128, u128, u128, &'static str);

impl std::fmt::Display for Exactly {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let &Self(dividend, divisor, whole, direction) = self;
        if dividend.is_multiple_of(divisor) {
            return write!(f, "{whole}");
        }
        let quotient = (dividend as f64 / divisor as f64 * 1e3).round() / 1e3;
        write!(f, "{quotient}, rounded {direction} to {whole}")
    }
}
