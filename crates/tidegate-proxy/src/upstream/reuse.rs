//! When a kept HTTP/1.1 connection is safe for a call that cannot be repeated.
//!
//! A server may close an idle connection at any moment. If our POST crosses that close on the wire,
//! nothing shows whether it was read, so it cannot be sent again and is lost. But servers close by
//! habit: llama.cpp straight after each stream, uvicorn and Node after five idle seconds.
//!
//! So a POST takes a connection only if an earlier one, after the same kind of answer, was seen to
//! stay open for clearly longer than this one has been idle. That evidence comes from watching idle
//! connections, and puts no call at risk.
//!
//! If a call is lost all the same, POSTs never again take a connection that is half as old or older
//! after that kind of answer. If the lost call's connection was under half a second old, they take
//! none at all. The pool forgets this, with everything else here, when the server restarts.

use std::time::Duration;

use http::{HeaderMap, HeaderName, StatusCode};
use tokio::time::Instant;

static KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

/// How long before a server's close a request must leave us: time for a busy server to get to it.
const MARGIN: Duration = Duration::from_millis(250);
/// The most connections that must stay open to outweigh those that were closed at once.
const MOST_DOUBT: u8 = 4;

/// The kinds of answer after which servers behave differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AnswerKind {
    Sized,
    Streamed,
    Error,
}

/// What is known of one idle connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Idle {
    /// When its last answer ended. The pool sets this as it takes the connection back.
    pub since: Instant,
    after: AnswerKind,
    /// The server's own `Keep-Alive: timeout`, in seconds.
    stated_timeout: Option<u32>,
    /// Its age when it was last seen open.
    age_seen_open: Duration,
    /// How long connecting took, which is at least a round trip.
    round_trip: Duration,
}

impl Idle {
    pub fn new(round_trip: Duration) -> Self {
        let (since, after) = (Instant::now(), AnswerKind::Sized);
        Self { since, after, stated_timeout: None, age_seen_open: Duration::ZERO, round_trip }
    }

    /// Notes the head of the answer after which the connection will next be idle.
    pub fn note_answer(&mut self, status: StatusCode, headers: &HeaderMap, is_sized: bool) {
        self.after = match (status.as_u16(), is_sized) {
            (_, false) => AnswerKind::Streamed,
            (400.., true) => AnswerKind::Error,
            (_, true) => AnswerKind::Sized,
        };
        self.age_seen_open = Duration::ZERO;
        // Some servers state it only in a connection's first answer.
        self.stated_timeout = stated_timeout(headers).or(self.stated_timeout);
    }

    /// How old the connection may be, by the server's clock, when a request that we send at the
    /// age `age` is read. The two clocks start half a round trip apart, and timers are not exact.
    fn age_on_arrival(&self, age: Duration) -> Duration {
        age + age / 10 + self.round_trip + MARGIN
    }

    /// Whether a request sent now would come too close to the timeout that the server stated.
    pub fn has_expired(&self, now: Instant) -> bool {
        let stated = self.stated_timeout.map(|seconds| Duration::from_secs(seconds.into()));
        stated.is_some_and(|stated| self.age_on_arrival(now - self.since) > stated)
    }

    /// Until when it is worth watching, to show that connections can be used again at once.
    pub fn watch_until(&self) -> Instant {
        self.since + self.age_on_arrival(MARGIN)
    }
}

fn stated_timeout(headers: &HeaderMap) -> Option<u32> {
    let lines = headers.get_all(&KEEP_ALIVE).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split([',', ';'])).find_map(|parameter| {
        let (name, value) = parameter.split_once('=')?;
        let whole_seconds = value.trim().trim_matches('"').split('.').next()?;
        name.trim().eq_ignore_ascii_case("timeout").then(|| whole_seconds.parse().ok())?
    })
}

/// What one upstream has been seen to do with idle connections, for each [`AnswerKind`].
#[derive(Default)]
pub(super) struct ReusePolicy([Evidence; 3]);

#[derive(Default)]
struct Evidence {
    /// The greatest age at which a connection was open, unless a younger one has closed since.
    stays_open_for: Duration,
    /// How many more connections must stay open before any counts as evidence, after some were
    /// closed at once. A server that always closes can be late with it now and then.
    doubt: u8,
    /// The age from which no connection is used, because a call was lost.
    forbidden_from: Option<Duration>,
    is_being_watched: bool,
}

impl ReusePolicy {
    fn evidence(&mut self, idle: &Idle) -> &mut Evidence {
        &mut self.0[idle.after as usize]
    }

    /// Whether a call that cannot be repeated may be sent on this connection now, by what
    /// has been seen. For the timeout that the server stated, ask [`Idle::has_expired`] as well.
    pub fn is_safe(&self, idle: &Idle, now: Instant) -> bool {
        let proven = self.0[idle.after as usize].stays_open_for;
        idle.age_on_arrival(now - idle.since) <= proven && !self.is_forbidden(idle, now)
    }

    pub fn is_forbidden(&self, idle: &Idle, now: Instant) -> bool {
        self.0[idle.after as usize].forbidden_from.is_some_and(|age| now - idle.since >= age)
    }

    pub fn saw_open(&mut self, idle: &mut Idle, now: Instant) {
        let before = std::mem::replace(&mut idle.age_seen_open, now - idle.since);
        let evidence = self.evidence(idle);
        if evidence.doubt == 0 {
            evidence.stays_open_for = evidence.stays_open_for.max(idle.age_seen_open);
        } else if before < MARGIN && idle.age_seen_open >= MARGIN {
            // Once for each connection, however often it is looked at.
            evidence.doubt -= 1;
        }
    }

    pub fn saw_closed(&mut self, idle: &Idle) {
        let evidence = self.evidence(idle);
        evidence.stays_open_for = evidence.stays_open_for.min(idle.age_seen_open);
        if idle.age_seen_open < MARGIN {
            evidence.doubt = (evidence.doubt + 2).min(MOST_DOUBT);
        }
    }

    /// A call that was sent on this connection at `sent_at` met its close, and was lost.
    pub fn lost_call(&mut self, idle: &Idle, sent_at: Instant) {
        let half = (sent_at - idle.since) / 2;
        let age = if half < MARGIN { Duration::ZERO } else { half };
        let forbidden = &mut self.evidence(idle).forbidden_from;
        *forbidden = Some(forbidden.map_or(age, |earlier| earlier.min(age)));
    }

    /// Whether to keep this connection open, unused, to see what the server does with it. One for
    /// each kind of answer is enough. After a yes, call [`end_watch`](Self::end_watch).
    pub fn begin_watch(&mut self, idle: &Idle, now: Instant) -> bool {
        now < idle.watch_until()
            && !self.is_forbidden(idle, now)
            && !std::mem::replace(&mut self.evidence(idle).is_being_watched, true)
    }

    pub fn end_watch(&mut self, idle: &Idle) {
        self.evidence(idle).is_being_watched = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn idle(after: AnswerKind) -> Idle {
        Idle { after, ..Idle::new(Duration::from_millis(1)) }
    }

    fn at(idle: &Idle, ms: u64) -> Instant {
        idle.since + Duration::from_millis(ms)
    }

    fn see_open(policy: &mut ReusePolicy, mut idle: Idle, ms: u64) -> Idle {
        let now = at(&idle, ms);
        policy.saw_open(&mut idle, now);
        idle
    }

    #[test]
    fn a_connection_is_safe_only_well_within_what_its_kind_has_been_seen_to_last() {
        let (mut policy, sized) = (ReusePolicy::default(), idle(AnswerKind::Sized));
        assert!(!policy.is_safe(&sized, at(&sized, 0)));
        see_open(&mut policy, sized, 5000);
        assert!(policy.is_safe(&sized, at(&sized, 4000)));
        assert!(!policy.is_safe(&sized, at(&sized, 4700)));
        let streamed = idle(AnswerKind::Streamed);
        assert!(!policy.is_safe(&streamed, at(&streamed, 0)));

        let closed = see_open(&mut policy, sized, 1000);
        policy.saw_closed(&closed);
        assert!(policy.is_safe(&sized, at(&sized, 500)));
        assert!(!policy.is_safe(&sized, at(&sized, 1000)));
    }

    #[test]
    fn one_late_close_does_not_outweigh_those_that_came_at_once() {
        let (mut policy, streamed) = (ReusePolicy::default(), idle(AnswerKind::Streamed));
        policy.saw_closed(&streamed);
        [300, 400, 500].into_iter().fold(streamed, |late, ms| see_open(&mut policy, late, ms));
        for is_safe in [false, true] {
            see_open(&mut policy, streamed, 500);
            assert_eq!(policy.is_safe(&streamed, at(&streamed, 0)), is_safe);
        }
    }

    #[test]
    fn no_later_evidence_brings_back_a_situation_that_lost_a_call() {
        let (mut policy, sized) = (ReusePolicy::default(), idle(AnswerKind::Sized));
        policy.lost_call(&sized, at(&sized, 4000));
        see_open(&mut policy, sized, 30_000);
        assert!(policy.is_safe(&sized, at(&sized, 1900)));
        assert!(!policy.is_safe(&sized, at(&sized, 2000)));
        policy.lost_call(&sized, at(&sized, 100));
        assert!(!policy.is_safe(&sized, at(&sized, 0)));
    }

    #[test]
    fn a_stated_timeout_is_read_as_servers_write_it() {
        for (text, seconds) in [
            ("timeout=5", Some(5)),
            ("max=100, Timeout = \"15\"", Some(15)),
            ("timeout=2.5; max=3", Some(2)),
            ("timeout=-1", None),
            ("timeout=99999999999999999999", None),
            ("max=5", None),
        ] {
            let headers = HeaderMap::from_iter([(KEEP_ALIVE.clone(), text.parse().unwrap())]);
            assert_eq!(stated_timeout(&headers), seconds, "{text}");
        }
    }
}
