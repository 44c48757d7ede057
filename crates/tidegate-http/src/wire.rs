//! The one place where a rejection, or an error of our own, becomes a response.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Uri, header::CONTENT_TYPE};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tidegate::{Reason, Rejected};
use tidegate_core::problem::{self, ErrorForm, REASON};
use tidegate_llm::Api;

use crate::header::{GRPC_PUSHBACK, GRPC_STATUS};

const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");

/// What gRPC escapes in a message, beside everything outside ASCII.
const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// gRPC's status codes, as they are written on the wire.
pub(crate) mod code {
    pub const OK: &str = "0";
    pub const UNKNOWN: &str = "2";
    pub const INVALID_ARGUMENT: &str = "3";
    pub const DEADLINE_EXCEEDED: &str = "4";
    pub const PERMISSION_DENIED: &str = "7";
    pub const RESOURCE_EXHAUSTED: &str = "8";
    pub const UNIMPLEMENTED: &str = "12";
    pub const UNAVAILABLE: &str = "14";
    pub const UNAUTHENTICATED: &str = "16";
}

/// The form in which a client expects to be told of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wire {
    /// An error status with an `application/problem+json` body. Its member `error` is an object
    /// with a `message`, which is what OpenAI's clients show.
    Http,
    /// The same with Anthropic's name for the error.
    Anthropic,
    /// The same with the `code` and `status` that Google's clients read.
    Google,
    /// The same with `error` as a string, which is the only form that Ollama's clients can read.
    Ollama,
    /// A trailers-only gRPC response: the only kind that gRPC clients retry.
    Grpc,
    /// The same under gRPC-Web's content type.
    GrpcWeb,
}

impl Wire {
    /// The form that goes with a message's `Content-Type`.
    #[inline]
    pub fn of(headers: &HeaderMap) -> Self {
        let content_type = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        match content_type.and_then(|value| value.strip_prefix(b"application/grpc")) {
            Some([] | [b'+' | b';', ..]) => Self::Grpc,
            Some([b'-', b'w', b'e', b'b', ..]) => Self::GrpcWeb,
            _ => Self::Http,
        }
    }

    /// The form for the client that sent a request. Unlike [`of`](Self::of), it knows the clients
    /// of the model APIs, by their headers or their paths.
    pub fn for_request(uri: &Uri, headers: &HeaderMap) -> Self {
        match Self::of(headers) {
            Self::Http => match Api::of_client(uri.path(), headers) {
                Some(Api::Anthropic) => Self::Anthropic,
                Some(Api::Gemini) => Self::Google,
                Some(Api::Ollama) => Self::Ollama,
                _ => Self::Http,
            },
            wire => wire,
        }
    }

    /// The answer to a call that a gate refused.
    ///
    /// Over HTTP it is 503, or 429 for a rate or a key's own limit, or 413 for what can never fit.
    /// Over gRPC it is `RESOURCE_EXHAUSTED`, or `UNAVAILABLE` for a closed gate or a lost store,
    /// or `DEADLINE_EXCEEDED`. Both carry `Tidegate-Reason` and say when to come back.
    pub fn rejection(self, rejected: &Rejected) -> Response<Bytes> {
        if let Some(form) = self.error_form() {
            return problem::rejection(rejected, form);
        }
        let reason = rejected.reason();
        let mut response = self.trailers_only(grpc_code(reason), &rejected.to_string());
        let hint = rejected.retry_after().and_then(|wait| u64::try_from(wait.as_millis()).ok());
        // A negative pushback means "never". A closed gate sends none: another replica may serve.
        let never = (reason == Reason::TooLarge).then_some(HeaderValue::from_static("-1"));
        if let Some(pushback) = hint.map(HeaderValue::from).or(never) {
            response.headers_mut().insert(GRPC_PUSHBACK, pushback);
        }
        response.headers_mut().insert(REASON, HeaderValue::from_static(reason.as_str()));
        response
    }

    /// A failure that is not a rejection, such as a 502 or a 504, in the same form.
    pub fn error(self, status: StatusCode, detail: &str) -> Response<Bytes> {
        if let Some(form) = self.error_form() {
            return problem::error(status, detail, form);
        }
        let code = match status.as_u16() {
            400 => code::INVALID_ARGUMENT,
            401 => code::UNAUTHENTICATED,
            403 => code::PERMISSION_DENIED,
            404 | 405 | 501 => code::UNIMPLEMENTED,
            408 | 504 => code::DEADLINE_EXCEEDED,
            413 | 429 | 431 => code::RESOURCE_EXHAUSTED,
            502 | 503 => code::UNAVAILABLE,
            _ => code::UNKNOWN,
        };
        self.trailers_only(code, detail)
    }

    /// `None` for gRPC, which has no body for an error.
    fn error_form(self) -> Option<ErrorForm> {
        match self {
            Self::Http => Some(ErrorForm::Object),
            Self::Anthropic => Some(ErrorForm::Anthropic),
            Self::Google => Some(ErrorForm::Google),
            Self::Ollama => Some(ErrorForm::Text),
            Self::Grpc | Self::GrpcWeb => None,
        }
    }

    fn trailers_only(self, code: &'static str, message: &str) -> Response<Bytes> {
        let content_type =
            if self == Self::GrpcWeb { "application/grpc-web" } else { "application/grpc" };
        let message = utf8_percent_encode(message, GRPC_ESCAPED).to_string();
        let mut response = Response::new(Bytes::new());
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        headers.insert(GRPC_STATUS, HeaderValue::from_static(code));
        headers.insert(GRPC_MESSAGE, message.try_into().expect("escaped text is printable"));
        response
    }
}

fn grpc_code(reason: Reason) -> &'static str {
    match reason {
        Reason::Closed | Reason::StoreUnavailable | Reason::Unavailable => code::UNAVAILABLE,
        Reason::Deadline => code::DEADLINE_EXCEEDED,
        _ => code::RESOURCE_EXHAUSTED,
    }
}
