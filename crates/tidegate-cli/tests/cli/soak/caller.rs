//! One call: what the dependency is to do, when the caller leaves, and what came of it.

use std::{net::SocketAddr, time::Duration};

use fastrand::Rng;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

use super::upstream::BODY;
use crate::harness::soon;

/// With their odds. A stall holds a slot for all of `call_timeout`, so it is rare.
const ACTS: &[(&str, u32)] = &[
    ("answer", 600),
    ("stream", 250),
    ("fail", 30),
    ("quota", 20),
    ("garble", 20),
    ("reset", 40),
    ("stream-reset", 36),
    ("stall", 2),
    ("stream-stall", 2),
];

const LEAVES: &[(Leaves, u32)] = &[
    (Leaves::Never, 70),
    (Leaves::InTheHead, 4),
    (Leaves::InTheBody, 4),
    (Leaves::BeforeTheAnswer, 16),
    (Leaves::InTheAnswer, 6),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Leaves {
    Never,
    InTheHead,
    InTheBody,
    /// While it waits or while it runs, as chance has it.
    BeforeTheAnswer,
    InTheAnswer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The dependency's whole answer came.
    Answered,
    /// A gate refused it.
    Refused,
    /// The proxy told of the dependency's failure, or of the deadline.
    Failed,
    Left,
}

#[derive(Debug)]
pub struct Call {
    id: u64,
    act: &'static str,
    work: u64,
    tenant: u8,
    deadline: Option<u64>,
    leaves: Leaves,
    after: Duration,
    by_reset: bool,
}

fn pick<T: Copy>(rng: &mut Rng, odds: &[(T, u32)]) -> T {
    let mut roll = rng.u32(..odds.iter().map(|(_, odds)| odds).sum::<u32>());
    let found = odds
        .iter()
        .find(|(_, odds)| roll.checked_sub(*odds).inspect(|rest| roll = *rest).is_none());
    found.unwrap().0
}

impl Call {
    pub fn new(id: u64, rng: &mut Rng) -> Self {
        Self {
            id,
            act: pick(rng, ACTS),
            work: rng.u64(5..60),
            tenant: rng.u8(..8),
            deadline: (rng.u8(..10) == 0).then(|| rng.u64(10..200)),
            leaves: pick(rng, LEAVES),
            after: Duration::from_millis(rng.u64(..80)),
            by_reset: rng.bool(),
        }
    }

    pub async fn make(self, proxy: SocketAddr) -> Outcome {
        let Self { id, act, work, tenant, .. } = self;
        let deadline =
            self.deadline.map_or(String::new(), |ms| format!("tidegate-timeout: {ms}ms\r\n"));
        let request = format!(
            "POST /{act}/{work}/{id} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{deadline}\
             authorization: Bearer {tenant}\r\ncontent-length: {}\r\n\r\n{BODY}",
            BODY.len()
        );
        let sent = match self.leaves {
            Leaves::InTheHead => 30,
            Leaves::InTheBody => request.len() - 5,
            _ => request.len(),
        };
        let mut stream = TcpStream::connect(proxy).await.unwrap();
        stream.write_all(&request.as_bytes()[..sent]).await.unwrap();
        let mut answer = Vec::new();
        match self.leaves {
            Leaves::Never => {
                // A stream that is cut may end in a reset.
                drop(soon(&request, stream.read_to_end(&mut answer)).await);
                return self.judge(&String::from_utf8(answer).unwrap());
            }
            Leaves::InTheAnswer => drop(soon(&request, stream.read_u8()).await),
            _ => sleep(self.after).await,
        }
        if self.by_reset {
            stream.set_zero_linger().unwrap();
        }
        Outcome::Left
    }

    fn judge(&self, answer: &str) -> Outcome {
        let is_cut =
            self.act.starts_with("stream-") || (self.act == "stream" && self.deadline.is_some());
        let heads = answer.matches("HTTP/1.1 ").count();
        assert_eq!(heads, 1, "{self:?} got {answer:?}");
        let is_whole = answer.ends_with("\r\n\r\ndone") || answer.ends_with("done\r\n0\r\n\r\n");
        match (&answer[9..12], self.act) {
            ("503" | "429", _) if answer.contains("tidegate-reason: ") => Outcome::Refused,
            ("200", "answer" | "stream") if is_whole => Outcome::Answered,
            ("500", "fail") | ("429", "quota") => Outcome::Answered,
            ("200", _) if is_cut && !answer.ends_with("0\r\n\r\n") => Outcome::Failed,
            ("502", "garble" | "reset" | "stream-reset") | ("504", "stall") => Outcome::Failed,
            ("504", _) if self.deadline.is_some() => Outcome::Failed,
            _ => panic!("{self:?} got {answer:?}"),
        }
    }
}
