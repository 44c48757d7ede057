//! The deadlines that a request states in its headers.

use std::{fmt, time::Duration};

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::time::Instant;

use crate::header::seconds;

/// A stated timeout is cut to a year, so that adding it to a clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

const SECOND: Duration = Duration::from_secs(1);

/// gRPC's units, finest first, in nanoseconds.
const GRPC_UNITS: [(char, u64); 6] = [
    ('n', 1),
    ('u', 1_000),
    ('m', 1_000_000),
    ('S', 1_000_000_000),
    ('M', 60_000_000_000),
    ('H', 3_600_000_000_000),
];
const GRPC_DIGITS: u32 = 8;

/// A header that states a timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Header {
    Tidegate,
    Grpc,
    /// Sent by the openai and anthropic packages. It bounds each read, so it bounds the wait for
    /// the response's head and says nothing of how long a stream may last.
    StainlessRead,
    /// Sent by their Node packages, with the same meaning, but rounded down to whole seconds.
    Stainless,
}

impl Header {
    const ALL: [Self; 4] = [Self::Tidegate, Self::Grpc, Self::StainlessRead, Self::Stainless];

    /// Whether each hop is meant to read it and shorten it. The others are an SDK's notes to its
    /// server, and may be signed.
    fn is_for_hops(self) -> bool {
        matches!(self, Self::Tidegate | Self::Grpc)
    }

    #[inline]
    fn name(self) -> &'static HeaderName {
        static NAMES: [HeaderName; 4] = [
            HeaderName::from_static("tidegate-timeout"),
            HeaderName::from_static("grpc-timeout"),
            HeaderName::from_static("x-stainless-read-timeout"),
            HeaderName::from_static("x-stainless-timeout"),
        ];
        &NAMES[self as usize]
    }

    fn read(self, value: &HeaderValue) -> Option<Duration> {
        let text = value.to_str().ok()?.trim();
        match self {
            Self::Tidegate => tidegate::text::duration(text).ok(),
            Self::StainlessRead => seconds(text),
            // Zero stands for any timeout under a second.
            Self::Stainless => seconds(text).map(|timeout| timeout.max(SECOND)),
            Self::Grpc => GRPC_UNITS.into_iter().find_map(|(unit, nanos)| {
                let digits = text.strip_suffix(unit)?;
                let well_formed = digits.len() <= GRPC_DIGITS as usize
                    && digits.bytes().all(|byte| byte.is_ascii_digit());
                Duration::from_nanos(nanos)
                    .checked_mul(digits.parse().ok().filter(|_| well_formed)?)
            }),
        }
    }

    /// Rounds down: the dependency is never promised more time than there is.
    fn write(self, left: Duration) -> HeaderValue {
        let text = match self {
            Self::Grpc => (GRPC_UNITS.into_iter())
                .map(|(unit, nanos)| (left.as_nanos() / u128::from(nanos), unit))
                .find(|(count, _)| *count < 10u128.pow(GRPC_DIGITS))
                .map(|(count, unit)| format!("{count}{unit}"))
                .expect("a year has fewer than eight digits of hours"),
            _ => format!("{}ms", left.as_millis()),
        };
        text.try_into().expect("digits and a unit are printable")
    }
}

/// A timeout header that cannot be read.
#[derive(Debug)]
pub struct BadTimeout(Header);

impl fmt::Display for BadTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form = match self.0 {
            Header::Grpc => "up to 8 digits and one of H, M, S, m, u or n",
            _ => "a number and a unit, as in 1500ms or 2s",
        };
        write!(f, "the {} header is not a timeout: write {form}", self.0.name())
    }
}

impl std::error::Error for BadTimeout {}

/// The timeouts that a request states in its headers.
///
/// `Tidegate-Timeout` and `grpc-timeout` bound the whole call. `x-stainless-read-timeout` and
/// `X-Stainless-Timeout`, which the openai and anthropic packages send, bound the time until the
/// response's head. The layer and the middleware read all four themselves.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    arrived: Instant,
    /// Indexed by `Header`.
    stated: [Option<Duration>; 4],
    /// The layer's own timeout, which is passed on in no header.
    own: Option<Duration>,
}

impl Deadline {
    /// One pass over a request's few names, which costs less than hashing these four.
    #[inline]
    pub(crate) fn is_stated(headers: &HeaderMap) -> bool {
        headers.keys().any(|name| Header::ALL.iter().any(|header| header.name() == name))
    }

    /// `None`, and no clock is read, unless the request states a timeout.
    ///
    /// # Errors
    ///
    /// Names the header that cannot be read, and shows a form that can.
    pub fn of(headers: &HeaderMap) -> Result<Option<Self>, BadTimeout> {
        if !Self::is_stated(headers) {
            return Ok(None);
        }
        let mut stated = [None; 4];
        for (header, earliest) in Header::ALL.into_iter().zip(&mut stated) {
            for value in headers.get_all(header.name()) {
                match header.read(value) {
                    Some(timeout) => *earliest = Some(timeout.min(earliest.unwrap_or(LONGEST))),
                    // An SDK writes "None" or "NOT_GIVEN" when it has no timeout.
                    None if !header.is_for_hops() => {}
                    None => return Err(BadTimeout(header)),
                }
            }
        }
        Ok(stated.iter().any(Option::is_some).then(|| Self {
            arrived: Instant::now(),
            stated,
            own: None,
        }))
    }

    /// `stated`, bounded by a `timeout` of our own as well.
    pub(crate) fn at_most(stated: Option<Self>, timeout: Option<Duration>) -> Option<Self> {
        let Some(timeout) = timeout else { return stated };
        let none = || Self { arrived: Instant::now(), stated: [None; 4], own: None };
        Some(Self { own: Some(timeout.min(LONGEST)), ..stated.unwrap_or_else(none) })
    }

    /// When the caller stops waiting for the response's head.
    pub fn answer_by(&self) -> Instant {
        // A timeout that was rounded down must not fail a call that its client still waits for.
        let latest = |(header, timeout)| match header {
            Header::Stainless => timeout + SECOND,
            _ => timeout,
        };
        self.arrived + self.headers().map(latest).chain(self.own).min().unwrap_or(LONGEST)
    }

    /// Bounds the call's wait at the gate.
    pub fn bound(&self, call: tidegate::Request) -> tidegate::Request {
        // It ends with the head, so it says nothing of how long a stream may last.
        let call = self.own.into_iter().fold(call, tidegate::Request::start_within);
        self.headers().fold(call, |call, (header, timeout)| match header.is_for_hops() {
            true => call.timeout(timeout),
            false => call.start_within(timeout),
        })
    }

    /// Takes the time since the request arrived off `Tidegate-Timeout` and `grpc-timeout`.
    pub fn pass_on(&self, headers: &mut HeaderMap) {
        let waited = self.arrived.elapsed();
        for (header, timeout) in self.headers().filter(|(header, _)| header.is_for_hops()) {
            headers.insert(header.name(), header.write(timeout.saturating_sub(waited)));
        }
    }

    fn headers(&self) -> impl Iterator<Item = (Header, Duration)> {
        let stated = Header::ALL.into_iter().zip(self.stated);
        stated.filter_map(|(header, timeout)| Some((header, timeout?)))
    }
}
