//! Starting processes with the signal mask that they would have had without us.

use std::{
    ffi::{CString, OsString},
    fs::File,
    io::{self, IsTerminal},
    os::unix::ffi::OsStrExt,
};

use nix::{
    errno::Errno,
    spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp},
    sys::signal::{SigSet, Signal},
    unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout},
};

/// `words` is a program and its arguments, and is not empty.
pub(super) fn command(
    words: &[OsString],
    variables: impl Iterator<Item = (OsString, OsString)>,
    mask: &SigSet,
) -> io::Result<Pid> {
    let words: Vec<_> =
        words.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
    let variables: Vec<_> = variables
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()))
        .collect::<Result<_, _>>()?;
    // Rust's runtime has set SIGPIPE to be ignored, which the command would inherit.
    let (actions, attributes) =
        (PosixSpawnFileActions::init()?, attributes(mask, &Signal::SIGPIPE.into())?);
    let spawn =
        |words: &[CString]| posix_spawnp(&words[0], &actions, &attributes, words, &variables);
    match spawn(&words) {
        // A script without `#!` is for the shell to read.
        Err(Errno::ENOEXEC) => {
            let shell = [c"/bin/sh", c"-c", c"exec \"$0\" \"$@\""].map(CString::from);
            Ok(spawn(&[&shell, &words[..]].concat())?)
        }
        spawned => Ok(spawned?),
    }
}

/// For a process that blocks the signals in `mask`, and does not ignore those in `defaults`.
pub(super) fn attributes(mask: &SigSet, defaults: &SigSet) -> nix::Result<PosixSpawnAttr> {
    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(mask)?;
    attributes.set_sigdefault(defaults)?;
    attributes.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
    )?;
    Ok(attributes)
}

/// Leaves the standard streams to the command, so that a pipe ends when the command closes it.
pub(super) fn let_go_of_streams() {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    let _ = (dup2_stdin(&null), dup2_stdout(&null));
    if !io::stderr().is_terminal() {
        let _ = dup2_stderr(&null);
    }
}
