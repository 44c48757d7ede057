//! Proxies that share the gate `test` before one dependency. The benchmark uses this file too.

use std::{net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};

use crate::harness::{Dependency, Seen, Tidegate, get};

/// The calls that [`Replica::learn`] makes.
pub const LEARNT: usize = 8;

pub struct Replica {
    pub process: Tidegate,
    pub address: SocketAddr,
}

impl Replica {
    pub async fn start(dependency: &Dependency, store: &str, flags: &str) -> Self {
        let flags = format!("--redis {store} --name test --threads 1 {flags}");
        let (process, address) = Tidegate::proxy(&dependency.url(), &flags).await;
        Self { process, address }
    }

    /// Shows it that its calls are short, so that it need not guess.
    pub async fn learn(&self) {
        for _ in 0..LEARNT {
            assert_eq!(get(self.address, "/").await.status, 200);
        }
    }

    /// Keeps 8 calls to `path` open until the set is dropped, whatever becomes of them.
    pub fn backlog(&self, path: &str) -> JoinSet<()> {
        let (address, mut callers) = (self.address, JoinSet::new());
        for _ in 0..8 {
            let request =
                format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
            callers.spawn(async move {
                loop {
                    let mut response = Vec::new();
                    if let Ok(mut stream) = TcpStream::connect(address).await {
                        let _ = stream.write_all(request.as_bytes()).await;
                        let _ = stream.read_to_end(&mut response).await;
                    }
                    if !response.starts_with(b"HTTP/1.1 200") {
                        tokio::time::sleep(Duration::from_millis(20)).await;
                    }
                }
            });
        }
        callers
    }
}

/// Replicas with a backlog each. Replica N's calls go to `/N/sleep`.
pub struct Fleet {
    pub dependency: Dependency,
    pub replicas: Vec<Replica>,
    _backlogs: Vec<JoinSet<()>>,
}

impl Fleet {
    pub async fn start(
        dependency: Dependency,
        store: &str,
        flags: &str,
        replicas: usize,
        call_ms: u64,
    ) -> Self {
        let mut fleet = Self { dependency, replicas: Vec::new(), _backlogs: Vec::new() };
        for index in 0..replicas {
            let replica = Replica::start(&fleet.dependency, store, flags).await;
            fleet._backlogs.push(replica.backlog(&format!("/{index}/sleep?{call_ms}")));
            fleet.replicas.push(replica);
        }
        fleet
    }

    /// Waits until each of the replicas has had `calls` more served.
    pub async fn flows(&self, calls: usize) {
        let before = self.dependency.seen().paths.len();
        let enough =
            |seen: &Seen| self.served(&seen.paths[before..]).iter().all(|served| *served >= calls);
        self.dependency.until(enough).await;
    }

    /// How many of these calls came through each replica.
    pub fn served(&self, paths: &[String]) -> Vec<usize> {
        let through =
            |prefix: String| paths.iter().filter(|path| path.starts_with(&prefix)).count();
        (0..self.replicas.len()).map(|index| through(format!("/{index}/"))).collect()
    }
}
