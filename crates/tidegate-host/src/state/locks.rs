//! Locks on ranges of a file, which the kernel drops when their process ends.
//!
//! They are *open file description* locks: two gates of one process exclude each other, and closing
//! some other handle to the file drops nothing. Nobody ever waits for one.

use std::{fs::File, io, ops::Range, os::fd::AsRawFd};

use nix::libc;

pub(crate) struct Locks<'a>(pub &'a File);

impl Locks<'_> {
    /// Locks the range, unless someone else has locked any of it.
    pub fn try_lock(&self, range: Range<usize>) -> io::Result<bool> {
        match self.call(libc::F_OFD_SETLK, libc::F_WRLCK as _, range) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    pub fn unlock(&self, range: Range<usize>) -> io::Result<()> {
        self.call(libc::F_OFD_SETLK, libc::F_UNLCK as _, range).map(drop)
    }

    /// Whether someone else has locked any of the range. In doubt they have, which admits less.
    pub fn is_locked(&self, range: Range<usize>) -> bool {
        let found = self.call(libc::F_OFD_GETLK, libc::F_WRLCK as _, range);
        !found.is_ok_and(|kind| kind == libc::F_UNLCK as libc::c_short)
    }

    // nix offers these commands on Linux only, and macOS has them too.
    #[allow(unsafe_code)]
    fn call(
        &self,
        command: libc::c_int,
        kind: libc::c_short,
        range: Range<usize>,
    ) -> io::Result<libc::c_short> {
        // A length of zero would mean all the rest of the file.
        debug_assert!(!range.is_empty());
        let mut lock = libc::flock {
            l_type: kind,
            l_whence: libc::SEEK_SET as _,
            l_start: range.start as _,
            l_len: range.len() as _,
            l_pid: 0,
        };
        // SAFETY: the file is open, and these commands touch nothing but the `flock` they are given.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type),
        }
    }
}
