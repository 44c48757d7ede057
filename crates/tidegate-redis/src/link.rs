//! One connection to the server that holds a gate's keys, and how to find that server.
//!
//! All of a gate's keys are in one place, so even a cluster needs only one connection. Any error
//! ends it, and the next one is found afresh: nothing is ever resent behind the driver's back.

use std::{
    collections::VecDeque,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, ConnectionAddr, ErrorKind, PushInfo, PushKind, RedisConnectionInfo,
    RedisResult, ServerErrorKind, Value, aio::MultiplexedConnection, cmd,
};
use tokio::{sync::Notify, task::JoinSet, time::sleep};

use crate::{
    address::{Address, Sentinel},
    protocol::{Keys, Reply, Report, SCRIPT, SCRIPT_HASH},
};

/// For each step of finding and greeting a server: time for a TLS handshake across the world.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Says that the replica should report, or that the connection is no longer of use.
#[derive(Default)]
struct Bell {
    rung: Notify,
    broken: AtomicBool,
}

impl Bell {
    fn ring_broken(&self) {
        self.broken.store(true, Relaxed);
        self.rung.notify_one();
    }
}

pub(crate) struct Link {
    connection: MultiplexedConnection,
    keys: Arc<Keys>,
    bell: Arc<Bell>,
    /// Holds the task that watches the sentinels, if there are any, and ends it on drop.
    _watch: JoinSet<()>,
}

impl Link {
    pub async fn exchange(&mut self, report: &Report<'_>) -> RedisResult<Reply> {
        let report = serde_json::to_string(report).map_err(io::Error::from)?;
        let call = |command, script: &str| {
            let mut call = cmd(command);
            call.arg(script).arg(2).arg(&self.keys.state).arg(&self.keys.pauses).arg(&report);
            call
        };
        let reply: String =
            match call("EVALSHA", &SCRIPT_HASH).query_async(&mut self.connection).await {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    call("EVAL", SCRIPT).query_async(&mut self.connection).await?
                }
                reply => reply?,
            };
        Ok(serde_json::from_str(&reply).map_err(io::Error::from)?)
    }

    /// Waits until the store asks for a report, or the link breaks.
    pub async fn notified(&self) {
        self.bell.rung.notified().await;
    }

    pub fn is_broken(&self) -> bool {
        self.bell.broken.load(Relaxed)
    }
}

/// Finds the server that holds one gate's keys.
#[derive(Clone)]
pub(crate) struct Finder {
    address: Arc<Address>,
    keys: Arc<Keys>,
    replica: Arc<str>,
    /// Where to ask, in order. Each goes to the back once it has been tried.
    hosts: VecDeque<ConnectionAddr>,
    /// How often to ask the sentinels whether the master is still the same.
    watch_every: Duration,
}

impl Finder {
    pub fn new(address: Arc<Address>, gate: &str, replica: Arc<str>, lease: Duration) -> Self {
        let (keys, hosts) = (Arc::new(Keys::of(gate)), address.hosts.iter().cloned().collect());
        Self { address, keys, replica, hosts, watch_every: lease / 10 }
    }

    pub async fn connect(&mut self) -> RedisResult<Link> {
        let mut untried = self.hosts.len();
        loop {
            untried -= 1;
            let host = self.next_host();
            match self.connect_by(host).await {
                Err(_) if untried > 0 => {}
                outcome => return outcome,
            }
        }
    }

    fn next_host(&mut self) -> ConnectionAddr {
        let host = self.hosts[0].clone();
        self.hosts.rotate_left(1);
        host
    }

    async fn connect_by(&mut self, host: ConnectionAddr) -> RedisResult<Link> {
        let address = self.address.clone();
        let mut watch = JoinSet::new();
        let (mut connection, bell) = if let Some(sentinel) = &address.sentinel {
            let (mut asked, _) = self.open(host, &sentinel.login).await?;
            let master = self.ask_sentinel(&mut asked, sentinel).await?;
            let (connection, bell) = self.open(master.clone(), &address.login).await?;
            watch.spawn(self.clone().watch(asked, sentinel.clone(), master, bell.clone()));
            (connection, bell)
        } else {
            let mut first = self.open(host.clone(), &address.login).await?;
            match self.owner_in_cluster(&mut first.0, &host).await? {
                Some(owner) => self.open(owner, &address.login).await?,
                None => first,
            }
        };
        connection.subscribe(&self.keys.state).await?;
        Ok(Link { connection, keys: self.keys.clone(), bell, _watch: watch })
    }

    async fn open(
        &self,
        node: ConnectionAddr,
        login: &RedisConnectionInfo,
    ) -> RedisResult<(MultiplexedConnection, Arc<Bell>)> {
        let heard = Arc::new(Bell::default());
        let (bell, replica) = (heard.clone(), self.replica.clone());
        let on_push = move |push: PushInfo| {
            match (push.kind, push.data.last()) {
                (PushKind::Disconnection, _) => bell.ring_broken(),
                (PushKind::Message, Some(Value::BulkString(ids)))
                    if ids.split(|byte| *byte == b' ').any(|id| id == replica.as_bytes()) =>
                {
                    bell.rung.notify_one();
                }
                _ => {}
            }
            Ok::<(), ()>(())
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(CONNECT_TIMEOUT))
            .set_push_sender(on_push);
        let client = self.address.client(node, login)?;
        Ok((client.get_multiplexed_async_connection_with_config(&config).await?, heard))
    }

    /// The node that holds the keys, if `asked` is another node of a cluster. Also learns of the
    /// cluster's other nodes, so that those in the URL need not outlive the replica.
    async fn owner_in_cluster(
        &mut self,
        connection: &mut MultiplexedConnection,
        asked: &ConnectionAddr,
    ) -> RedisResult<Option<ConnectionAddr>> {
        let (ConnectionAddr::Tcp(own, _) | ConnectionAddr::TcpTls { host: own, .. }) = asked else {
            return Ok(None);
        };
        // A node leaves out a host that is the same as its own.
        let node = |host: &str, port| {
            self.address.node(if host.is_empty() { own } else { host }.to_owned(), port)
        };
        // A server that is not in a cluster, or will not tell, answers with an error.
        let slots = cmd("CLUSTER").arg("SLOTS").query_async::<Vec<Vec<Value>>>(connection).await;
        let is_alone = slots
            .as_ref()
            .is_err_and(|error| error.to_string().contains("cluster support disabled"));
        if is_alone && self.address.hosts.len() > 1 {
            // Each of them would grant the whole limit.
            return Err(io::Error::other(
                "the URL names several servers that are not a cluster: name one, or use Sentinel",
            )
            .into());
        }
        if let Ok(ranges) = slots {
            let mut known = self.address.hosts.clone();
            for listed in ranges.iter().flatten() {
                if let Some([Value::BulkString(host), Value::Int(port), ..]) = listed.as_sequence()
                {
                    known.push(node(&String::from_utf8_lossy(host), *port as u16));
                }
            }
            self.hosts.retain(|host| known.contains(host));
            for host in known {
                if !self.hosts.contains(&host) {
                    self.hosts.push_front(host);
                }
            }
        }
        let Err(error) = cmd("PTTL").arg(&self.keys.state).exec_async(connection).await else {
            return Ok(None);
        };
        let owner = error.redirect_node().and_then(|(owner, _)| owner.rsplit_once(':'));
        match owner.and_then(|(host, port)| Some(node(host, port.parse().ok()?))) {
            Some(owner) => Ok(Some(owner)),
            None => Err(error),
        }
    }

    async fn ask_sentinel(
        &self,
        connection: &mut MultiplexedConnection,
        sentinel: &Sentinel,
    ) -> RedisResult<ConnectionAddr> {
        let mut question = cmd("SENTINEL");
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(&sentinel.master);
        match question.query_async(connection).await? {
            Some((host, port)) => Ok(self.address.node(host, port)),
            None => Err(io::Error::other("the sentinel knows no master of that name").into()),
        }
    }

    /// A master that has been replaced goes on serving for several seconds. Replicas that stayed
    /// with it would share one limit, and those that had moved another.
    async fn watch(
        mut self,
        mut connection: MultiplexedConnection,
        sentinel: Sentinel,
        master: ConnectionAddr,
        bell: Arc<Bell>,
    ) {
        loop {
            sleep(self.watch_every).await;
            match self.ask_sentinel(&mut connection, &sentinel).await {
                Ok(current) if current == master => {}
                Ok(_) => return bell.ring_broken(),
                Err(_) => {
                    let host = self.next_host();
                    if let Ok((next, _)) = self.open(host, &sentinel.login).await {
                        connection = next;
                    }
                }
            }
        }
    }
}
