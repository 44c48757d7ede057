//! A fixed-size histogram of durations.

use std::{fmt, time::Duration};

use crate::time::Nanos;

/// Each doubling is cut into 2^3 buckets, so a bucket is at most an eighth wider than its start.
const FINE_BITS: u32 = 3;
/// The finest bucket is 2^7 ns wide.
const GRAIN_BITS: u32 = 7;
/// Enough doublings to reach 2^49 ns, which is six days.
const BUCKETS: usize = 40 << FINE_BITS;

/// A distribution of durations. The count, sum and maximum are exact; quantiles are at most 12.5%
/// (or 128 ns) too high.
#[derive(Clone, PartialEq, Eq)]
pub struct Distribution {
    buckets: Box<[u64; BUCKETS]>,
    count: u64,
    sum: u128,
    max: Nanos,
}

impl Default for Distribution {
    fn default() -> Self {
        Self { buckets: Box::new([0; BUCKETS]), count: 0, sum: 0, max: 0 }
    }
}

impl Distribution {
    #[inline]
    pub(crate) fn record(&mut self, value: Nanos, times: u64) {
        self.buckets[bucket_of(value)] += times;
        self.count += times;
        self.sum += u128::from(value) * u128::from(times);
        self.max = self.max.max(value);
    }

    /// How many durations were recorded.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their sum.
    pub fn sum(&self) -> Duration {
        const SECOND: u128 = 1_000_000_000;
        let seconds = u64::try_from(self.sum / SECOND).unwrap_or(u64::MAX);
        Duration::new(seconds, (self.sum % SECOND) as u32)
    }

    /// Their mean, or zero if there are none.
    pub fn mean(&self) -> Duration {
        Duration::from_nanos((self.sum / u128::from(self.count.max(1))) as u64)
    }

    /// The longest.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.max)
    }

    /// The duration that the fraction `q` of them did not exceed: 0.99 gives the 99th percentile.
    pub fn quantile(&self, q: f64) -> Duration {
        let rank = ((q * self.count as f64).ceil() as u64).max(1);
        let mut seen = 0;
        let found = self.buckets().find(|(_, count)| {
            seen += count;
            seen >= rank
        });
        found.map_or(self.max(), |(top, _)| top)
    }

    /// The buckets that are not empty, shortest first: the longest duration that each can hold,
    /// and its count.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> + '_ {
        let used = self.buckets.iter().enumerate().filter(|(_, count)| **count > 0);
        used.map(|(index, count)| (Duration::from_nanos(top_of(index).min(self.max)), *count))
    }
}

/// Zero has a bucket to itself, so that calls which never waited report no delay at all.
#[inline]
fn bucket_of(value: Nanos) -> usize {
    let Some(below) = value.checked_sub(1) else { return 0 };
    let grains = below >> GRAIN_BITS;
    let shift = (grains | 1).ilog2().saturating_sub(FINE_BITS);
    (1 + ((shift as usize) << FINE_BITS) + (grains >> shift) as usize).min(BUCKETS - 1)
}

fn top_of(bucket: usize) -> Nanos {
    if bucket == BUCKETS - 1 {
        return Nanos::MAX;
    }
    let shift = (bucket >> FINE_BITS).saturating_sub(1);
    ((bucket - (shift << FINE_BITS)) as Nanos) << shift << GRAIN_BITS
}

impl fmt::Debug for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Distribution")
            .field("count", &self.count)
            .field("p50", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.max())
            .finish()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Distribution {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let mut out = serializer.serialize_struct("Distribution", 6)?;
        out.serialize_field("count", &self.count)?;
        for (name, value) in [
            ("mean_ms", self.mean()),
            ("p50_ms", self.quantile(0.5)),
            ("p90_ms", self.quantile(0.9)),
            ("p99_ms", self.quantile(0.99)),
            ("max_ms", self.max()),
        ] {
            out.serialize_field(name, &crate::time::millis(value))?;
        }
        out.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_lies_within_an_eighth_of_its_buckets_top() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let value = rng.u64(..) >> rng.u32(16..64);
            let top = top_of(bucket_of(value));
            assert!(value <= top && top <= value + (value / 8).max(127), "{value} in {top}");
        }
    }

    #[test]
    fn quantiles_follow_the_counts() {
        let mut seen = Distribution::default();
        assert_eq!(seen.quantile(0.5), Duration::ZERO);
        seen.record(0, 90);
        seen.record(Nanos::MAX, 10);
        assert_eq!(seen.quantile(0.9), Duration::ZERO);
        assert_eq!(seen.quantile(0.91), Duration::from_nanos(Nanos::MAX));
    }
}
