//! Guessing a call's tokens before it runs, from the usage of the calls before it.

use crate::{api::Api, prompt::Prompt, tally::Tokens};

/// The vendors' own rule for English. It weighs as much as `ASSUMED_TEXT` bytes of real prompts, so
/// that a few tiny ones, which are mostly template, do not outweigh it.
const ASSUMED_BYTES_A_TOKEN: f64 = 4.0;
const ASSUMED_TEXT: f64 = 500.0;
/// No tokenizer makes more of a byte than one token. The rest is what a template may add.
const MOST_ADDED: u64 = 256;
/// An image is 260 to 1,600 tokens at the three vendors.
const ATTACHMENT_TOKENS: u64 = 1000;
/// A long answer in a chat, until real ones have been seen.
const ASSUMED_OUTPUT: f64 = 500.0;
/// The means follow about this many recent calls.
const MEMORY: f64 = 32.0;

/// What has been learned of one model's calls.
#[derive(Default)]
pub(crate) struct Estimator {
    /// Fading sums over the prompts whose text was all of their input.
    text_bytes: f64,
    text_tokens: f64,
    answers: f64,
    mean_output: f64,
    /// It fades too.
    longest_output: f64,
    /// The fraction of answers that ran to their cap.
    capped: f64,
}

impl Estimator {
    pub fn bytes_a_token(&self) -> f64 {
        (self.text_bytes + ASSUMED_TEXT) / (self.text_tokens + ASSUMED_TEXT / ASSUMED_BYTES_A_TOKEN)
    }

    pub fn estimate(&self, prompt: &Prompt) -> Tokens {
        let text = (prompt.text_bytes as f64 / self.bytes_a_token()).ceil() as u64;
        let cap = prompt.output_cap.map_or(f64::INFINITY, |cap| cap as f64);
        let output = if self.answers == 0.0 {
            cap.min(ASSUMED_OUTPUT)
        } else {
            let if_capped = cap.min(2.0 * self.longest_output);
            self.capped * if_capped + (1.0 - self.capped) * cap.min(self.mean_output)
        };
        let input = text + prompt.token_ids + prompt.attachments * ATTACHMENT_TOKENS;
        Tokens { input, output: output.ceil() as u64 }
    }

    pub fn learn_input(&mut self, prompt: &Prompt, tokens: u64) {
        if prompt.attachments + prompt.token_ids == 0 && !prompt.has_stored_context {
            let kept = 1.0 - 1.0 / MEMORY;
            self.text_bytes = self.text_bytes * kept + prompt.text_bytes as f64;
            self.text_tokens =
                self.text_tokens * kept + tokens.min(prompt.text_bytes + MOST_ADDED) as f64;
        }
    }

    pub fn learn_output(&mut self, prompt: &Prompt, tokens: u64) {
        self.answers = (self.answers + 1.0).min(MEMORY);
        let was_capped = prompt.output_cap.is_some_and(|cap| tokens >= cap - cap / 16);
        self.capped += (f64::from(u8::from(was_capped)) - self.capped) / self.answers;
        self.mean_output += (tokens as f64 - self.mean_output) / self.answers;
        self.longest_output = (self.longest_output * (1.0 - 0.25 / MEMORY)).max(tokens as f64);
    }
}

/// What a call of these tokens costs: what its vendor counts against a quota, or simply its tokens
/// at a server that follows OpenAI's API and has no quotas.
pub(crate) fn cost(prompt: &Prompt, tokens: Tokens, has_quotas: bool) -> u64 {
    let Tokens { input, output } = tokens;
    match prompt.api {
        Api::Gemini => input,
        Api::OpenAi if has_quotas => input.max(prompt.output_cap.unwrap_or(0)),
        Api::Azure if has_quotas => input + prompt.output_cap.unwrap_or(output),
        _ => input + output,
    }
}
