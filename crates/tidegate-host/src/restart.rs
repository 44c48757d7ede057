//! Counting the calls of a server that is draining, in the one that has taken over its address.
//!
//! Before it stops listening, the old server writes a [`Notice`] of what it still runs, and keeps
//! that up to date. The new one can bind the address only after that, so it always finds the notice.
//! A draining server starts nothing, so a count that was read a moment ago is still a safe one.

use std::{
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::{self, Read, Seek},
    net::SocketAddr,
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    clock::{self, Nanos},
    error::Error,
    host::Host,
    state::{Directory, Locks, seal, unseal},
};

const EXTENSION: &str = "drain";
/// The checksum's seed, so that another format reads as no notice.
const FORMAT: u64 = 1;
const MOST_BYTES: u64 = 16 << 20;

/// What one gate of a draining server still runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Draining {
    /// The gate's name.
    pub gate: String,
    /// The gates that it is within.
    pub within: Vec<String>,
    /// Where its calls go.
    pub upstreams: Vec<String>,
    /// The slots of its running calls, with those of the gates within it.
    pub running: usize,
    /// How long they must be assumed to run on if the server ends first.
    pub call_length: Duration,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    address: SocketAddr,
    written_at: Nanos,
    gates: Vec<Draining>,
}

/// A draining server's word to its successor. Its lock says that the server is still there.
pub struct Notice {
    address: SocketAddr,
    path: PathBuf,
    file: File,
    length: usize,
    is_idle: bool,
}

impl Notice {
    /// Says that the server at `address` still runs these calls.
    ///
    /// # Errors
    ///
    /// If the notice cannot be written.
    pub fn post(host: &Host, address: SocketAddr, gates: Vec<Draining>) -> Result<Self, Error> {
        host.directory.create()?;
        let name = format!("{:016x}.{EXTENSION}", RandomState::new().hash_one(std::process::id()));
        let path = host.directory().join(name);
        let post = || {
            let file = Directory::open(&path, true)?;
            Locks(&file).try_lock(0..1)?;
            let mut notice = Self { address, path: path.clone(), file, length: 0, is_idle: true };
            notice.update(gates).map(|()| notice)
        };
        post().map_err(|error| Error::at(&path, error))
    }

    /// Replaces the counts, which may only fall.
    ///
    /// # Errors
    ///
    /// If the notice cannot be written. The successor then goes by the last counts.
    pub fn update(&mut self, gates: Vec<Draining>) -> io::Result<()> {
        let is_idle = gates.iter().all(|gate| gate.running == 0);
        let contents = Contents { address: self.address, written_at: clock::now(), gates };
        let mut bytes = serde_json::to_vec(&contents)?;
        // It never gets shorter, so that one write replaces all of it.
        self.length = self.length.max(bytes.len() + 8);
        bytes.resize(self.length, b' ');
        seal(&mut bytes, FORMAT);
        self.file.write_all_at(&bytes, 0)?;
        self.is_idle = is_idle;
        Ok(())
    }
}

impl Drop for Notice {
    /// Calls that were cut may run on, so a notice of any stays until a successor has outwaited it.
    fn drop(&mut self) {
        if self.is_idle {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The servers that had an address before this one, and may still have calls running.
#[derive(Default)]
pub struct Predecessors(Vec<Predecessor>);

struct Predecessor {
    path: PathBuf,
    file: File,
    contents: Contents,
}

impl Predecessors {
    /// Call it once `address` is bound. It also deletes the notices that have run out.
    ///
    /// # Errors
    ///
    /// If the directory exists and cannot be read.
    pub fn find(host: &Host, address: SocketAddr) -> Result<Self, Error> {
        let open = |path: PathBuf| {
            let file = Directory::open(&path, false).ok()?;
            // A read can meet a write, but hardly each time.
            let contents = (0..10).find_map(|_| read(&file).or_else(pause))?;
            Some(Predecessor { path, file, contents })
        };
        let mut found =
            Self(host.directory.list(EXTENSION)?.into_iter().filter_map(open).collect());
        found.refresh();
        found.0.retain(|old| {
            let old = old.contents.address;
            let is_any = old.ip().is_unspecified() || address.ip().is_unspecified();
            old.port() == address.port() && (is_any || old.ip() == address.ip())
        });
        Ok(found)
    }

    /// Whether none of their calls is left.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads their notices again.
    pub fn refresh(&mut self) {
        self.0.retain_mut(|Predecessor { path, file, contents }| {
            let is_there = Locks(file).is_locked(0..1);
            if let Some(newer) = read(file) {
                *contents = newer;
            }
            // A time still to come is from before a reboot.
            let silent_for = clock::now().checked_sub(contents.written_at).unwrap_or(Nanos::MAX);
            for gate in &mut contents.gates {
                if !is_there && silent_for >= clock::nanos(gate.call_length) {
                    gate.running = 0;
                }
            }
            let has_calls = contents.gates.iter().any(|gate| gate.running > 0);
            if !has_calls && !is_there {
                let _ = fs::remove_file(path);
            }
            has_calls
        });
    }

    /// The slots that a gate must keep free for their calls.
    ///
    /// A gate answers for the calls of the old gate of its name, if both have an upstream on the same
    /// port: one server can have many names. It also answers for those of any old gate before one of
    /// its `upstreams`, unless `is_kept` says that a gate of that name is there to do so.
    pub fn owed(&self, gate: &str, upstreams: &[&str], is_kept: impl Fn(&str) -> bool) -> usize {
        let is_ours = |old: &&Draining| {
            let shares = |same: fn(&str, &str) -> bool| {
                old.upstreams.iter().any(|old| upstreams.iter().any(|new| same(old, new)))
            };
            match old.gate == gate {
                true => shares(|old, new| old.rsplit(':').next() == new.rsplit(':').next()),
                false => !is_kept(&old.gate) && shares(|old, new| old == new),
            }
        };
        let owed_to = |old: &Predecessor| {
            let ours: Vec<_> = old.contents.gates.iter().filter(is_ours).collect();
            let is_counted =
                |inner: &Draining| ours.iter().any(|it| inner.within.contains(&it.gate));
            ours.iter().filter(|old| !is_counted(old)).map(|old| old.running).sum::<usize>()
        };
        self.0.iter().map(owed_to).sum()
    }
}

fn read(mut file: &File) -> Option<Contents> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.take(MOST_BYTES).read_to_end(&mut bytes)).ok()?;
    serde_json::from_slice(unseal(&bytes, FORMAT)?).ok()
}

fn pause<T>() -> Option<T> {
    std::thread::sleep(Duration::from_micros(200));
    None
}
