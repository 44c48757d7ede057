//! The sessions of the HTTP+SSE transport (revision 2024-11-05).
//!
//! A client opens one event stream, whose first event names the endpoint to post messages to. A POST
//! is only accepted, and its answer comes on that stream. So must the gate's own answers.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use http::Uri;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::ledger::IdSpace;

/// The bytes of the gate's own events that one client may leave unread: a hundred rejections.
const OWN_ROOM: usize = 64 << 10;
/// What all clients may leave unread beyond that: many full queues that are refused at once.
const SHARED_ROOM: usize = 16 << 20;

/// One of the gate's own events, and the room that it takes until it is read.
pub(super) type OwnEvent = (Bytes, OwnedSemaphorePermit);

/// The way to a session's event stream.
#[derive(Clone)]
pub(super) struct LegacySession {
    pub space: IdSpace,
    events: mpsc::UnboundedSender<OwnEvent>,
    rooms: [Arc<Semaphore>; 2],
}

impl LegacySession {
    /// Puts an event on the stream, unless the client has left too many unread.
    pub fn tell(&self, event: Bytes) {
        let size = u32::try_from(event.len()).unwrap_or(u32::MAX);
        let room = self.rooms.iter().find_map(|it| it.clone().try_acquire_many_owned(size).ok());
        match room {
            Some(room) => drop(self.events.send((event, room))),
            None => tracing::warn!("dropped an answer to an MCP client that reads nothing"),
        }
    }
}

/// The URL that a session's messages are posted to.
#[derive(Clone, Debug)]
pub(super) struct Endpoint {
    /// As much of the path's end as the server has named, without a trailing slash.
    path: String,
    query: String,
}

impl Endpoint {
    /// Reads a URL, which may be relative to the stream's.
    pub fn parse(url: &str) -> Self {
        let url = url.split('#').next().unwrap_or_default();
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let path = match path.split_once("://") {
            Some((_, rest)) => rest.find('/').map_or("", |at| &rest[at..]),
            None => path.rsplit_once("./").map_or(path, |(_, after_dots)| after_dots),
        };
        Self { path: path.trim_end_matches('/').into(), query: query.into() }
    }

    /// Either path may have a prefix that a proxy adds or strips on the way.
    fn has_path(&self, path: &str) -> bool {
        let path = path.trim_end_matches('/');
        path.ends_with(&self.path) || (!path.is_empty() && self.path.ends_with(path))
    }
}

/// The open sessions, by the query of their endpoint, which is where most servers name a session.
pub(super) struct LegacySessions {
    by_query: HashMap<String, Vec<(Endpoint, LegacySession)>>,
    shared_room: Arc<Semaphore>,
}

impl Default for LegacySessions {
    fn default() -> Self {
        Self { by_query: HashMap::new(), shared_room: Arc::new(Semaphore::new(SHARED_ROOM)) }
    }
}

impl LegacySessions {
    /// Returns the gate's own events for the session's stream.
    pub fn open(
        &mut self,
        endpoint: Endpoint,
        space: IdSpace,
    ) -> mpsc::UnboundedReceiver<OwnEvent> {
        let (events, receiver) = mpsc::unbounded_channel();
        let rooms = [Arc::new(Semaphore::new(OWN_ROOM)), self.shared_room.clone()];
        let sessions = self.by_query.entry(endpoint.query.clone()).or_default();
        sessions.push((endpoint, LegacySession { space, events, rooms }));
        receiver
    }

    pub fn close(&mut self, endpoint: &Endpoint, space: IdSpace) {
        let Some(sessions) = self.by_query.get_mut(&endpoint.query) else { return };
        sessions.retain(|(_, session)| session.space != space);
        if sessions.is_empty() {
            self.by_query.remove(&endpoint.query);
        }
    }

    /// A server that gives every client the same endpoint answers on its newest stream.
    pub fn find(&self, posted_to: &Uri) -> Option<&LegacySession> {
        let sessions = self.by_query.get(posted_to.query().unwrap_or_default())?;
        let found = sessions.iter().rfind(|(endpoint, _)| endpoint.has_path(posted_to.path()));
        found.map(|(_, session)| session)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_finds_its_session_however_the_server_wrote_the_endpoint() {
        let cases = [
            ("/messages/?session_id=a", "/messages/?session_id=a"),
            ("?sessionid=b", "/sse?sessionid=b"),
            ("../message?s=c", "/v1/message?s=c"),
            ("http://127.0.0.1:3001/message?s=d", "/message?s=d"),
            ("/outer/message?s=e", "/message?s=e"),
            ("/sessions/1/messages", "/sessions/1/messages"),
            ("/sessions/2/messages", "/sessions/2/messages/"),
        ];
        let mut sessions = LegacySessions::default();
        for (number, (url, _)) in (0..).zip(cases) {
            sessions.open(Endpoint::parse(url), IdSpace::LegacySession(number));
        }
        let find = |sessions: &LegacySessions, target: &str| {
            sessions.find(&target.parse().unwrap()).map(|session| session.space)
        };
        for stranger in ["/", "/mcp", "/messages/?session_id=z", "/other?session_id=a"] {
            assert_eq!(find(&sessions, stranger), None, "{stranger}");
        }
        for (number, (url, target)) in (0..).zip(cases) {
            assert_eq!(find(&sessions, target), Some(IdSpace::LegacySession(number)), "{url}");
            sessions.close(&Endpoint::parse(url), IdSpace::LegacySession(number));
        }
        assert!(sessions.by_query.is_empty());
    }

    #[test]
    fn unread_events_are_bounded_and_one_client_cannot_take_anothers_own_room() {
        let mut sessions = LegacySessions::default();
        let mut told = |number: u64, bytes: usize| {
            let url = format!("/m?{number}");
            let unread = sessions.open(Endpoint::parse(&url), IdSpace::LegacySession(number));
            let session = sessions.find(&url.parse().unwrap()).unwrap();
            (0..bytes >> 10).for_each(|_| session.tell(Bytes::from_static(&[0; 1024])));
            unread
        };
        let (deaf, other) = (told(1, 2 * SHARED_ROOM), told(2, 2 * OWN_ROOM));
        assert_eq!([deaf.len() << 10, other.len() << 10], [OWN_ROOM + SHARED_ROOM, OWN_ROOM]);
    }
}
