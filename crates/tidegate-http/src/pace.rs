//! How far apart a stream's writes are, and from that how soon its server notices a close.

use std::time::Duration;

use tokio::time::Instant;

/// A round trip across the world.
const SHORTEST_LINGER: Duration = Duration::from_millis(250);
/// The longest linger of a stream that may be idle, and so may have no work behind it to wait for.
const LONGEST_IDLE_LINGER: Duration = Duration::from_secs(5);

/// Servers begin with a few events at once and may then think for long. So a stream has shown its
/// pace only when it has been writing for this long, or has made this many writes.
const TELLING_SPAN: Duration = Duration::from_millis(250);
const TELLING_WRITES: u32 = 16;

/// llama.cpp stops within a few milliseconds of closing a stream, and later on a busy machine.
const WINDING_DOWN: Duration = Duration::from_millis(60);

/// The pace of one stream. Its record is made at the first write, since few responses are streams.
#[derive(Default)]
pub struct Pace(Option<Box<Writes>>);

struct Writes {
    first: Instant,
    last: Instant,
    count: u32,
    /// The longest recent gap. It decays, so that a stall is forgotten.
    gap: Duration,
}

impl Pace {
    /// Takes note of a write.
    pub fn tick(&mut self) {
        let now = Instant::now();
        let none_yet = || Box::new(Writes { first: now, last: now, count: 0, gap: Duration::ZERO });
        let writes = self.0.get_or_insert_with(none_yet);
        writes.gap = (now - writes.last).max(writes.gap * 3 / 4);
        (writes.last, writes.count) = (now, writes.count.saturating_add(1));
    }

    /// The time since the last write, if there has been one.
    pub fn silence(&self) -> Option<Duration> {
        Some(self.0.as_ref()?.last.elapsed())
    }

    /// Whether the stream has shown a pace, and still keeps to it.
    pub fn is_steady(&self) -> bool {
        self.0.as_deref().is_some_and(|Writes { first, last, count, gap }| {
            (*last - *first >= TELLING_SPAN || *count >= TELLING_WRITES)
                && last.elapsed() <= two_writes(*gap)
        })
    }

    /// How long after a close the server has stopped, if it goes on writing as it has.
    pub fn linger(&self) -> Duration {
        let gap = self.0.as_ref().map(|writes| writes.gap);
        two_writes(gap.max(self.silence()).unwrap_or_default())
    }

    /// The [`linger`](Self::linger) of a stream that may be idle, which is capped.
    pub fn idle_linger(&self) -> Duration {
        self.linger().min(LONGEST_IDLE_LINGER)
    }

    /// The same after the server has itself closed the stream, so that no round trip is left to make.
    pub fn after_hang_up(&self) -> Duration {
        let steady = self.0.as_ref().filter(|_| self.is_steady());
        steady.map_or(self.linger(), |writes| (writes.gap * 5 / 2).max(WINDING_DOWN))
    }
}

/// The first write to a closed socket succeeds and the second fails: two gaps, and a margin.
fn two_writes(gap: Duration) -> Duration {
    (gap * 5 / 2).max(SHORTEST_LINGER)
}
