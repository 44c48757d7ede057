//! The named pipe on which a member's thread sleeps, and through which others wake it.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    path::{Path, PathBuf},
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::Mode,
    unistd::mkfifo,
};

use super::{directory::Directory, table::Seat};

pub(crate) struct WakePipe {
    path: PathBuf,
    /// Open for writing too, so that it never reads as ended.
    file: File,
}

impl WakePipe {
    /// The pipe of a seat that this process has reserved in the table at `table`.
    pub fn create(table: &Path, seat: Seat) -> io::Result<Self> {
        let path = path_of(table, seat);
        let file = open(&path).or_else(|_| {
            let _ = fs::remove_file(&path);
            mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
            open(&path)
        })?;
        Ok(Self { path, file })
    }

    pub fn remove(table: &Path, seat: Seat) {
        let _ = fs::remove_file(path_of(table, seat));
    }

    pub fn is_deleted(&self) -> bool {
        !Directory::still_names(&self.path, &self.file)
    }

    /// Wakes a seat's member. If that fails, the member looks for itself at its next heartbeat.
    pub fn wake(table: &Path, seat: Seat) {
        let _ = open(&path_of(table, seat)).and_then(|mut pipe| pipe.write(&[0]));
    }

    /// Wakes the thread that sleeps on this pipe, even if its path is gone.
    pub fn wake_own(&self) {
        let _ = (&self.file).write(&[0]);
    }

    /// Returns when it is woken, or after `most`.
    pub fn sleep(&self, most: Duration) {
        let most =
            PollTimeout::try_from(most + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX);
        if poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)], most) == Ok(1) {
            let _ = (&self.file).read(&mut [0; 512]);
        }
    }
}

fn path_of(table: &Path, seat: Seat) -> PathBuf {
    table.with_extension(format!("{seat}.wake"))
}

/// A writer that also reads can get no SIGPIPE.
fn open(path: &Path) -> io::Result<File> {
    let file = Directory::open(path, false)?;
    let is_pipe = file.metadata()?.file_type().is_fifo();
    is_pipe.then_some(file).ok_or_else(|| io::Error::other("it is not a pipe"))
}
