//! Why a gate cannot be shared.

use std::{fmt, io, path::Path};

/// Something that keeps a gate from being shared. Its text names the file and the cause.
#[derive(Debug)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(crate) fn at(path: &Path, cause: impl fmt::Display) -> Self {
        Self(format!("cannot keep host-wide state in {path:?}: {cause}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
