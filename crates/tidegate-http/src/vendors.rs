//! What is particular to the model APIs: their quota headers, the bodies of their 429s, and the
//! error bodies that their clients can read. It does no I/O.

use std::time::Duration;

use http::{HeaderMap, header::USER_AGENT};
use serde_json::Value;

use crate::header::{seconds, text};

/// The wait when a token quota refuses a call whose size we do not know. A quota for a minute
/// regains a sixtieth in this time, and a larger call is told its exact wait in the body.
const TOKEN_WAIT: Duration = Duration::from_secs(1);

/// The calls of Ollama's own API. Its `/v1` follows OpenAI's.
const OLLAMA_PATHS: [&str; 4] = ["/api/chat", "/api/generate", "/api/embed", "/api/embeddings"];

/// What the body of a 429 adds to its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RefusalBody {
    /// The credit is spent or the call is larger than the whole quota, so no wait will help.
    Permanent,
    /// The call would be served after this long.
    Wait(Duration),
}

impl RefusalBody {
    /// Reads an error body of OpenAI, Anthropic or Gemini, or of a server that follows one of them.
    pub fn read(body: &[u8]) -> Option<Self> {
        let body: Value = serde_json::from_slice(body).ok()?;
        // Gemini's streams put the error in an array.
        let error = body.get(0).unwrap_or(&body).get("error")?;
        let message = error["message"].as_str().unwrap_or_default();
        let codes = [&error["code"], &error["type"], &error["details"]["error_code"]];
        if codes.into_iter().filter_map(Value::as_str).any(is_spent_credit)
            || message.starts_with("Request too large")
        {
            return Some(Self::Permanent);
        }
        let mut details = error["details"].as_array().into_iter().flatten();
        let wait = details.find_map(|detail| detail["retryDelay"].as_str()).or_else(|| {
            let (_, rest) = message.split_once("Please try again in ")?;
            Some(rest.split(' ').next()?.trim_end_matches('.'))
        });
        tidegate::text::duration(wait?).ok().map(Self::Wait)
    }
}

fn is_spent_credit(code: &str) -> bool {
    matches!(code, "insufficient_quota" | "credit_balance_exhausted")
        || code.contains("spend_limit")
}

/// The wait that OpenAI's `x-ratelimit-*-requests` and `x-ratelimit-*-tokens` imply.
pub(crate) fn quota_wait(headers: &HeaderMap) -> Option<Duration> {
    let requests = Quota::read(headers, "requests");
    let tokens = Quota::read(headers, "tokens");
    let for_tokens = |quota: Quota| quota.wait(TOKEN_WAIT);
    let spent = Option::max(
        requests.filter(Quota::is_spent).map(|quota| quota.wait(Duration::ZERO)),
        tokens.filter(Quota::is_spent).map(for_tokens),
    );
    // With some of both left, the call needed more tokens than remain.
    spent.or(tokens.map(for_tokens))
}

#[derive(Clone, Copy)]
struct Quota {
    /// The time until it is full.
    reset: Duration,
    remaining: Option<u32>,
    /// Its size, if it is known to refill steadily.
    steady_limit: Option<u32>,
}

impl Quota {
    fn read(headers: &HeaderMap, unit: &str) -> Option<Self> {
        let header = |part: &str| text(headers, format!("x-ratelimit-{part}-{unit}"));
        let count = |part: &str| header(part)?.parse().ok();
        let reset = header("reset")?;
        // Azure writes a bare number, and refills its quota all at once.
        let (reset, steady_limit) = match seconds(reset) {
            Some(reset) => (reset, None),
            None => (tidegate::text::duration(reset).ok()?, count("limit")),
        };
        Some(Self { reset, remaining: count("remaining"), steady_limit })
    }

    fn is_spent(&self) -> bool {
        self.remaining.is_none_or(|remaining| remaining == 0)
    }

    /// The time until it has regained one unit, or `at_least`, but never past its being full.
    fn wait(self, at_least: Duration) -> Duration {
        let used = self.steady_limit.map(|limit| limit.saturating_sub(self.remaining.unwrap_or(0)));
        (self.reset / used.unwrap_or(1).max(1)).max(at_least).min(self.reset)
    }
}

/// Whether a request is from a client of Ollama's, which reads an error only as a string.
pub(crate) fn is_ollama_client(path: &str, headers: &HeaderMap) -> bool {
    text(headers, USER_AGENT).is_some_and(|agent| agent.starts_with("ollama"))
        || OLLAMA_PATHS.iter().any(|own| path.ends_with(own))
}
