//! Keys: whose call this is.

use std::{borrow::Cow, fmt, num::NonZeroU64};

use siphasher::sip::SipHasher13;

/// A tenant, host or tool: calls with the same key share one turn, one `key_limit` and one pause.
///
/// A key is the 64-bit hash of its text. The text is not kept, so a credential can serve as a key
/// and a long key costs no more than a short one. The hash is the same in every process.
///
/// ```
/// use tidegate_core::Key;
///
/// assert_eq!(Key::from("tenant-a"), Key::from(b"tenant-a"));
/// assert_eq!(Key::from(42), Key::from("42"));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(NonZeroU64);

impl Key {
    /// The hash, for a store that passes keys between processes. Do not show it to anyone: the
    /// hash of a weak credential can be guessed at.
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The reverse of [`to_bits`](Self::to_bits). No key's hash is zero.
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }
}

impl<T: AsRef<[u8]> + ?Sized> From<&T> for Key {
    #[inline]
    fn from(text: &T) -> Self {
        Self(NonZeroU64::new(SipHasher13::new().hash(text.as_ref())).unwrap_or(NonZeroU64::MIN))
    }
}

impl<const N: usize> From<[u8; N]> for Key {
    fn from(bytes: [u8; N]) -> Self {
        Self::from(&bytes)
    }
}

macro_rules! key_from {
    ($($source:ty),+ => |$value:ident| $text:expr) => {$(
        impl From<$source> for Key {
            fn from($value: $source) -> Self {
                Self::from($text)
            }
        }
    )+};
}
key_from!(String, Box<str>, Cow<'_, str>, std::sync::Arc<str> => |text| &*text);
key_from!(Vec<u8>, Box<[u8]>, Cow<'_, [u8]>, std::sync::Arc<[u8]> => |bytes| &*bytes);
// A number is the same key as its digits, whatever its type, and so in every language.
key_from!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
    => |number| itoa::Buffer::new().format(number));

// A hash of a weak credential can be guessed at, so not even the hash is printed.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}
