//! An event stream that was opened outside any session. If its first event names an endpoint, it is
//! a session of the HTTP+SSE transport: it carries the answers to the client's calls, and the gate
//! puts its own between the server's events.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt};
use http::{
    Response,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
};
use http_body_util::{BodyDataStream, BodyExt};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    body::{Body, BoxError},
    legacy_session::{Endpoint, OwnEvent},
    options::MapUrl,
    replies::Replies,
    sessions::Sessions,
};
use crate::ledger::IdSpace;

/// A first event that is longer than this names no endpoint: servers take no longer URL.
const LONGEST_ENDPOINT_EVENT: usize = 16 << 10;

pub(super) struct SessionStream {
    server: BodyDataStream<Body>,
    sessions: Arc<Sessions>,
    map_endpoint: Option<MapUrl>,
    /// What has come of the first event, until that is whole.
    opening: Option<BytesMut>,
    session: Option<OpenSession>,
}

struct OpenSession {
    endpoint: Endpoint,
    space: IdSpace,
    own_events: UnboundedReceiver<OwnEvent>,
    replies: Replies,
}

impl SessionStream {
    pub fn wrap(
        mut response: Response<Body>,
        sessions: Arc<Sessions>,
        map_endpoint: Option<MapUrl>,
    ) -> Response<Body> {
        if response.headers().contains_key(CONTENT_ENCODING) {
            return response;
        }
        response.headers_mut().remove(CONTENT_LENGTH);
        response.map(|body| {
            let (server, opening) = (body.into_data_stream(), Some(BytesMut::new()));
            Body::from_stream(Self { server, sessions, map_endpoint, opening, session: None })
        })
    }

    /// Takes the server's next bytes, and returns those that may go to the client now.
    fn read(&mut self, mut data: Bytes) -> Bytes {
        if let Some(opening) = self.opening.take() {
            data = self.read_opening(opening, &data);
        }
        if let Some(OpenSession { space, replies, .. }) = &mut self.session {
            for message in replies.feed(&data) {
                self.sessions.lock().ledger.heard(*space, &message);
            }
        }
        data
    }

    fn read_opening(&mut self, mut unread: BytesMut, data: &[u8]) -> Bytes {
        unread.extend_from_slice(data);
        let mut passed = BytesMut::new();
        while let Some(length) = event_length(&unread) {
            let event = unread.split_to(length);
            let text = String::from_utf8_lossy(&event);
            // A comment may come first, to keep the connection alive.
            let Some(url) = field(&text, "data") else {
                passed.extend_from_slice(&event);
                continue;
            };
            let mapped = (field(&text, "event") == Some("endpoint")).then(|| self.open(url));
            match mapped.flatten() {
                Some(local) => passed.extend(format!("event: endpoint\ndata: {local}\n\n").bytes()),
                None => passed.extend_from_slice(&event),
            }
            passed.extend_from_slice(&unread);
            return passed.freeze();
        }
        if unread.len() > LONGEST_ENDPOINT_EVENT {
            passed.extend_from_slice(&unread);
        } else {
            self.opening = Some(unread);
        }
        passed.freeze()
    }

    /// Opens the session, and returns the URL to give the client in place of `url`, if any.
    fn open(&mut self, url: &str) -> Option<String> {
        let endpoint = Endpoint::parse(url);
        let space = IdSpace::LegacySession(self.sessions.fresh_number());
        let own_events = self.sessions.lock().legacy.open(endpoint.clone(), space);
        let replies = Replies::of_events();
        self.session = Some(OpenSession { endpoint, space, own_events, replies });
        self.map_endpoint.as_ref().and_then(|map| map(url))
    }
}

/// The length of the first event with the empty line that ends it, if it is whole.
fn event_length(text: &[u8]) -> Option<usize> {
    let at = text.windows(2).position(|pair| matches!(pair, b"\n\n" | b"\r\r" | b"\n\r"))?;
    Some(at + 2 + usize::from(text[at + 1..].starts_with(b"\r\n")))
}

fn field<'a>(event: &'a str, name: &str) -> Option<&'a str> {
    let mut lines = event.trim_start_matches('\u{feff}').split(['\r', '\n']);
    lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

impl Stream for SessionStream {
    type Item = Result<Bytes, BoxError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(session) = self.session.as_mut().filter(|it| it.replies.is_between_events())
                && let Poll::Ready(Some((event, _room))) = session.own_events.poll_recv(cx)
            {
                return Poll::Ready(Some(Ok(event)));
            }
            match ready!(self.server.poll_next_unpin(cx)) {
                Some(Ok(data)) => match self.read(data) {
                    passed if passed.is_empty() => {}
                    passed => return Poll::Ready(Some(Ok(passed))),
                },
                // A client drops an event that is not whole, so what was held back is no loss.
                end => return Poll::Ready(end),
            }
        }
    }
}

impl Drop for SessionStream {
    fn drop(&mut self) {
        if let Some(OpenSession { endpoint, space, .. }) = self.session.take() {
            let mut state = self.sessions.lock();
            state.legacy.close(&endpoint, space);
            state.end_session(space);
        }
    }
}
