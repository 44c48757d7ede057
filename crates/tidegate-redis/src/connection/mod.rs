//! A store's connections: one for all its gates, or in a cluster one for each node that has any.

mod finder;
mod link;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use redis::ConnectionAddr;
use tokio::{sync::OnceCell, time::Instant};

use self::finder::{Finder, Server};
pub(crate) use self::link::{CONNECT_TIMEOUT, Channel, Failure};
use crate::{address::Address, protocol::Keys};

/// How long a failure to connect is also the answer for other gates, however many there are.
const FAILURE_STANDS: Duration = Duration::from_millis(20);

/// One try at connecting, whose outcome every gate that asks meanwhile shares.
type Attempt = OnceCell<Result<Server, (Failure, Instant)>>;

pub(crate) struct Connections {
    finder: Arc<Finder>,
    /// By the address of a cluster's node, or `None` for the server that the URL leads to.
    attempts: Mutex<HashMap<Option<String>, Arc<Attempt>>>,
}

impl Connections {
    pub fn new(address: Arc<Address>, lease: Duration) -> Self {
        Self { finder: Arc::new(Finder::new(address, lease / 10)), attempts: Mutex::default() }
    }

    /// A channel beside one that is open for the same gate, which takes no round trip.
    pub fn nearby_channel(&self, keys: Arc<Keys>, id: Arc<str>) -> Option<Channel> {
        let attempts = self.attempts.lock().unwrap_or_else(PoisonError::into_inner);
        let mut links = attempts.values().filter_map(|it| Some(&it.get()?.as_ref().ok()?.link));
        let link = links.find(|link| !link.is_broken() && link.is_subscribed(&keys.channel))?;
        Some(Channel::beside(link.clone(), keys, id))
    }

    /// Opens a channel for the replica `id` to the server that holds these keys.
    pub async fn channel(&self, keys: Arc<Keys>, id: Arc<str>) -> Result<Channel, Failure> {
        let mut server = self.server(None).await?;
        if let Some(owner) = self.finder.owner(&server, &keys.channel).await? {
            server = self.server(Some(owner)).await?;
        }
        Ok(Channel::open(server.link, keys, id).await?)
    }

    async fn server(&self, node: Option<ConnectionAddr>) -> Result<Server, Failure> {
        let attempt = {
            let mut attempts = self.attempts.lock().unwrap_or_else(PoisonError::into_inner);
            attempts.retain(|_, attempt| match attempt.get() {
                Some(Ok(server)) => !server.link.is_broken(),
                Some(Err((_, at))) => at.elapsed() < FAILURE_STANDS,
                None => true,
            });
            attempts.entry(node.as_ref().map(ToString::to_string)).or_default().clone()
        };
        // The future is boxed because it is large, and every gate's task would have room for it.
        let connect = || {
            Box::pin(async {
                let server = match node {
                    Some(node) => self.finder.node(node).await,
                    None => self.finder.first_server().await,
                };
                server.map_err(|failure| (failure, Instant::now()))
            })
        };
        attempt.get_or_init(connect).await.clone().map_err(|(failure, _)| failure)
    }
}
