//! The layer and its settings.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Response, request::Parts};
use tidegate::{Gate, Order, Rejected, Request};

use crate::Pauses;

type Classify = dyn Fn(&Parts, Request) -> Option<Request> + Send + Sync;
type Render = dyn Fn(&Rejected, &Parts) -> Response<Bytes> + Send + Sync;

/// Puts a service behind a gate.
///
/// However it is cloned or attached, there is one gate. A call is decided when it is made, not in
/// `poll_ready`, and a rejection is a response and not an error. The permit lasts until the
/// response's body ends. If the caller leaves first, the gate's
/// [`on_abandon`](tidegate::Builder::on_abandon) says what becomes of the call.
///
/// A request may state its deadline in `Tidegate-Timeout`, `grpc-timeout` or the headers that
/// the openai and anthropic packages send: see [`Deadline`](crate::Deadline). A call that has no
/// response by then gets a 504 while it keeps its permit.
///
/// A handler is a gated task: [`tidegate::current`] gives it its caller's deadline and says whether
/// that caller has left, the gate lists it among its [holders](Gate::holders), and
/// [`Gate::shutdown`] aborts it.
///
/// It needs a tokio runtime with timers enabled.
#[derive(Clone)]
#[must_use]
pub struct GateLayer(pub(crate) Arc<Config>);

#[derive(Clone)]
pub(crate) struct Config {
    pub gate: Gate,
    pub classify: Option<Arc<Classify>>,
    pub render: Option<Arc<Render>>,
    pub pauses: Option<Pauses>,
    pub timeout: Option<Duration>,
    pub is_forwarding: bool,
}

impl GateLayer {
    /// A layer over this gate, which other code may share.
    pub fn new(gate: Gate) -> Self {
        Self(Arc::new(Config {
            gate,
            classify: None,
            render: None,
            pauses: None,
            timeout: None,
            is_forwarding: false,
        }))
    }

    /// A cap for a server: `limit` requests run, and up to 1,024 more wait for up to 30 s.
    ///
    /// They go in arrival order until callers are seen giving up, and then newest first, so that an
    /// overloaded server does not spend itself on answers that come too late. The gate's name is
    /// `edge`; for another, give [`new`](Self::new) a gate with [`Order::Auto`].
    ///
    /// # Panics
    ///
    /// As [`Gate::new`] does.
    #[track_caller]
    pub fn edge(limit: usize) -> Self {
        match Gate::builder("edge").limit(limit).order(Order::Auto).build() {
            Ok(gate) => Self::new(gate),
            Err(error) => panic!("{error}"),
        }
    }

    /// The gate, for its statistics or to change its limit.
    pub fn gate(&self) -> &Gate {
        &self.0.gate
    }

    /// Describes each request to the gate: its key, priority, weight, bytes or label. A request for
    /// which `classify` returns `None` is exempt, and passes untouched.
    ///
    /// ```
    /// let layer = tidegate_http::GateLayer::edge(64).classify(|head, call| match head.uri.path() {
    ///     "/healthz" => None,
    ///     "/checkout" => Some(call.priority(1)),
    ///     _ => Some(call),
    /// });
    /// ```
    pub fn classify(
        self,
        classify: impl Fn(&Parts, Request) -> Option<Request> + Send + Sync + 'static,
    ) -> Self {
        self.set(|config| config.classify = Some(Arc::new(classify)))
    }

    /// Makes the response to a rejected request, in place of [`Wire::rejection`](crate::Wire::rejection).
    pub fn render(
        self,
        render: impl Fn(&Rejected, &Parts) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        self.set(|config| config.render = Some(Arc::new(render)))
    }

    /// Lets the service's 429s pause the gate, which suits a service that calls a dependency. It is
    /// off by default: a server's own 429 to one user should not stop the rest.
    pub fn pauses(self, pauses: Pauses) -> Self {
        self.set(|config| config.pauses = Some(pauses))
    }

    /// Gives each request this long, for its wait and its response's head together. One that is
    /// still running by then gets a 504, and keeps its slot until it ends.
    ///
    /// Use this, or put a timeout layer outside this one. A timeout inside drops the handler while
    /// its work may go on, so the gate can only hold the slot for as long as such calls usually last.
    ///
    /// ```
    /// let layer = tidegate_http::GateLayer::edge(64).timeout(std::time::Duration::from_secs(5));
    /// ```
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|config| config.timeout = Some(timeout))
    }

    /// Says that the service only sends each call on to another server, as a proxy or an HTTP client
    /// does. A hung call is then dropped, which closes its connection, where a handler would be left
    /// to run. Nor is a call a gated task, which spares it that cost.
    pub fn forwarding(self) -> Self {
        self.set(|config| config.is_forwarding = true)
    }

    fn set(self, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::clone(&self.0);
        change(&mut config);
        Self(Arc::new(config))
    }
}

impl fmt::Debug for GateLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("GateLayer").field("gate", self.gate()))
            .field("pauses", &self.0.pauses)
            .field("timeout", &self.0.timeout)
            .finish_non_exhaustive()
    }
}
