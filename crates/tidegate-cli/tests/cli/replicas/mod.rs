//! Several `tidegate` processes that share one limit, counted at the dependency.

mod failures;
mod fleet;
mod lost;
#[cfg(target_os = "linux")]
mod many;
mod options;
#[allow(dead_code, reason = "the store's own tests use the rest")]
#[path = "../../../../tidegate-redis/tests/store/relay.rs"]
mod relay;
#[path = "../../../../tidegate-redis/tests/store/server.rs"]
pub(crate) mod server;
