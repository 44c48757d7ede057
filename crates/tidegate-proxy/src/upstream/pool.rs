//! The connections to one upstream.
//!
//! All threads share them, so the upstream sees no more HTTP/1.1 connections than there have been
//! calls at once. A thread prefers those that it opened, whose sockets wake it directly.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, Once, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::{
    HttpVersion, Needs, UpstreamOptions, UpstreamUrl,
    http1::Link,
    http2::{Channel, Lease},
    transport::Connector,
};
use crate::{ForwardError, failure::Failure};

/// How often idle connections are looked over.
const SWEEP: Duration = Duration::from_millis(500);

thread_local! {
    pub(super) static THREAD: ThreadId = thread::current().id();
}

pub(super) enum Connection {
    Http1(Box<Link>),
    Http2(Lease),
}

pub(super) struct Pool {
    pub url: UpstreamUrl,
    connector: Connector,
    version: HttpVersion,
    connect_timeout: Duration,
    idle_timeout: Duration,
    kept: Mutex<Kept>,
    /// Held while opening what may be an HTTP/2 connection, so that a burst of calls shares one.
    opening: tokio::sync::Mutex<()>,
    /// Whether the upstream chose HTTP/1.1 when it was last offered both.
    chose_http1: AtomicBool,
    sweeper: Once,
}

#[derive(Default)]
struct Kept {
    /// Idle ones, the latest last.
    #[allow(clippy::vec_box, reason = "each is large, and moves on every call")]
    links: Vec<Box<Link>>,
    channels: Vec<Channel>,
}

impl Pool {
    pub fn new(url: UpstreamUrl, connector: Connector, options: &UpstreamOptions) -> Self {
        Self {
            url,
            connector,
            version: options.version,
            connect_timeout: options.connect_timeout,
            idle_timeout: options.idle_timeout,
            kept: Mutex::default(),
            opening: tokio::sync::Mutex::default(),
            chose_http1: AtomicBool::new(false),
            sweeper: Once::new(),
        }
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().expect("nothing panics under this lock")
    }

    fn version_for(&self, needs: Needs) -> HttpVersion {
        match (self.version, needs) {
            (_, Needs::Upgrade) => HttpVersion::Http1,
            (HttpVersion::Auto, _) if self.url.is_https() => HttpVersion::Auto,
            (HttpVersion::Auto, Needs::Trailers) => HttpVersion::Http2,
            (HttpVersion::Auto, Needs::Nothing) => HttpVersion::Http1,
            (fixed, _) => fixed,
        }
    }

    fn expects_http2(&self, version: HttpVersion) -> bool {
        match version {
            HttpVersion::Auto => !self.chose_http1.load(Relaxed),
            fixed => fixed == HttpVersion::Http2,
        }
    }

    /// A connection that is open as far as we know.
    pub fn take(&self, needs: Needs) -> Option<Connection> {
        if self.expects_http2(self.version_for(needs)) {
            return self.lease().map(Connection::Http2);
        }
        let here = THREAD.with(|id| *id);
        loop {
            let mut link = {
                let links = &mut self.kept().links;
                let own = links.iter().rposition(|link| link.home == here);
                links.remove(own.or(links.len().checked_sub(1))?)
            };
            if link.is_ready() {
                return Some(Connection::Http1(link));
            }
        }
    }

    fn lease(&self) -> Option<Lease> {
        self.kept().channels.iter_mut().find_map(Channel::lease)
    }

    /// Keeps a connection whose call has ended, if it can take another.
    pub fn put(&self, mut link: Box<Link>) {
        if link.is_ready() {
            link.idle_for = Duration::ZERO;
            self.kept().links.push(link);
        }
    }

    /// With `may_share`, it settles for an HTTP/2 connection that another call has just opened.
    pub async fn connect(
        self: &Arc<Self>,
        needs: Needs,
        may_share: bool,
    ) -> Result<Connection, ForwardError> {
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self)))));
        let opened =
            timeout(self.connect_timeout, self.open(self.version_for(needs), may_share)).await;
        opened.map_err(|_| Failure::ConnectTimeout)?
    }

    async fn open(
        &self,
        version: HttpVersion,
        may_share: bool,
    ) -> Result<Connection, ForwardError> {
        let mut turn = None;
        if may_share && self.expects_http2(version) {
            turn = Some(self.opening.lock().await).filter(|_| self.expects_http2(version));
            if let Some(lease) = self.lease() {
                return Ok(Connection::Http2(lease));
            }
        }
        let (transport, is_http2) = self.connector.connect(version).await?;
        if version == HttpVersion::Auto {
            self.chose_http1.store(!is_http2, Relaxed);
        }
        if !is_http2 {
            return Ok(Connection::Http1(Link::new(transport).await?));
        }
        let (channel, lease) = Channel::new(transport).await?;
        self.kept().channels.push(channel);
        drop(turn);
        Ok(Connection::Http2(lease))
    }
}

/// Drops the connections that have closed or gone unused, for as long as there is a pool.
async fn sweep(pool: Weak<Pool>) {
    loop {
        sleep(SWEEP).await;
        let Some(pool) = pool.upgrade() else { return };
        let Kept { links, channels } = &mut *pool.kept();
        let is_fresh = |idle_for: &mut Duration| {
            *idle_for += SWEEP;
            *idle_for <= pool.idle_timeout
        };
        links.retain_mut(|link| is_fresh(&mut link.idle_for) && link.is_ready());
        channels.retain_mut(|channel| {
            channel.is_open() && (channel.calls() > 0 || is_fresh(&mut channel.idle_for))
        });
    }
}
