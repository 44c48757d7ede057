//! One model call, from its estimate to its settlement.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::{HeaderMap, StatusCode};
use tidegate::{Permit, Request};

use crate::{
    api::Api,
    estimate::cost,
    headers::quota_readings,
    model::{Model, lock},
    prompt::Prompt,
    tally::{Tally, Tokens},
    usage::{Usage, UsageReader},
};

/// A model call that is ready to ask its gate. Made by [`Models::call`](crate::Models::call).
#[derive(Clone)]
pub struct ModelCall {
    model: Arc<Model>,
    /// Without the model's name.
    prompt: Prompt,
    estimate: Tokens,
    cost: u64,
    /// Whether all the model's calls are known to draw on one quota.
    shares_quota: bool,
    learns_quotas: bool,
    also_counted_in: Option<Arc<Tally>>,
}

impl ModelCall {
    pub(crate) fn new(model: Arc<Model>, prompt: &Prompt, has_credential: bool) -> Self {
        let estimate = lock(&model.estimator).estimate(prompt);
        Self {
            cost: cost(prompt, estimate, model.has_quotas.load(Relaxed)),
            prompt: Prompt { model: String::new(), ..*prompt },
            model,
            estimate,
            shares_quota: has_credential,
            learns_quotas: true,
            also_counted_in: None,
        }
    }

    /// For a call that may go to any of several accounts, whose quotas must not be taken for one.
    #[must_use]
    pub(crate) fn without_quotas(self) -> Self {
        Self { learns_quotas: false, shares_quota: false, ..self }
    }

    /// Also counts its tokens in `tally`, such as its tenant's.
    #[must_use]
    pub fn counted_in(self, tally: Arc<Tally>) -> Self {
        Self { also_counted_in: Some(tally), ..self }
    }

    /// The request to its model's [part](tidegate::Gate::part) of the gate, with its estimated cost.
    pub fn request(&self) -> Request {
        let output = if self.prompt.api == Api::Anthropic { self.estimate.output } else { 0 };
        self.model.part.request().cost(self.cost).output(output).kind(self.model.kind)
    }

    /// The [kind](Request::kind) of its request, which stands for its model.
    pub fn kind(&self) -> tidegate::Key {
        self.model.kind
    }

    /// The length of its body, for a sender that counts it among the gate's [bytes](Request::bytes).
    pub fn body_bytes(&self) -> u64 {
        self.prompt.body_bytes
    }

    /// What reads the answer, once the call has been admitted.
    pub fn meter(&self) -> Meter {
        Meter { call: self.clone(), answer: Answer::Awaited }
    }
}

impl fmt::Debug for ModelCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelCall").field("cost", &self.cost).finish_non_exhaustive()
    }
}

/// Learns from one call's answer, and settles its cost. If it is dropped before that, the estimate
/// stands, and the tokens that it has seen are counted.
#[derive(Debug)]
pub struct Meter {
    call: ModelCall,
    answer: Answer,
}

#[derive(Debug)]
enum Answer {
    Awaited,
    Served(UsageReader),
    /// It used nothing.
    Failed,
    Settled,
}

impl Meter {
    /// Reads the answer's head. `was_refused` says that it is a 429 which waiting would have avoided.
    pub fn read_head(
        &mut self,
        permit: &Permit,
        status: StatusCode,
        headers: &HeaderMap,
        was_refused: bool,
    ) {
        let ModelCall { model, prompt, learns_quotas, .. } = &self.call;
        let (mut readings, is_served) = (quota_readings(headers), status.is_success());
        let has_quotas = !readings.is_empty();
        if is_served || has_quotas {
            Model::set(&model.has_quotas, has_quotas);
        }
        if is_served || was_refused {
            Model::set(&model.is_real, true);
        }
        // llama.cpp and others that follow OpenAI's API answer to any name at all.
        if is_served && (has_quotas || prompt.api != Api::OpenAi) {
            model.confirm_name();
        }
        readings.retain(|_| *learns_quotas);
        permit.read_quotas(&readings, was_refused);
        self.answer = match status {
            _ if is_served => Answer::Served(UsageReader::new(headers)),
            // A gateway gave up on a call that may have run.
            StatusCode::GATEWAY_TIMEOUT => Answer::Awaited,
            _ => Answer::Failed,
        };
    }

    /// Reads the next piece of the answer's body, as it is on the wire.
    #[inline]
    pub fn read_body(&mut self, bytes: &[u8]) {
        if let Answer::Served(reader) = &mut self.answer {
            reader.feed(bytes);
        }
    }

    /// Pauses this model for those who share the call's quota: all who use its credential or, if it
    /// has none, the calls with its key.
    pub fn pause_model(&self, permit: &Permit, length: Duration) {
        match self.call.shares_quota {
            true => permit.pause_gate_for(length),
            false => permit.pause_key_for(length),
        }
    }

    /// Pauses the whole gate, for every model.
    pub fn pause_gate(&self, length: Duration) {
        self.call.model.whole.pause_for(length);
    }

    /// Replaces the estimate with what the call cost, unless its sender gave it a cost of their own.
    /// `is_whole` says that the answer was not cut short.
    pub fn settle(&mut self, permit: &mut Permit, is_whole: bool) {
        let actual = match (self.count(is_whole), &self.call) {
            (Some(Tokens { input: 0, output: 0 }), _) => 0,
            (Some(tokens), ModelCall { prompt, model, .. }) => {
                cost(prompt, tokens, model.has_quotas.load(Relaxed))
            }
            (None, _) => return,
        };
        if permit.cost() == self.call.cost && actual != self.call.cost {
            permit.settle(actual);
        }
    }

    /// Counts the call's tokens and learns from them, once. `None` if nothing is known of them.
    fn count(&mut self, is_whole: bool) -> Option<Tokens> {
        let ModelCall { model, prompt, estimate, also_counted_in, .. } = &self.call;
        let Usage { input, output, events } =
            match std::mem::replace(&mut self.answer, Answer::Settled) {
                Answer::Served(reader) => reader.usage(),
                Answer::Failed => return Some(Tokens::default()),
                Answer::Awaited | Answer::Settled => return None,
            };
        // A stream that reports no usage, or is cut off before it does, has a token in each event.
        let by_events = (events > 1).then_some(events);
        let output = if is_whole { output.or(by_events) } else { output.max(by_events) };
        let mut estimator = lock(&model.estimator);
        input.into_iter().for_each(|tokens| estimator.learn_input(prompt, tokens));
        output.filter(|_| is_whole).into_iter().for_each(|it| estimator.learn_output(prompt, it));
        drop(estimator);

        let unreported = if input.is_some() { 0 } else { estimate.output };
        let tokens =
            Tokens { input: input.unwrap_or(estimate.input), output: output.unwrap_or(unreported) };
        model.count(tokens);
        also_counted_in.iter().for_each(|tally| tally.add(tokens));
        Some(tokens)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.count(false);
    }
}
