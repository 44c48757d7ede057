//! The files in which gates are shared. docs/host.md gives their format.

mod directory;
mod key_pauses;
mod locks;
mod record;
mod table;
mod wake;

pub(crate) use directory::Directory;
pub(crate) use key_pauses::KeyPauses;
pub(crate) use locks::Locks;
pub(crate) use record::{Label, Meter, Record, seal, unseal};
pub(crate) use table::{MOST_SEATS, Seat, Table};
pub(crate) use wake::WakePipe;
