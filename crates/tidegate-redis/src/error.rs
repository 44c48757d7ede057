//! Why a store cannot be used as it was described.

use std::{fmt, sync::Arc};

/// A store that cannot be used as it was described. It never holds a password.
///
/// The message is complete by itself. Where a file, a certificate or the system was at fault,
/// [`source`](std::error::Error::source) gives that error too.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub(crate) fn new(message: String) -> Self {
        Self { message, source: None }
    }

    /// A mistake in the URL. `problem` finishes the sentence.
    pub(crate) fn in_url(problem: impl fmt::Display) -> Self {
        Self::new(format!("the store's URL {problem}"))
    }

    pub(crate) fn because(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { message: format!("{}: {source}", self.message), source: Some(Arc::new(source)) }
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

impl Eq for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
