//! What the user of the layer can say about one request.

use std::{fmt, sync::Arc};

use tidegate::{Gate, Key};
use tidegate_http::Pauses;

/// Turns a URL that the server names into the one by which a client reaches it through the gate,
/// if they differ.
pub type MapUrl = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// How one request's tool calls ask the gate for their permits.
#[derive(Clone)]
pub struct CallOptions {
    /// Whose calls they are. Keys take turns.
    pub key: Option<Key>,
    /// A higher priority goes first.
    pub priority: i32,
    /// The key's weight among those that wait.
    pub share: f64,
    /// The slots that a call takes.
    pub weight: usize,
    /// How the server's refusals pause the gate. With `None`, the service has
    /// [inspected](Pauses::inspect) its responses itself.
    pub pauses: Option<Pauses>,
    /// A cap on the gated calls that are waiting or being served. Nobody waits for it.
    pub edge: Option<Gate>,
    /// Applied to the URL at which a server of the HTTP+SSE transport tells its client to post.
    pub map_endpoint: Option<MapUrl>,
}

impl Default for CallOptions {
    fn default() -> Self {
        let pauses = Some(Pauses::new());
        Self {
            key: None,
            priority: 0,
            share: 1.0,
            weight: 1,
            pauses,
            edge: None,
            map_endpoint: None,
        }
    }
}

impl fmt::Debug for CallOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("CallOptions").field("key", &self.key))
            .field("priority", &self.priority)
            .field("weight", &self.weight)
            .finish_non_exhaustive()
    }
}
