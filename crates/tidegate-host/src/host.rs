//! The place where a machine's processes share their gates.

use std::{env, path::Path};

use tidegate::Gate;

use crate::{
    error::Error,
    member::{self, SharedMember},
    state::{Directory, Table},
    status::GateStatus,
};

/// The directory through which this user's processes share their gates.
///
/// Making one touches no file. The directory is created when a gate is first shared.
#[derive(Clone, Debug)]
#[must_use]
pub struct Host {
    pub(crate) directory: Directory,
    label: Option<String>,
}

impl Host {
    /// The variable that names a directory in place of the default.
    pub const DIRECTORY_VARIABLE: &str = "TIDEGATE_HOST_DIR";

    /// The directory in `TIDEGATE_HOST_DIR`, or else the user's own: `/dev/shm/tidegate-UID` on
    /// Linux and `/tmp/tidegate-UID` elsewhere.
    ///
    /// # Errors
    ///
    /// As for [`at`](Self::at).
    pub fn new() -> Result<Self, Error> {
        match env::var_os(Self::DIRECTORY_VARIABLE).filter(|path| !path.is_empty()) {
            Some(path) => Self::at(path),
            None => Ok(Self { directory: Directory::of_user(), label: None }),
        }
    }

    /// Another directory, such as a volume that containers share. It must be on a local file
    /// system, and all who use it must run as one user under one kernel.
    ///
    /// # Errors
    ///
    /// If the path is empty or starts with `~`.
    pub fn at(directory: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self { directory: Directory::at(directory.as_ref())?, label: None })
    }

    /// What `tidegate status` calls this process, in up to 64 bytes. The default is its program.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: Some(label.into()), ..self }
    }

    /// Where the state is kept.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Makes the gate's limit, rates and pauses hold over all the gates of the same name that are
    /// shared here. It needs no runtime, and free slots can be had as soon as it returns.
    ///
    /// The gate stays shared until it is closed or dropped and its last call has ended. Nothing has
    /// to be done at exit. In a child made by `fork` it admits nothing: build and share another.
    ///
    /// # Errors
    ///
    /// If the gate is already shared, or the state cannot be written or has a newer format.
    pub fn share(&self, gate: &Gate) -> Result<(), Error> {
        let program = || program_name(env::args_os().next().unwrap_or_default());
        let label = self.label.clone().unwrap_or_else(program);
        member::start(gate, &SharedMember::join(&self.directory, gate.name(), &label, None)?)
    }

    /// The gates that are in use, by name. Looking changes nothing.
    ///
    /// # Errors
    ///
    /// If the directory or a gate's file cannot be read.
    pub fn gates(&self) -> Result<Vec<GateStatus>, Error> {
        let mut gates = Vec::new();
        for path in self.directory.list(Table::EXTENSION)? {
            gates.extend(GateStatus::read(&path).map_err(|error| Error::at(&path, error))?);
        }
        gates.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(gates)
    }
}

/// A program without its directory. Arguments are never shown, since they can hold secrets.
pub(crate) fn program_name(program: impl AsRef<Path>) -> String {
    program.as_ref().file_name().unwrap_or_default().to_string_lossy().into()
}
