//! Accepting connections, and dealing them to the workers.

use std::{io, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::OwnedSemaphorePermit,
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};

use super::{Shared, connection};

/// Accepting fails at once for as long as descriptors are short.
const RETRY: Duration = Duration::from_millis(50);

/// Accepts on the first of `workers`.
pub(super) fn start(
    listener: std::net::TcpListener,
    workers: Vec<Handle>,
    shared: Arc<Shared>,
) -> io::Result<AbortHandle> {
    let first = workers[0].clone();
    let _inside = first.enter();
    let listener = TcpListener::from_std(listener)?;
    let acceptor = Acceptor { listener, shared, made_room: None };
    Ok(first.spawn(acceptor.run(workers)).abort_handle())
}

struct Acceptor {
    listener: TcpListener,
    shared: Arc<Shared>,
    made_room: Option<Instant>,
}

impl Acceptor {
    async fn run(mut self, workers: Vec<Handle>) {
        for (index, worker) in workers.iter().enumerate().cycle() {
            let (stream, from) = self.accept().await;
            let (place, shared) = (self.place().await, self.shared.clone());
            if index == 0 {
                worker.spawn(connection::serve(stream, from, place, shared));
            } else if let Ok(stream) = stream.into_std() {
                // So that it is that worker which hears from the socket.
                let _inside = worker.enter();
                if let Ok(stream) = TcpStream::from_std(stream) {
                    worker.spawn(connection::serve(stream, from, place, shared));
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
                    self.shared.counters.accept_failed(&error);
                    self.make_room();
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn place(&mut self) -> OwnedSemaphorePermit {
        loop {
            if let Ok(Ok(place)) = timeout(RETRY, self.shared.room.clone().acquire_owned()).await {
                return place;
            }
            self.shared.counters.crowded(self.shared.options.max_connections);
            self.make_room();
        }
    }

    /// It wakes every connection, so it is not done often.
    fn make_room(&mut self) {
        if self.made_room.is_none_or(|last| last.elapsed() >= connection::SPARE_AFTER) {
            self.made_room = Some(Instant::now());
            self.shared.make_room.notify_waiters();
        }
    }
}
