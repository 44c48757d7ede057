//! What is read from the model APIs' requests, answers and headers.

mod calls;
mod headers;
mod prompts;
mod usage;

use http::{HeaderMap, Method};
use tidegate_llm::{Endpoint, Prompt, Recognition};

fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn read(path: &str, body: impl ToString) -> Option<Prompt> {
    let endpoint = Endpoint::of(&Method::POST, path, &HeaderMap::new(), Recognition::ByPath)?;
    endpoint.read(body.to_string().as_bytes())
}
