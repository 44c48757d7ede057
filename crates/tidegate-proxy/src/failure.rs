//! Why a call got no answer from its upstream, and what its caller is told.

use std::{error::Error, fmt, iter::successors};

use http::{HeaderName, HeaderValue, Response, StatusCode};
use tidegate::Signal;
use tidegate_http::{Unseen, Wire};

use crate::{Body, BoxError};

/// RFC 9209. It tells our own answers from the upstream's.
pub(crate) static PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Refused,
    Unreachable,
    ConnectTimeout,
    Tls,
    Closed,
    Protocol,
    Silent,
    Upload,
}

impl Failure {
    pub const ALL: [Self; 8] = [
        Self::Refused,
        Self::Unreachable,
        Self::ConnectTimeout,
        Self::Tls,
        Self::Closed,
        Self::Protocol,
        Self::Silent,
        Self::Upload,
    ];

    /// RFC 9209's name for it.
    pub fn name(self) -> &'static str {
        self.describe().0
    }

    fn describe(self) -> (&'static str, StatusCode, &'static str) {
        let (bad, late) = (StatusCode::BAD_GATEWAY, StatusCode::GATEWAY_TIMEOUT);
        match self {
            Self::Refused => ("connection_refused", bad, "the upstream refused the connection"),
            Self::Unreachable => ("destination_unavailable", bad, "the upstream cannot be reached"),
            Self::ConnectTimeout => {
                ("connection_timeout", late, "connecting to the upstream took too long")
            }
            Self::Tls => ("tls_protocol_error", bad, "TLS with the upstream failed"),
            Self::Closed => (
                "connection_terminated",
                bad,
                "the upstream broke off without an answer, and the call may have run",
            ),
            Self::Protocol => ("http_protocol_error", bad, "the upstream's answer is not valid"),
            Self::Silent => {
                ("http_response_timeout", late, "the upstream said nothing within call_timeout")
            }
            Self::Upload => (
                "http_request_error",
                StatusCode::BAD_REQUEST,
                "the request's body was malformed, cut short or too slow",
            ),
        }
    }

    /// What a breaker and an adaptive limit are to make of it. One lost connection may be the call's
    /// own doing, and if the server has gone the next connection will show that.
    fn signal(self) -> Signal {
        match self {
            Self::Refused | Self::Unreachable | Self::ConnectTimeout | Self::Tls | Self::Silent => {
                Signal::Unreachable
            }
            Self::Closed | Self::Protocol => Signal::Failed,
            Self::Upload => Signal::Invalid,
        }
    }

    pub fn because(self, cause: impl Into<BoxError>) -> ForwardError {
        ForwardError { cause: Some(cause.into()), ..self.into() }
    }
}

/// A call that got no answer from its upstream.
#[derive(Debug)]
pub struct ForwardError {
    failure: Failure,
    cause: Option<BoxError>,
    wire: Wire,
    /// Whether the upstream may still be working on it.
    is_unseen: bool,
    is_unsent: bool,
}

/// A response extension: no part of the call has reached the upstream.
#[derive(Clone, Copy)]
pub(crate) struct NeverSent;

impl From<Failure> for ForwardError {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            cause: None,
            wire: Wire::Http,
            is_unseen: failure == Failure::Silent,
            is_unsent: false,
        }
    }
}

impl From<hyper::Error> for ForwardError {
    fn from(error: hyper::Error) -> Self {
        // In TLS 1.3 a server refuses a client's certificate after the handshake has returned.
        let is_tls = |cause: &(dyn Error + 'static)| {
            let inner = cause.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
            inner.is_some_and(|inner| inner.is::<rustls::Error>())
        };
        let failure = if error.is_parse() {
            Failure::Protocol
        } else if error.is_user() {
            Failure::Upload
        } else if causes(&error).any(is_tls) {
            Failure::Tls
        } else {
            Failure::Closed
        };
        failure.because(error)
    }
}

impl ForwardError {
    pub(crate) fn failure(&self) -> Failure {
        self.failure
    }

    pub(crate) fn unseen(self) -> Self {
        Self { is_unseen: true, ..self }
    }

    pub(crate) fn unsent(self, is_unsent: bool) -> Self {
        Self { is_unsent, ..self }
    }

    pub(crate) fn on(self, wire: Wire) -> Self {
        Self { wire, ..self }
    }

    /// The answer for the caller. The cause may name internal hosts, so it is only in the log.
    pub fn response(&self) -> Response<Body> {
        let (name, status, detail) = self.failure.describe();
        let mut response = self.wire.error(status, detail).map(Body::from);
        let value = HeaderValue::try_from(format!("tidegate; error={name}"));
        response.headers_mut().insert(&PROXY_STATUS, value.expect("the names are tokens"));
        if self.is_unseen {
            response.extensions_mut().insert(Unseen);
        } else {
            response.extensions_mut().insert(self.failure.signal());
        }
        if self.is_unsent {
            response.extensions_mut().insert(NeverSent);
        }
        response
    }
}

impl fmt::Display for ForwardError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.failure.describe().2)?;
        let mut chain = self.cause.iter().flat_map(|cause| causes(&**cause));
        chain.try_for_each(|cause| write!(f, ": {cause}"))
    }
}

impl Error for ForwardError {}

/// `error` and all that led to it.
pub(crate) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |error| (*error).source())
}
