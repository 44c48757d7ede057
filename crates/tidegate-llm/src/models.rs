//! The models that are called through one gate. Callers choose the names, so their number is bounded.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
};

use foldhash::HashMap;
use tidegate::{Gate, Key};

use crate::{
    api::Api,
    call::ModelCall,
    model::{Model, ModelStats, OTHER, Totals, lock},
    prompt::Prompt,
    tally::Tokens,
};

/// Each takes a few kilobytes. Beyond this many in use at once, the rest share one part of the gate
/// and learn no quotas.
const MOST_MODELS: usize = 1024;

/// Whose quota a call draws on: an upstream, and the credential that it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Account {
    upstream: Key,
    credential: Option<Key>,
}

impl Account {
    /// The credential in the headers where OpenAI, Anthropic, Azure and Google take one.
    pub fn credential_in(headers: &http::HeaderMap) -> Option<Key> {
        let names = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];
        names.iter().find_map(|name| Some(Key::from(headers.get(*name)?)))
    }

    /// Only hashes are kept.
    pub fn new(upstream: impl Into<Key>, credential: Option<Key>) -> Self {
        Self { upstream: upstream.into(), credential }
    }
}

/// Gives each model and account a [part](Gate::part) of one gate, and learns its calls' sizes.
pub struct Models {
    gate: Gate,
    totals: Arc<Totals>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    models: HashMap<(Account, Key), Arc<Model>>,
    /// Stands for all those that there is no room for.
    overflow: Option<Arc<Model>>,
    made: u64,
}

/// The figures of one gate's model calls.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelsStats {
    /// Tokens by model. A model has its own name here once its upstream has shown that it knows the
    /// name, for the first 64. The last entry, `other`, has the rest.
    pub tokens: Vec<(String, Tokens)>,
    /// Each account of the models that are named there.
    pub models: Vec<ModelStats>,
}

impl Models {
    /// With no models yet.
    pub fn new(gate: Gate) -> Self {
        Self { gate, totals: Arc::default(), known: Mutex::default() }
    }

    /// The gate that all the calls pass.
    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Estimates a call, and finds its part of the gate.
    pub fn call(&self, prompt: &Prompt, account: Account) -> ModelCall {
        let (id, has_credential) =
            ((account, Key::from(&prompt.model)), account.credential.is_some());
        let mut known = lock(&self.known);
        if let Some(model) = known.models.get(&id).cloned() {
            model.last_used.store(known.made, Relaxed);
            drop(known);
            return ModelCall::new(model, prompt, has_credential);
        }
        known.made += 1;
        let number = known.made;
        if !known.make_room() {
            let model = known.overflow.get_or_insert_with(|| self.model("", number, false));
            return ModelCall::new(model.clone(), prompt, false).without_quotas();
        }
        let states_quotas = matches!(prompt.api, Api::OpenAi | Api::Azure | Api::Anthropic);
        let model = self.model(&prompt.model, number, states_quotas && has_credential);
        known.models.insert(id, model.clone());
        ModelCall::new(model, prompt, has_credential)
    }

    fn model(&self, name: &str, number: u64, expects_quotas: bool) -> Arc<Model> {
        // A guess that charges a whole cap on output could make a call too large for a stated rate.
        let has_quotas = expects_quotas && self.gate.settings().cost_rate.is_none();
        Arc::new(Model {
            name: name.into(),
            kind: name.into(),
            number,
            whole: self.gate.clone(),
            part: self.gate.part(expects_quotas),
            estimator: Mutex::default(),
            has_quotas: has_quotas.into(),
            is_real: false.into(),
            last_used: number.into(),
            totals: self.totals.clone(),
            tally: Default::default(),
        })
    }

    /// The figures now, or `None` if there has been no model call.
    pub fn stats(&self) -> Option<ModelsStats> {
        ModelsStats::of([self])
    }
}

impl ModelsStats {
    /// The figures of all these together, or `None` if none has had a model call.
    pub fn of<'a>(all: impl IntoIterator<Item = &'a Models>) -> Option<Self> {
        let (mut named, mut tokens) = (Vec::new(), BTreeMap::<_, Tokens>::new());
        for models in all {
            let Some(known) = Some(lock(&models.known)).filter(|it| it.made > 0) else { continue };
            named.extend(known.models.values().filter(|it| it.is_named()).cloned());
            for (name, more) in models.totals.list() {
                let sum = tokens.entry((name == OTHER, name)).or_default();
                (sum.input, sum.output) = (sum.input + more.input, sum.output + more.output);
            }
        }
        named.sort_by(|a, b| (&a.name, a.number).cmp(&(&b.name, b.number)));
        let accounts =
            named.chunk_by(|a, b| a.name == b.name).flat_map(|same| same.iter().zip(1..));
        let models = accounts.map(|(model, account)| model.stats(account)).collect();
        let tokens: Vec<_> = tokens.into_iter().map(|((_, name), sum)| (name, sum)).collect();
        (!tokens.is_empty()).then_some(Self { tokens, models })
    }
}

impl Known {
    /// When full, forgets an eighth: of those with no call, first the ones that the upstream does
    /// not know, so that made-up names push out no real one, and then the least recently used.
    fn make_room(&mut self) -> bool {
        if self.models.len() >= MOST_MODELS {
            let idle = self.models.iter().filter(|(_, model)| Arc::strong_count(model) == 1);
            let mut idle: Vec<_> = idle
                .map(|(id, it)| ((it.is_real.load(Relaxed), it.last_used.load(Relaxed)), *id))
                .collect();
            idle.sort_unstable_by_key(|(worth, _)| *worth);
            let made_up = idle.partition_point(|((is_real, _), _)| !is_real);
            idle.truncate(if made_up > 0 { made_up } else { MOST_MODELS }.min(MOST_MODELS / 8));
            idle.iter().for_each(|(_, id)| drop(self.models.remove(id)));
        }
        self.models.len() < MOST_MODELS
    }
}

impl fmt::Debug for Models {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Models").field("gate", &self.gate).finish_non_exhaustive()
    }
}
