//! One connection to one server, which carries the reports and notifications of many gates.
//!
//! A broken link is never mended and nothing is resent on it: each gate asks for a new one.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Client, ErrorKind, PushInfo, PushKind, RedisError, RedisResult,
    ServerErrorKind, Value, aio::MultiplexedConnection, cmd,
};
use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};

use crate::protocol::{Keys, Reply, Report, SCRIPT, SCRIPT_HASH};

/// For each step of finding and greeting a server: time for a TLS handshake across the world.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The commands that may await their replies at once. Others wait before their timeouts begin, so
/// that thousands of gates which report together do not take the store for unreachable.
const MOST_OUTSTANDING: usize = 64;

/// Why the store gave no reply, in words that are fit for a log.
#[derive(Clone)]
pub(crate) struct Failure(Arc<str>);

impl Failure {
    pub fn new(why: impl fmt::Display) -> Self {
        let why = why.to_string();
        // A server that does not know a command quotes its arguments, the password among them.
        Self(why[..why.find(", with args").unwrap_or(why.len())].into())
    }

    pub fn closed() -> Self {
        Self::new("the connection closed or the master changed")
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Self::new(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The part of a link that the connection's own task also uses.
struct Shared {
    /// One permit for each outstanding command. It is closed when the link breaks.
    turns: Semaphore,
    subscribers: Mutex<Subscribers>,
}

#[derive(Default)]
struct Subscribers {
    /// The drivers that are woken when their ids are published.
    by_id: HashMap<Arc<str>, Arc<Notify>>,
    /// How many of them use each channel: a gate's own, its keys', and those of its successor.
    by_channel: HashMap<String, usize>,
}

impl Shared {
    fn subscribers(&self) -> MutexGuard<'_, Subscribers> {
        self.subscribers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn mark_broken(&self) {
        if !self.turns.is_closed() {
            self.turns.close();
            self.subscribers().by_id.values().for_each(|wake| wake.notify_one());
        }
    }

    fn receive(&self, push: &PushInfo) {
        match (&push.kind, &push.data[..]) {
            (PushKind::Disconnection, _) => self.mark_broken(),
            (PushKind::Message, [_, Value::BulkString(ids)]) => {
                let subscribers = self.subscribers();
                for id in String::from_utf8_lossy(ids).split(' ') {
                    subscribers.by_id.get(id).into_iter().for_each(|wake| wake.notify_one());
                }
            }
            _ => {}
        }
    }
}

pub(super) struct Link {
    connection: MultiplexedConnection,
    shared: Arc<Shared>,
}

impl Link {
    pub async fn open(client: Client) -> RedisResult<Self> {
        let turns = Semaphore::new(MOST_OUTSTANDING);
        let shared = Arc::new(Shared { turns, subscribers: Mutex::default() });
        let receiver = shared.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(None)
            .set_push_sender(move |push| {
                receiver.receive(&push);
                Ok::<(), ()>(())
            });
        let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(Self { connection, shared })
    }

    pub fn is_broken(&self) -> bool {
        self.shared.turns.is_closed()
    }

    pub fn is_subscribed(&self, channel: &str) -> bool {
        self.shared.subscribers().by_channel.contains_key(channel)
    }

    /// Sends every gate that uses this link to look for another.
    pub fn mark_broken(&self) {
        self.shared.mark_broken();
    }

    /// Runs `commands` in their turn, and breaks the link if they fail as any gate's would.
    pub async fn run<T, F: Future<Output = RedisResult<T>>>(
        &self,
        patience: Duration,
        commands: impl FnOnce(MultiplexedConnection) -> F,
    ) -> RedisResult<T> {
        let closed = |_| std::io::Error::other(Failure::closed().to_string());
        let _turn = self.shared.turns.acquire().await.map_err(closed)?;
        let outcome = timeout(patience, commands(self.connection.clone())).await;
        let outcome = outcome.unwrap_or_else(|late| Err(std::io::Error::from(late).into()));
        if outcome.as_ref().is_err_and(|error| !concerns_one_command(error)) {
            self.mark_broken();
        }
        outcome
    }

    /// Asks one question that is not a report.
    pub async fn query<T: redis::FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let mut command = redis::Cmd::new();
        command.arg(words);
        self.run(
            CONNECT_TIMEOUT,
            |mut server| async move { command.query_async(&mut server).await },
        )
        .await
    }
}

/// Whether the server is fit for other gates although it has answered one with this error.
fn concerns_one_command(error: &RedisError) -> bool {
    let codes = ["ERR", "NOPERM", "WRONGTYPE", "STALE", "MOVED", "ASK", "TRYAGAIN"];
    // Redis 6 wraps the errors of a script in ERR, even the one that says it is no longer master.
    error.code().is_some_and(|code| codes.contains(&code))
        && !error.to_string().contains("READONLY")
}

/// One driver's use of a link.
pub(crate) struct Channel {
    link: Arc<Link>,
    keys: Arc<Keys>,
    id: Arc<str>,
    wake: Arc<Notify>,
}

impl Channel {
    /// A channel that is to rely on the subscription of another.
    pub(super) fn beside(link: Arc<Link>, keys: Arc<Keys>, id: Arc<str>) -> Self {
        let (wake, mut subscribers) = (Arc::<Notify>::default(), link.shared.subscribers());
        subscribers.by_id.insert(id.clone(), wake.clone());
        *subscribers.by_channel.entry(keys.channel.clone()).or_default() += 1;
        drop(subscribers);
        Self { link, keys, id, wake }
    }

    pub(super) async fn open(link: Arc<Link>, keys: Arc<Keys>, id: Arc<str>) -> RedisResult<Self> {
        let channel = Self::beside(link, keys, id);
        let name = &channel.keys.channel;
        let subscribe =
            |mut server: MultiplexedConnection| async move { server.subscribe(name).await };
        channel.link.run(CONNECT_TIMEOUT, subscribe).await?;
        Ok(channel)
    }

    /// Sends a report, and gives the store `patience` to reply.
    pub async fn exchange(
        &self,
        report: &Report<'_>,
        patience: Duration,
    ) -> Result<Reply, Failure> {
        let report = serde_json::to_string(report).map_err(Failure::new)?;
        let call = |command, script: &str| {
            let (mut call, keys) = (cmd(command), &self.keys.all);
            call.arg(script).arg(keys.len()).arg(&keys[..]).arg(&report);
            call
        };
        let evaluate = |mut server| async move {
            match call("EVALSHA", &SCRIPT_HASH).query_async::<String>(&mut server).await {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    call("EVAL", SCRIPT).query_async(&mut server).await
                }
                reply => reply,
            }
        };
        serde_json::from_str(&self.link.run(patience, evaluate).await?).map_err(Failure::new)
    }

    /// Waits until the store asks for a report, or the link breaks.
    pub async fn notified(&self) {
        self.wake.notified().await;
    }

    pub fn is_broken(&self) -> bool {
        self.link.is_broken()
    }

    /// Ends the subscription at the server too, unless another driver shares it.
    pub async fn close(self) {
        let (link, keys) = (self.link.clone(), self.keys.clone());
        drop(self);
        let is_unused = || !link.is_subscribed(&keys.channel);
        let name = &keys.channel;
        let unsubscribe = |mut server: MultiplexedConnection| async move {
            if is_unused() { server.unsubscribe(name).await } else { Ok(()) }
        };
        // If this fails, the subscription ends with the connection.
        let _ = link.run(CONNECT_TIMEOUT, unsubscribe).await;
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let mut subscribers = self.link.shared.subscribers();
        subscribers.by_id.remove(&self.id);
        if let Some(users) = subscribers.by_channel.get_mut(&self.keys.channel) {
            *users -= 1;
            if *users == 0 {
                subscribers.by_channel.remove(&self.keys.channel);
            }
        }
    }
}
