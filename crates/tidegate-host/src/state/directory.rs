//! The directory that holds the state, and the names of the files in it.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use nix::{libc, unistd::geteuid};
use xxhash_rust::xxh3::xxh3_128;

use crate::error::Error;

/// Memory, where there is such a place. It depends on no variable such as `TMPDIR`, because MCP
/// clients and cron start their programs with few of those, and they must all meet here.
const DEFAULT_PARENT: &str = if cfg!(target_os = "linux") { "/dev/shm" } else { "/tmp" };

#[derive(Clone, Debug)]
pub(crate) struct Directory {
    path: PathBuf,
    /// Anyone can guess the default's name, and so could have made it first.
    must_be_private: bool,
}

impl Directory {
    pub fn of_user() -> Self {
        let path = Path::new(DEFAULT_PARENT).join(format!("tidegate-{}", geteuid()));
        Self { path, must_be_private: true }
    }

    pub fn at(path: &Path) -> Result<Self, Error> {
        if path.as_os_str().as_encoded_bytes().starts_with(b"~") {
            return Err(Error::at(path, "only a shell reads ~, so write the path in full"));
        }
        let path = std::path::absolute(path).map_err(|error| Error::at(path, error))?;
        Ok(Self { path, must_be_private: false })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes it if it is missing.
    pub fn create(&self) -> Result<(), Error> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.path);
        made.and_then(|()| self.check()).map_err(|error| Error::at(&self.path, error))
    }

    fn check(&self) -> io::Result<()> {
        let found = fs::symlink_metadata(&self.path)?;
        let is_private =
            found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
        if self.must_be_private && !is_private {
            return Err(io::Error::other("it is not a directory that only this user can open"));
        }
        Ok(())
    }

    /// The path, less its extension, of the files that belong to `name`. It is a hash, so that no
    /// name can reach another file, or meet another name on a system that ignores case.
    pub fn stem(&self, name: &str) -> PathBuf {
        self.path.join(format!("{:032x}", xxh3_128(name.as_bytes())))
    }

    /// The files with this extension. A directory that is missing has none.
    pub fn list(&self, extension: &str) -> Result<Vec<PathBuf>, Error> {
        match self.check().and_then(|()| fs::read_dir(&self.path)) {
            Ok(entries) => Ok((entries.flatten().map(|entry| entry.path()))
                .filter(|path| path.extension().is_some_and(|found| found == extension))
                .collect()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(Error::at(&self.path, error)),
        }
    }

    /// Opens one of its files to read and write. A link or another user's file is refused, since a
    /// directory that the user chose may be open to others.
    pub fn open(path: &Path, create: bool) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(create).mode(0o600);
        let file = options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
        if file.metadata()?.uid() != geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        Ok(file)
    }

    /// Whether `path` still names `file`, which it does not once that is deleted or replaced.
    pub fn still_names(path: &Path, file: &File) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        let named = fs::symlink_metadata(path).map(identity);
        named.is_ok_and(|named| file.metadata().is_ok_and(|open| identity(open) == named))
    }
}
