//! Accepting connections, and dealing them to the workers.
//!
//! A connection that finds no room may be for an exempt route or an idle gate. So room is made for
//! it: first by closing spare connections, and then by refusing waiters from the longest queue.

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
/// The most waiters that are refused at once for the sake of one new connection.
const MOST_REFUSED: usize = 64;

/// Accepts on the first of `workers`.
pub(super) fn start(
    listener: std::net::TcpListener,
    workers: Vec<Handle>,
    server: Arc<ServerState>,
) -> io::Result<AbortHandle> {
    let first = workers[0].clone();
    let _inside = first.enter();
    let listener = TcpListener::from_std(listener)?;
    let acceptor = Acceptor { listener, server, closed_spare: None };
    Ok(first.spawn(acceptor.run(workers)).abort_handle())
}

struct Acceptor {
    listener: TcpListener,
    server: Arc<ServerState>,
    /// When spare connections were last told to close.
    closed_spare: Option<Instant>,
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
                    self.make_room(MOST_REFUSED);
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn permit(&mut self) -> OwnedSemaphorePermit {
        let (room, mut waiters) = (self.server.room.clone(), 1);
        loop {
            if room.available_permits() == 0 {
                self.server.counters.crowded(self.server.options.max_connections);
                self.make_room(waiters);
                // One is not always enough: it may share its connection, or still be sending a body.
                waiters = MOST_REFUSED.min(waiters * 2);
            }
            if let Ok(Ok(permit)) = timeout(RETRY, room.clone().acquire_owned()).await {
                return permit;
            }
        }
    }

    fn make_room(&mut self, waiters: usize) {
        self.server.since_crowded.restart();
        // This wakes every connection, so it is not done often.
        if self.closed_spare.is_none_or(|last| last.elapsed() >= SPARE_AFTER) {
            self.closed_spare = Some(Instant::now());
            return self.server.make_room.notify_waiters();
        }
        let router = self.server.router.read().expect("nothing panics under this lock");
        let queues: Vec<_> = router.gates().map(|gate| (gate.queued(), gate)).collect();
        let all_waiters = queues.iter().map(|(length, _)| length).sum::<usize>();
        // Fewer than a quarter of the connections are not what has caused the shortage.
        if all_waiters * 4 >= self.server.connections()
            && let Some((_, longest)) = queues.iter().max_by_key(|(length, _)| length)
        {
            longest.refuse_waiters(waiters);
        }
    }
}
