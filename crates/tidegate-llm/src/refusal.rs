//! The bodies of the model APIs' 429s.

use std::{io::Cursor, time::Duration};

use http::HeaderMap;
use serde_json::Value;

use crate::decode::Decoder;

/// Gemini's, the longest, are under 2 KiB.
const LONGEST: usize = 16 * 1024;

/// What the body of a 429 adds to its headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalBody {
    /// The credit is spent or the call is larger than the whole quota, so no wait will help.
    Permanent,
    /// The call would be served after this long.
    Wait(Duration),
}

impl RefusalBody {
    /// Reads an error body of OpenAI, Anthropic or Gemini, or of a server that follows one of them.
    /// It may be compressed, as Google's is for its own clients.
    pub fn read(body: &[u8], headers: &HeaderMap) -> Option<Self> {
        let mut decoder = Decoder::new(headers, Cursor::new([0; LONGEST]))?;
        // What cannot be decoded is not valid JSON either.
        let _ = decoder.feed(body);
        let plain = &decoder.sink().get_ref()[..decoder.sink().position() as usize];
        let body: Value = serde_json::from_slice(plain).ok()?;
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
