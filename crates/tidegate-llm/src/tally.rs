//! Counting tokens.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Tokens of input and of output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    /// Of prompts.
    pub input: u64,
    /// Of answers.
    pub output: u64,
}

/// The tokens that some calls have used: as reported, or as estimated where no usage came back.
#[derive(Debug, Default)]
pub struct Tally {
    input: AtomicU64,
    output: AtomicU64,
}

impl Tally {
    pub(crate) fn add(&self, tokens: Tokens) {
        self.input.fetch_add(tokens.input, Relaxed);
        self.output.fetch_add(tokens.output, Relaxed);
    }

    /// The sums so far.
    pub fn tokens(&self) -> Tokens {
        Tokens { input: self.input.load(Relaxed), output: self.output.load(Relaxed) }
    }
}
