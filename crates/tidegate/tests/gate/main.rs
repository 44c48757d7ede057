//! The library, through its public interface.

mod admission;
mod batches;
mod deadlines;
mod executors;
mod fan_out;
mod fixtures;
mod keys;
mod layers;
mod memory;
mod nesting;
mod observing;
mod pauses;
mod pools;
mod rates;
mod retries;
mod scopes;
mod settings;
mod shares;
mod tasks;
mod timers;
mod unseen;
mod waiting;
