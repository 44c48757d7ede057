//! Which gate each tool's calls go through.

use std::{collections::HashMap, time::Duration};

use tidegate::{Gate, Limit, PolicyKind, Request, Settings};

/// Long enough for a server that heeds a cancellation to have stopped.
const DEFAULT_CANCEL_GRACE: Duration = Duration::from_secs(5);
/// For a gate that sets none. Common clients give up after a minute, however long their tools take.
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(30);

/// A server's gate, and those of its tools.
#[derive(Clone, Debug)]
#[must_use]
pub struct Tools {
    server: Gate,
    /// `None` for an exempt tool.
    special: HashMap<String, Option<Gate>>,
    pub(super) cancel_grace: Duration,
}

impl Tools {
    /// Sends the calls of every tool through the `server`'s gate.
    pub fn new(server: Gate) -> Self {
        Self { server, special: HashMap::new(), cancel_grace: DEFAULT_CANCEL_GRACE }
    }

    /// Sends one tool's calls through `gate`, which must be within the server's. Build it with
    /// [`settings_for_tool`](Self::settings_for_tool).
    pub fn limited(mut self, tool: &str, gate: Gate) -> Self {
        self.special.insert(tool.into(), Some(gate));
        self
    }

    /// Lets one tool's calls pass without a permit, as suits a tool that stops a job.
    pub fn exempt(mut self, tool: &str) -> Self {
        self.special.insert(tool.into(), None);
        self
    }

    /// The least time for which a cancelled call that gets no result keeps its slot. The default is
    /// 5 s.
    pub fn cancel_grace(self, cancel_grace: Duration) -> Self {
        Self { cancel_grace, ..self }
    }

    /// The same tools, with `replace` applied to each of their gates.
    pub(super) fn map_gates(&self, mut replace: impl FnMut(&Gate) -> Gate) -> Self {
        let special = (self.special.iter())
            .map(|(tool, gate)| (tool.clone(), gate.as_ref().map(&mut replace)));
        Self { special: special.collect(), server: replace(&self.server), ..*self }
    }

    /// The gate for a tool's calls, or `None` if it is exempt.
    pub(super) fn gate(&self, tool: &str) -> Option<&Gate> {
        self.special.get(tool).map_or(Some(&self.server), Option::as_ref)
    }

    /// What a call of `bytes` asks of its tool's gate, or `None` if the tool is exempt.
    pub(super) fn request(&self, tool: &str, bytes: usize) -> Option<Request> {
        let gate = self.gate(tool)?;
        let request = gate.request().bytes(bytes as u64).kind(tool).label(tool.to_owned());
        let Settings { policy, max_wait, .. } = gate.settings();
        let is_unset = max_wait.is_none() && matches!(policy, None | Some(PolicyKind::Timeout));
        Some(if is_unset { request.max_wait(DEFAULT_MAX_WAIT) } else { request })
    }

    /// The tools that have a limit of their own, or are exempt.
    pub(super) fn named(&self) -> impl Iterator<Item = &str> {
        self.special.keys().map(String::as_str)
    }

    pub(super) fn server(&self) -> &Gate {
        &self.server
    }

    /// The settings for the gate of a tool that has its own `limit`.
    ///
    /// A call waits by the rules of the gate that it asks, so a tool's gate has the server's. Rates,
    /// keys and bytes are counted at the server's gate alone.
    pub fn settings_for_tool(server: &Settings, limit: Limit) -> Settings {
        let mut settings = Settings::default();
        settings.limit = Some(limit);
        settings.policy = server.policy;
        settings.max_wait = server.max_wait;
        settings.queue = server.queue;
        settings.order = server.order;
        settings.on_abandon = server.on_abandon;
        settings.call_timeout = server.call_timeout;
        settings
    }
}
