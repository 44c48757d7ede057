//! Several `tidegate` processes that share one limit, counted at the dependency.

mod failures;
mod fleet;
mod options;
#[path = "../../../../tidegate-redis/tests/store/server.rs"]
pub(crate) mod server;
