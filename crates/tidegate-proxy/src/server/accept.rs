//! Accepting connections, and dealing them to the workers.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::OwnedSemaphorePermit,
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};

use super::{
    connection,
    state::{SPARE_AFTER, ServerState},
};

/// Accepting fails at once for as long as descriptors are short.
const RETRY: Duration = Duration::from_millis(50);

/// Accepts on the first of `workers`.
pub(super) fn start(
    listener: std::net::TcpListener,
    workers: Vec<Handle>,
    server: Arc<ServerState>,
) -> io::Result<AbortHandle> {
    let first = workers[0].clone();
    let _inside = first.enter();
    let listener = TcpListener::from_std(listener)?;
    let acceptor = Acceptor { listener, server, made_room: None };
    Ok(first.spawn(acceptor.run(workers)).abort_handle())
}

struct Acceptor {
    listener: TcpListener,
    server: Arc<ServerState>,
    made_room: Option<Instant>,
}

impl Acceptor {
    async fn run(mut self, workers: Vec<Handle>) {
        for (index, worker) in workers.iter().enumerate().cycle() {
            let (stream, from) = self.accept().await;
            let (permit, server) = (self.permit().await, self.server.clone());
            if index == 0 {
                worker.spawn(connection::serve(stream, from, permit, server));
            } else if let Ok(stream) = stream.into_std() {
                // So that it is that worker which hears from the socket.
                let _inside = worker.enter();
                if let Ok(stream) = TcpStream::from_std(stream) {
                    worker.spawn(connection::serve(stream, from, permit, server));
                }
            }
        }
    }

    async fn accept(&mut self) -> (TcpStream, std::net::IpAddr) {
        use io::ErrorKind::{ConnectionAborted, ConnectionReset};
        loop {
            match self.listener.accept().await {
                Ok((stream, from)) => return (stream, from.ip().to_canonical()),
                Err(error) if matches!(error.kind(), ConnectionAborted | ConnectionReset) => {}
                Err(error) => {
                    self.server.counters.accept_failed(&error);
                    self.make_room();
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn permit(&mut self) -> OwnedSemaphorePermit {
        loop {
            if let Ok(Ok(permit)) = timeout(RETRY, self.server.room.clone().acquire_owned()).await {
                return permit;
            }
            self.server.counters.crowded(self.server.options.max_connections);
            self.make_room();
        }
    }

    /// It wakes every connection, so it is not done often.
    fn make_room(&mut self) {
        self.server.since_crowded.restart();
        if self.made_room.is_none_or(|last| last.elapsed() >= SPARE_AFTER) {
            self.made_room = Some(Instant::now());
            self.server.make_room.notify_waiters();
        }
    }
}
