//! What the proxy has learned of models at each gate. A reload keeps it.

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderMap, Uri};
use tidegate::{Gate, Key};
use tidegate_llm::{Models, ModelsStats};

use crate::{Route, caller, credential};

/// One [`Models`] for each gate or pool at which model calls wait.
#[derive(Clone, Default)]
pub(crate) struct ModelGates(Vec<Arc<Models>>);

impl ModelGates {
    /// The models of `gate`, with what was known of them `before` a reload.
    pub fn add(&mut self, gate: &Gate, before: &Self) -> Arc<Models> {
        self.of(gate).unwrap_or_else(|| {
            let models = before.of(gate).unwrap_or_else(|| Arc::new(Models::new(gate.clone())));
            self.0.push(models.clone());
            models
        })
    }

    fn of(&self, gate: &Gate) -> Option<Arc<Models>> {
        self.0.iter().find(|models| models.gate().is(gate)).cloned()
    }

    /// By the gate's name, which its pools have too, for those that have had a model call.
    pub fn stats(&self) -> Vec<(String, ModelsStats)> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        self.0.iter().for_each(|it| by_name.entry(it.gate().name()).or_default().push(&**it));
        let stats = |(name, all): (&str, Vec<_>)| Some((name.into(), ModelsStats::of(all)?));
        by_name.into_iter().filter_map(stats).collect()
    }
}

/// The hash of the credential that the upstream will be shown, if it will be shown one.
pub(crate) fn upstream_credential(route: &Route, uri: &Uri, headers: &HeaderMap) -> Option<Key> {
    let callers = || {
        let is_removed = route.remove_headers.iter().any(credential::is_standard_header)
            || (route.adds_credential && caller::proven_tenant(route, headers).is_some());
        let sent = credential::find(uri, headers).filter(|_| !is_removed)?;
        let claim = route.key_claim.as_ref().and_then(|name| credential::claim(sent, name));
        Some(claim.map_or_else(|| Key::from(sent), Key::from))
    };
    let under_another_name = || {
        let values: Vec<_> = route.set_headers.values().map(|value| value.as_bytes()).collect();
        Key::from(values.join(&b'\n'))
    };
    (credential::in_headers(&route.set_headers).map(Key::from).or_else(callers))
        .or_else(|| route.adds_credential.then(under_another_name))
}
