//! The values that settings take.

use std::{fmt, time::Duration};

/// How much weight may run at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// This much.
    Fixed(usize),
    /// As much as the dependency is found to take, within these bounds.
    Adaptive {
        /// The lowest that the limit goes.
        min: usize,
        /// The highest that the limit goes.
        max: usize,
    },
}

impl Limit {
    /// What `auto` means as a flag or in a config file: adaptive, from 1 to 256.
    pub const AUTO: Self = Self::Adaptive { min: 1, max: 256 };
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AUTO => f.write_str("auto"),
            Self::Fixed(limit) => write!(f, "{limit}"),
            Self::Adaptive { min, max } => write!(f, "auto:{min}-{max}"),
        }
    }
}

/// What happens to a call that cannot start at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// It is refused.
    Shed,
    /// It waits for at most this long.
    Timeout(Duration),
    /// It waits for its turn, or until its own deadline.
    Block,
}

impl Policy {
    /// The policy without its wait.
    pub fn kind(self) -> PolicyKind {
        match self {
            Self::Shed => PolicyKind::Shed,
            Self::Timeout(_) => PolicyKind::Timeout,
            Self::Block => PolicyKind::Block,
        }
    }
}

/// Declares a setting that is one of a few words, so that each word is written once.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl $name {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The word for it in flags, config files and on the wire.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

choice! {
    /// A [`Policy`] as flags and config files name it, where `max_wait` is a setting of its own.
    PolicyKind {
        /// [`Policy::Shed`].
        Shed = "shed",
        /// [`Policy::Timeout`].
        Timeout = "timeout",
        /// [`Policy::Block`].
        Block = "block",
    }
}

choice! {
    /// Which of a key's waiters of one priority goes next.
    Order {
        /// The one that came first.
        Fifo = "fifo",
        /// The one that came first until callers are seen giving up, then the newest until that
        /// ends. Under overload the oldest waiter is the one whose caller is about to leave.
        Auto = "auto",
    }
}

choice! {
    /// What happens to a running call whose caller left.
    Abandon {
        /// It runs to its end and holds its permit until then, as the dependency is still busy.
        Finish = "finish",
        /// It is stopped. Right only if stopping it also stops the dependency's work.
        Cancel = "cancel",
        /// As `Finish`, and a streamed HTTP response is also read to its end, for a server that
        /// goes on working after a failed write.
        Drain = "drain",
    }
}

/// A count per period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    count: u64,
    period: Duration,
}

impl Rate {
    /// `count` in each `period`.
    pub const fn new(count: u64, period: Duration) -> Self {
        Self { count, period }
    }

    /// `count` a second.
    pub const fn per_second(count: u64) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` a minute.
    pub const fn per_minute(count: u64) -> Self {
        Self::new(count, Duration::from_secs(60))
    }

    /// `count` an hour.
    pub const fn per_hour(count: u64) -> Self {
        Self::new(count, Duration::from_secs(3600))
    }

    /// The count.
    pub const fn count(self) -> u64 {
        self.count
    }

    /// The period.
    pub const fn period(self) -> Duration {
        self.period
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.count;
        match (self.period.as_secs(), self.period.subsec_nanos()) {
            (1, 0) => write!(f, "{count}/s"),
            (60, 0) => write!(f, "{count}/min"),
            (3600, 0) => write!(f, "{count}/h"),
            _ => write!(f, "{count}/{:?}", self.period),
        }
    }
}
