//! Sending a call to an upstream, on a kept connection or a new one.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::Either;
use http::{Request, Response};
use hyper::body::Body as _;
use tidegate_http::HalfClose;
use tokio::time::Instant;

use super::{
    Needs, Upstream,
    attempt::{Unanswered, copy_head},
    http1::Leaving,
    pool::{Connection, ConnectionPool},
    settings::PoolKey,
};
use crate::{Body, ForwardError, failure::Failure};

/// A close that crossed our request on the wire is seen within a round trip, and this is longer
/// than any. A later one came from a server that had the call.
const CROSSING: Duration = Duration::from_secs(1);

/// A proxy's pools. Each lasts as long as a route or a running call uses it.
#[derive(Default)]
pub(crate) struct ConnectionPools(HashMap<PoolKey, Weak<ConnectionPool>>);

impl ConnectionPools {
    /// A client with the connections that are already open to `upstream`, if there are any.
    pub fn client(&mut self, upstream: &Upstream) -> Client {
        let known = self.0.entry(upstream.pool_key()).or_default();
        let pool = known.upgrade().unwrap_or_else(|| {
            upstream.connector().announce();
            Arc::new(ConnectionPool::new(upstream.options().clone()))
        });
        *known = Arc::downgrade(&pool);
        Client(Arc::new(Parts { upstream: upstream.clone(), pool }))
    }

    pub fn forget_unused(&mut self) {
        self.0.retain(|_, pool| pool.strong_count() > 0);
    }
}

/// An upstream and its connections.
#[derive(Clone)]
pub(crate) struct Client(Arc<Parts>);

struct Parts {
    upstream: Upstream,
    pool: Arc<ConnectionPool>,
}

impl Client {
    /// Lets `signal` half-close the connection that `request` is sent on, if that is HTTP/1.1.
    pub fn allow_half_close(&self, request: &mut Request<Body>, signal: &HalfClose) {
        let hangs_up = self.0.pool.hangs_up.clone();
        request.extensions_mut().insert(Leaving { signal: signal.clone(), hangs_up });
    }

    /// Sends a call, giving up on an upstream that says nothing for `patience`.
    ///
    /// A kept connection may turn out to have been closed. The call then goes once more, on a new
    /// one, if it is known not to have started, or is a safe request with no body.
    pub fn send(
        &self,
        mut request: Request<Body>,
        needs: Needs,
        patience: Duration,
    ) -> impl Future<Output = Result<Response<Body>, ForwardError>> + use<> {
        request.body_mut().stop_counting();
        // The request is handed over here, so that the future need not carry it.
        let (client, now) = (self.clone(), Instant::now());
        let is_repeatable = request.method().is_safe() && request.body().is_end_stream();
        let (mut copy, mut idle) = (None, None);
        let half_close = request.extensions().get().map(|it: &Leaving| it.signal.clone());
        let sent = match self.0.pool.take(&self.0.upstream, needs, is_repeatable, now) {
            Some(kept) => {
                copy = is_repeatable.then(|| Box::new(copy_head(&request)));
                if let Connection::Http1(connection) = &kept {
                    idle = Some(connection.idle);
                }
                Ok(self.send_on(kept, request, patience))
            }
            None => Err(Box::new(request)),
        };
        async move {
            let failed = match sent {
                Ok(sent) => match sent.await {
                    Ok(response) => return Ok(response),
                    Err(failed) => failed,
                },
                Err(request) => {
                    return Box::pin(client.send_afresh(request, needs, patience)).await;
                }
            };
            let crossed = failed.error.failure() == Failure::Closed
                && now.elapsed() < CROSSING
                && !half_close.is_some_and(|signal| signal.was_sent());
            let repeat =
                copy.filter(|_| crossed).map(|head| Box::new(head.map(|()| Body::empty())));
            let (is_unstarted, again) = (failed.unstarted.is_some(), failed.unstarted.or(repeat));
            if let Some(idle) = idle.filter(|_| crossed) {
                client.0.pool.note_crossing(&client.0.upstream, &idle, now, again.is_none());
            }
            let sent =
                Box::pin(client.send_afresh(again.ok_or(failed.error)?, needs, patience)).await;
            // A safe request may have run the first time.
            sent.map_err(|error| if is_unstarted { error } else { error.unsent(false) })
        }
    }

    /// A burst shares a new HTTP/2 connection before the server has said how many calls that may
    /// carry. A call that it refuses gets a connection of its own.
    async fn send_afresh(
        self,
        request: Box<Request<Body>>,
        needs: Needs,
        patience: Duration,
    ) -> Result<Response<Body>, ForwardError> {
        let Parts { upstream, pool } = &*self.0;
        let connection =
            pool.connect(upstream, needs, true).await.map_err(|error| error.unsent(true))?;
        let request = match self.send_on(connection, *request, patience).await {
            Ok(response) => return Ok(response),
            Err(failed) => failed.unstarted.ok_or(failed.error)?,
        };
        let connection =
            pool.connect(upstream, needs, false).await.map_err(|error| error.unsent(true))?;
        self.send_on(connection, *request, patience).await.map_err(|failed| failed.error)
    }

    fn send_on(
        &self,
        connection: Connection,
        request: Request<Body>,
        patience: Duration,
    ) -> impl Future<Output = Result<Response<Body>, Box<Unanswered>>> + use<> {
        let Parts { upstream, pool } = &*self.0;
        match connection {
            Connection::Http1(connection) => {
                let pool = upstream.options().reuse.then(|| pool.clone());
                let keep = pool.map(|pool| move |connection| pool.put(connection));
                Either::Left(connection.send(request, keep, patience))
            }
            Connection::Http2(slot) => {
                Either::Right(Box::pin(slot.send(request, upstream.clone(), patience)))
            }
        }
    }
}
