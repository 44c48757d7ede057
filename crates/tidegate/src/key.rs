//! Keys: whose call this is.

use std::{fmt, num::NonZeroU64};

use siphasher::sip::SipHasher13;

/// A tenant, host or tool: calls with the same key share one turn, one `key_limit` and one pause.
///
/// A key is the 64-bit hash of its text. The text is not kept, so a credential can serve as a key
/// and a long key costs no more than a short one. The hash is the same in every process.
///
/// ```
/// use tidegate::Key;
///
/// assert_eq!(Key::from("tenant-a"), Key::from(b"tenant-a"));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub(crate) NonZeroU64);

impl<T: AsRef<[u8]>> From<T> for Key {
    fn from(text: T) -> Self {
        Self(NonZeroU64::new(SipHasher13::new().hash(text.as_ref())).unwrap_or(NonZeroU64::MIN))
    }
}

// A hash of a weak credential can be guessed at, so not even the hash is printed.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}
