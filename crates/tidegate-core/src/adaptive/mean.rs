//! A mean latency that knows how far it can be trusted.

/// The mean latency of some calls, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mean {
    pub latency: f64,
    pub calls: f64,
}

impl Mean {
    /// Takes in the `newer` calls. The calls so far count as `memory` at most.
    pub fn merge(&mut self, newer: Self, memory: f64) {
        self.calls = self.calls.min(memory) + newer.calls;
        self.latency += (newer.latency - self.latency) * newer.calls / self.calls;
    }

    /// The share by which this and `other` typically differ by chance alone, if single calls have
    /// this squared coefficient of `variation`.
    pub fn error_against(self, other: Self, variation: f64) -> f64 {
        (variation / self.calls + variation / other.calls).sqrt()
    }
}

/// Two measurements that are within this factor agree.
pub(super) const AGREES: f64 = 1.15;

pub(super) fn agree(a: f64, b: f64) -> bool {
    a.max(b) < AGREES * a.min(b)
}
