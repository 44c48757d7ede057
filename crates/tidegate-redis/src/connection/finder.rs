//! Finding a server from a store's URL: directly, through the sentinels, or among a cluster's nodes.
//!
//! The `redis` crate's own Sentinel client does not notice when a master that still serves has been
//! replaced. Asking it often enough to notice would open a new connection to the master each time.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use redis::{ConnectionAddr, RedisConnectionInfo, RedisResult, Value};
use tokio::time::sleep;

use super::link::{Failure, Link};
use crate::address::{Address, Sentinel};

/// A link, and the server at its other end.
#[derive(Clone)]
pub(super) struct Server {
    pub link: Arc<Link>,
    pub address: ConnectionAddr,
}

pub(super) struct Finder {
    address: Arc<Address>,
    /// Where to ask, in order. Each goes to the back once it has been tried.
    hosts: Mutex<VecDeque<ConnectionAddr>>,
    /// Whether a server has ever listed several nodes. A cluster may later be down to one.
    is_cluster: AtomicBool,
    /// How often to ask the sentinels whether the master is still the same.
    watch_every: Duration,
}

impl Finder {
    pub fn new(address: Arc<Address>, watch_every: Duration) -> Self {
        let hosts = Mutex::new(address.hosts.iter().cloned().collect());
        Self { address, hosts, is_cluster: false.into(), watch_every }
    }

    /// Connects to the master, or to any node of a cluster.
    pub async fn first_server(self: &Arc<Self>) -> Result<Server, Failure> {
        let mut untried = self.hosts().len();
        loop {
            untried -= 1;
            let found = match &self.address.sentinel {
                Some(sentinel) => self.master(sentinel).await,
                None => self.any_node(self.next_host()).await,
            };
            if found.is_ok() || untried == 0 {
                return found;
            }
        }
    }

    /// Connects to the server at `address`.
    pub async fn node(&self, address: ConnectionAddr) -> Result<Server, Failure> {
        Ok(Server {
            link: Arc::new(self.open(address.clone(), &self.address.login).await?),
            address,
        })
    }

    /// Connects to one server. If it is a node of a cluster, this learns of the other nodes, so
    /// that those in the URL need not outlive the replica.
    async fn any_node(&self, address: ConnectionAddr) -> Result<Server, Failure> {
        let Server { link, address } = self.node(address).await?;
        // A server that is not in a cluster, or will not tell, answers with an error. The words of
        // that error differ from one product to the next.
        let ranges: Vec<Vec<Value>> = match link.query(&["CLUSTER", "SLOTS"]).await {
            Err(error) if link.is_broken() => return Err(error.into()),
            answer => answer.unwrap_or_default(),
        };
        let mut nodes = Vec::new();
        for listed in ranges.iter().flatten() {
            if let Some([Value::BulkString(host), Value::Int(port), ..]) = listed.as_sequence() {
                nodes.extend(self.named_by(&address, &String::from_utf8_lossy(host), *port as u16));
            }
        }
        // Some lone servers pose as a cluster of one node.
        self.is_cluster.fetch_or(nodes.iter().any(|node| *node != nodes[0]), Relaxed);
        if self.address.hosts.len() > 1 && (nodes.is_empty() || !self.is_cluster.load(Relaxed)) {
            // Each of them would grant the whole limit.
            return Err(Failure::new(
                "the URL names several servers that are not a cluster, or that refuse CLUSTER \
                 SLOTS: name one, or use Sentinel",
            ));
        }
        if !nodes.is_empty() {
            nodes.extend(self.address.hosts.iter().cloned());
            let mut hosts = self.hosts();
            hosts.retain(|host| nodes.contains(host));
            for node in nodes {
                if !hosts.contains(&node) {
                    hosts.push_front(node);
                }
            }
        }
        Ok(Server { link, address })
    }

    /// The node that holds `key`, if `server` is another node of a cluster.
    pub async fn owner(&self, server: &Server, key: &str) -> RedisResult<Option<ConnectionAddr>> {
        let Err(error) = server.link.query::<()>(&["PTTL", key]).await else { return Ok(None) };
        let owner = error.redirect_node().and_then(|(owner, _)| owner.rsplit_once(':'));
        let owner =
            owner.and_then(|(host, port)| self.named_by(&server.address, host, port.parse().ok()?));
        owner.map(Some).ok_or(error)
    }

    /// The address of a node that `speaker` has named. A node leaves out a host that is its own.
    fn named_by(&self, speaker: &ConnectionAddr, host: &str, port: u16) -> Option<ConnectionAddr> {
        let (ConnectionAddr::Tcp(own, _) | ConnectionAddr::TcpTls { host: own, .. }) = speaker
        else {
            return None;
        };
        Some(self.address.node(if host.is_empty() { own } else { host }.to_owned(), port))
    }

    async fn master(self: &Arc<Self>, sentinel: &Sentinel) -> Result<Server, Failure> {
        let asked = self.open(self.next_host(), &sentinel.login).await?;
        let server = self.node(self.ask(&asked, sentinel).await?).await?;
        let master = (Arc::downgrade(&server.link), server.address.clone());
        tokio::spawn(self.clone().watch(asked, sentinel.clone(), master));
        Ok(server)
    }

    async fn ask(&self, asked: &Link, sentinel: &Sentinel) -> Result<ConnectionAddr, Failure> {
        match asked.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", &sentinel.master]).await? {
            Some((host, port)) => Ok(self.address.node(host, port)),
            None => Err(Failure::new("the sentinel knows no master of that name")),
        }
    }

    /// Breaks the link to a master once it has been replaced. Such a master goes on serving for
    /// several seconds, and replicas that stayed with it would have a limit of their own.
    async fn watch(
        self: Arc<Self>,
        mut asked: Link,
        sentinel: Sentinel,
        (link, master): (Weak<Link>, ConnectionAddr),
    ) {
        loop {
            sleep(self.watch_every).await;
            let current = self.ask(&asked, &sentinel).await;
            let Some(link) = link.upgrade().filter(|link| !link.is_broken()) else { return };
            match current {
                Ok(current) if current == master => {}
                Ok(_) => return link.mark_broken(),
                Err(_) => {
                    asked = self.open(self.next_host(), &sentinel.login).await.unwrap_or(asked);
                }
            }
        }
    }

    async fn open(&self, node: ConnectionAddr, login: &RedisConnectionInfo) -> RedisResult<Link> {
        Link::open(self.address.client(node, login)?).await
    }

    fn next_host(&self) -> ConnectionAddr {
        let mut hosts = self.hosts();
        let host = hosts[0].clone();
        hosts.rotate_left(1);
        host
    }

    fn hosts(&self) -> MutexGuard<'_, VecDeque<ConnectionAddr>> {
        self.hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
