//! The kept connections to one upstream.
//!
//! All threads share them, so the upstream sees no more HTTP/1.1 connections than there have been
//! calls at once, but for the few that are being watched. A thread prefers those that it opened,
//! whose sockets wake it directly.
//!
//! hyper-util's pools would not do: they give each connection a task, and cannot choose one by
//! the call's method and the connection's past.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, Once, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};

use super::{
    HttpVersion, Needs, Upstream, UpstreamOptions,
    http1::Http1Connection,
    http2::{Http2Connection, StreamSlot},
    reuse::{Idle, ReusePolicy},
};
use crate::{ForwardError, failure::Failure};

/// How often idle connections are looked over, and how often one that is being watched is.
const SWEEP_EVERY: Duration = Duration::from_millis(500);
const WATCH_EVERY: Duration = Duration::from_millis(90);

thread_local! {
    static THIS_THREAD: ThreadId = thread::current().id();
}

fn this_thread() -> ThreadId {
    THIS_THREAD.with(|id| *id)
}

/// Room for one call.
pub(super) enum Connection {
    Http1(Box<Http1Connection>),
    Http2(StreamSlot),
}

pub(super) struct ConnectionPool {
    options: UpstreamOptions,
    kept: Mutex<Kept>,
    /// Held while opening what may be an HTTP/2 connection, so that a burst of calls shares one.
    opening: tokio::sync::Mutex<()>,
    /// Whether the upstream chose HTTP/1.1 when it was last offered both.
    chose_http1: AtomicBool,
    sweeper: Once,
    /// Whether the upstream has met a half-close by closing with no answer.
    pub hangs_up: Arc<AtomicBool>,
}

#[derive(Default)]
struct Kept {
    /// Idle ones, the latest last.
    #[allow(clippy::vec_box, reason = "each is large, and moves on every call")]
    http1: Vec<Box<Http1Connection>>,
    /// Each is used only by the thread that opened it.
    http2: Vec<(ThreadId, Http2Connection)>,
    policy: ReusePolicy,
}

impl ConnectionPool {
    pub fn new(options: UpstreamOptions) -> Self {
        Self {
            options,
            kept: Mutex::default(),
            opening: tokio::sync::Mutex::default(),
            chose_http1: AtomicBool::new(false),
            sweeper: Once::new(),
            hangs_up: Arc::default(),
        }
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().expect("nothing panics under this lock")
    }

    fn expects_http2(&self, version: HttpVersion) -> bool {
        match version {
            HttpVersion::Auto => !self.chose_http1.load(Relaxed),
            fixed => fixed == HttpVersion::Http2,
        }
    }

    /// A connection that is open as far as we know, and safe unless the call `is_repeatable`.
    pub fn take(
        self: &Arc<Self>,
        upstream: &Upstream,
        needs: Needs,
        is_repeatable: bool,
        now: Instant,
    ) -> Option<Connection> {
        if self.expects_http2(version_for(upstream, needs)) {
            return self.stream_slot().map(Connection::Http2);
        }
        let here = this_thread();
        loop {
            let mut kept = self.kept();
            let Kept { http1, policy, .. } = &mut *kept;
            let fits =
                |idle| (is_repeatable || policy.is_safe(idle, now)) && !idle.has_expired(now);
            let own = http1.iter().rposition(|it| it.home == here && fits(&it.idle));
            let Some(index) = own.or_else(|| http1.iter().rposition(|it| fits(&it.idle))) else {
                let oldest = (!http1.is_empty()).then(|| http1.remove(0))?;
                drop(kept);
                self.retire(oldest, now);
                return None;
            };
            let mut connection = http1.remove(index);
            drop(kept);
            if connection.is_ready() {
                return Some(Connection::Http1(connection));
            }
            self.kept().policy.saw_closed(&connection.idle);
        }
    }

    /// Gives up a connection to make way for a new one, and learns what it can from it first.
    #[cold]
    fn retire(self: &Arc<Self>, mut connection: Box<Http1Connection>, now: Instant) {
        let policy = &mut self.kept().policy;
        if !observe(&mut connection, policy) {
            return;
        }
        if policy.begin_watch(&connection.idle, now) {
            tokio::spawn(self.clone().watch(connection));
        } else if policy.is_forbidden(&connection.idle, now) {
            // From now on there is a connection for each call, and each would tie up a port for a
            // minute after an orderly close.
            connection.reset_on_close();
        }
    }

    /// The watch is short, because some servers serve nobody else while a connection is open.
    async fn watch(self: Arc<Self>, mut connection: Box<Http1Connection>) {
        while Instant::now() < connection.idle.watch_until() {
            sleep(WATCH_EVERY).await;
            if !observe(&mut connection, &mut self.kept().policy) {
                break;
            }
        }
        self.kept().policy.end_watch(&connection.idle);
    }

    /// A call that was sent at `sent_at` met the close of the kept connection that `idle` describes.
    pub fn note_crossing(&self, upstream: &Upstream, idle: &Idle, sent_at: Instant, is_lost: bool) {
        let policy = &mut self.kept().policy;
        policy.saw_closed(idle);
        if is_lost && !policy.is_forbidden(idle, sent_at) {
            policy.lost_call(idle, sent_at);
            tracing::warn!(
                %upstream,
                idle = ?(sent_at - idle.since),
                "a call was lost on a kept connection: calls like it will get new connections"
            );
        }
    }

    fn stream_slot(&self) -> Option<StreamSlot> {
        let (here, mut kept) = (this_thread(), self.kept());
        kept.http2.iter_mut().filter(|(home, _)| *home == here).find_map(|(_, it)| it.slot())
    }

    /// Keeps a connection whose call has ended, if it can take another.
    pub fn put(&self, mut connection: Box<Http1Connection>) {
        if connection.is_ready() {
            connection.idle.since = Instant::now();
            self.kept().http1.push(connection);
        }
    }

    /// With `may_share`, it settles for an HTTP/2 connection that another call has just opened.
    pub async fn connect(
        self: &Arc<Self>,
        upstream: &Upstream,
        needs: Needs,
        may_share: bool,
    ) -> Result<Connection, ForwardError> {
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self)))));
        let open = self.open(upstream, version_for(upstream, needs), may_share);
        let opened = timeout(self.options.connect_timeout, open).await;
        opened.map_err(|_| Failure::ConnectTimeout)?.inspect_err(|error| {
            // The server has gone. That explains a lost call, and the next may have other habits.
            if error.failure() == Failure::Refused {
                self.kept().policy = ReusePolicy::default();
            }
        })
    }

    async fn open(
        &self,
        upstream: &Upstream,
        version: HttpVersion,
        may_share: bool,
    ) -> Result<Connection, ForwardError> {
        let mut turn = None;
        if may_share && self.options.reuse && self.expects_http2(version) {
            turn = Some(self.opening.lock().await).filter(|_| self.expects_http2(version));
            if let Some(slot) = self.stream_slot() {
                return Ok(Connection::Http2(slot));
            }
        }
        let opened = upstream.connector().connect(version).await?;
        if version == HttpVersion::Auto {
            self.chose_http1.store(!opened.is_http2, Relaxed);
        }
        if !opened.is_http2 {
            return Ok(Connection::Http1(Http1Connection::new(opened, this_thread()).await?));
        }
        let (connection, slot) = Http2Connection::new(opened, upstream.clone()).await?;
        if self.options.reuse {
            self.kept().http2.push((this_thread(), connection));
        }
        drop(turn);
        Ok(Connection::Http2(slot))
    }
}

fn version_for(upstream: &Upstream, needs: Needs) -> HttpVersion {
    match (upstream.options().version, needs) {
        (_, Needs::Upgrade) => HttpVersion::Http1,
        (HttpVersion::Auto, _) if upstream.url().is_https() => HttpVersion::Auto,
        (HttpVersion::Auto, Needs::Trailers) => HttpVersion::Http2,
        (HttpVersion::Auto, Needs::Nothing) => HttpVersion::Http1,
        (fixed, _) => fixed,
    }
}

/// Tells `policy` whether an idle connection is still open, and returns that.
fn observe(connection: &mut Http1Connection, policy: &mut ReusePolicy) -> bool {
    let (now, is_open) = (Instant::now(), connection.is_ready());
    if !is_open {
        policy.saw_closed(&connection.idle);
    } else if connection.is_quiet() {
        policy.saw_open(&mut connection.idle, now);
    }
    is_open
}

/// Drops the connections that have closed or gone unused, for as long as there is a pool.
async fn sweep(pool: Weak<ConnectionPool>) {
    loop {
        sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        let (now, longest) = (Instant::now(), pool.options.idle_timeout);
        let Kept { http1, http2, policy } = &mut *pool.kept();
        http1.retain_mut(|it| {
            observe(it, policy) && now - it.idle.since < longest && !it.idle.has_expired(now)
        });
        http2.retain_mut(|(_, it)| it.is_open() && it.add_idle_time(SWEEP_EVERY) <= longest);
    }
}
