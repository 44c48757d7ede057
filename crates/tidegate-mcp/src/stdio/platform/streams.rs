//! Our own standard input and output.

pub use imp::*;
use tokio::io::{AsyncRead, AsyncWrite};

pub type Input = Box<dyn AsyncRead + Unpin>;
pub type Output = Box<dyn AsyncWrite + Unpin>;

/// Clients give us pipes or sockets, which the runtime can poll. That spares each message two trips
/// through another thread. Files and terminals take that trip.
#[cfg(unix)]
mod imp {
    use std::{
        io,
        os::fd::{AsFd, BorrowedFd, OwnedFd},
    };

    use rustix::{
        event::{PollFd, PollFlags, Timespec, poll},
        fs::{FileType, OFlags, fcntl_getfl, fcntl_setfl, fstat},
    };
    use tokio::net::unix::pipe::{Receiver, Sender};

    use super::{Input, Output};

    /// The blocking mode is shared with whoever else has the streams, so it is put back on drop.
    pub struct Modes(Vec<(OwnedFd, OFlags)>);

    impl Drop for Modes {
        fn drop(&mut self) {
            // In reverse, since the two may be one socket.
            for (stream, flags) in self.0.iter().rev() {
                let _ = fcntl_setfl(stream, *flags);
            }
        }
    }

    impl Modes {
        fn unblock(&mut self, stream: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
            let file = fstat(stream)?;
            let pollable = [FileType::Fifo, FileType::Socket];
            // After `2>&1` the server would inherit the mode, and its writes would fail.
            let is_stderr = fstat(io::stderr())
                .is_ok_and(|other| (other.st_dev, other.st_ino) == (file.st_dev, file.st_ino));
            if is_stderr || !pollable.contains(&FileType::from_raw_mode(file.st_mode)) {
                return Ok(None);
            }
            let flags = fcntl_getfl(stream)?;
            self.0.push((stream.try_clone_to_owned()?, flags));
            fcntl_setfl(stream, flags | OFlags::NONBLOCK)?;
            stream.try_clone_to_owned().map(Some)
        }
    }

    pub fn open() -> io::Result<(Input, Output, Modes)> {
        let mut modes = Modes(Vec::new());
        let input: Input = match modes.unblock(io::stdin().as_fd())? {
            Some(stream) => Box::new(Receiver::from_owned_fd_unchecked(stream)?),
            None => Box::new(tokio::io::stdin()),
        };
        let output: Output = match modes.unblock(io::stdout().as_fd())? {
            Some(stream) => Box::new(Sender::from_owned_fd_unchecked(stream)?),
            None => Box::new(tokio::io::stdout()),
        };
        Ok((input, output, modes))
    }

    /// Whether nobody reads our output any more.
    pub fn output_is_closed() -> bool {
        let stdout = io::stdout();
        let mut asked = [PollFd::new(&stdout, PollFlags::OUT)];
        poll(&mut asked, Some(&Timespec::default())).is_ok()
            && asked[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    }

    /// Lets a pipe hold 256 KiB in place of 64 KiB, which spares a long line most of its wake-ups. A
    /// user's pipes share one budget, so it is done only when such a line comes.
    pub fn widen(_pipe: impl AsFd) {
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(_pipe, 256 << 10);
    }
}

#[cfg(windows)]
mod imp {
    use super::{Input, Output};

    pub struct Modes;

    pub fn open() -> std::io::Result<(Input, Output, Modes)> {
        Ok((Box::new(tokio::io::stdin()), Box::new(tokio::io::stdout()), Modes))
    }

    pub fn output_is_closed() -> bool {
        false
    }

    pub fn widen<T>(_pipe: T) {}
}
