//! Driving an HTTP/2 connection, and noticing when it falls silent while TCP stays up.
//!
//! A quiet connection is asked for a sign of life by restating one of our settings, which every
//! peer must acknowledge. PING would not do: gRPC servers cut a connection, with the calls on it,
//! after three pings that come without data in between.
//!
//! A connection that does not answer gets no new calls. It is closed once a new connection shows
//! that the server is there. Until then the whole server may only be stalled, and its calls can
//! still succeed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use h2::client::Connection;
use tokio::{io::BufReader, time::timeout};

use crate::{
    tcp::Tcp,
    upstream::{HttpVersion, Upstream, transport::Transport},
};

/// The most of an answer that is read ahead of its caller.
pub(super) const STREAM_WINDOW: u32 = 1024 * 1024;

/// The seconds of silence after which a connection is probed, avoided, and compared with a new one.
/// While that one is silent too, the comparison is repeated.
const PROBE_AFTER: usize = 4;
const AVOID_AFTER: usize = 6;
const COMPARE_AFTER: usize = 10;
/// A probe queues behind the request bodies that we have sent. They get a second for this many bytes.
const SLOWEST_UPLINK: usize = 16 * 1024;

/// What a connection's calls and its task tell each other.
#[derive(Default)]
pub(super) struct ConnectionState {
    pub calls: AtomicUsize,
    /// The body bytes of calls that have no answer yet, which may still be on their way.
    pub unanswered_bytes: AtomicUsize,
    /// It gets no new calls: one has failed on it, or it has not answered a probe.
    pub is_suspect: AtomicBool,
    /// We closed it for its silence. The upstream may still be working on its calls.
    pub is_dead: AtomicBool,
}

/// Runs `connection` until it ends or is found dead. `tcp` is the socket beneath it.
pub(super) async fn drive(
    mut connection: Connection<BufReader<Transport>>,
    tcp: Tcp,
    state: Arc<ConnectionState>,
    upstream: Upstream,
) {
    // Seconds are counted as they pass, so a pause of our own process is not taken for silence.
    let (mut silent_for, mut is_alone_silent) = (0, false);
    while timeout(Duration::from_secs(1), &mut connection).await.is_err() {
        if tcp.take_has_read() {
            (silent_for, is_alone_silent) = (0, false);
            continue;
        }
        if is_alone_silent {
            return state.is_dead.store(true, Relaxed);
        }
        silent_for += 1;
        let uploading_for = state.unanswered_bytes.load(Relaxed) / SLOWEST_UPLINK;
        if silent_for == PROBE_AFTER {
            // It fails only while earlier settings await their answer, which is as good a probe.
            let _ = connection.set_initial_window_size(STREAM_WINDOW);
        } else if silent_for == AVOID_AFTER {
            state.is_suspect.store(true, Relaxed);
        } else if silent_for >= COMPARE_AFTER + uploading_for {
            silent_for = AVOID_AFTER + uploading_for;
            tokio::select! {
                _ = &mut connection => return,
                is_stalled = Box::pin(is_stalled(&upstream)) => is_alone_silent = !is_stalled,
            }
        }
    }
}

/// Whether a new connection is met with silence too.
async fn is_stalled(upstream: &Upstream) -> bool {
    let greeted = async {
        let opened = upstream.connector().connect(HttpVersion::Http2).await.ok()?;
        let (_sender, mut connection) = h2::client::handshake(opened.transport).await.ok()?;
        let mut pings = connection.ping_pong()?;
        tokio::select! {
            _ = connection => None,
            pong = pings.ping(h2::Ping::opaque()) => pong.ok(),
        }
    };
    timeout(upstream.options().connect_timeout, greeted).await.is_err()
}
