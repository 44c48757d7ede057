//! Where the binary's defaults differ from the library's.

use std::time::Duration;

use tidegate::{Order, PolicyKind, Settings};

/// A command's defaults.
pub struct Defaults {
    max_wait: Duration,
    order: Order,
}

impl Defaults {
    /// HTTP callers give up, so the newest is served first while they do.
    pub const PROXY: Self = Self { max_wait: Duration::from_secs(30), order: Order::Auto };
    /// Tools have state, so calls keep their order. Common clients give up after 60 s.
    pub const MCP: Self = Self { max_wait: Duration::from_secs(45), order: Order::Fifo };

    /// Fills in what was not given. Everything ends up bounded, under `block` too.
    pub fn fill(&self, mut settings: Settings) -> Settings {
        if *settings.policy.get_or_insert(PolicyKind::Timeout) == PolicyKind::Timeout {
            settings.max_wait.get_or_insert(self.max_wait);
        }
        settings.order.get_or_insert(self.order);
        settings.queue.get_or_insert(1024);
        settings.max_bytes.get_or_insert(256 << 20);
        settings.call_timeout.get_or_insert(tidegate_http::DEFAULT_CALL_TIMEOUT);
        settings
    }
}
