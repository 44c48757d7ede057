//! One call: what the dependency is to do, when the caller leaves, and what came of it.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use fastrand::Rng;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

use crate::{harness::soon, mcp::rig};

/// A proxy's process as its callers see it.
#[derive(Clone)]
pub struct Target {
    pub address: SocketAddr,
    /// Set just before the process is killed.
    pub is_killed: Arc<AtomicBool>,
}

/// With their odds. A stall holds a slot for all of `call_timeout`, so it is rare, as are the
/// long calls. A tool is called through MCP.
const ACTS: &[(&str, u32)] = &[
    ("answer", 600),
    ("stream", 250),
    ("fail", 30),
    ("quota", 20),
    ("garble", 20),
    ("reset", 40),
    ("stream-reset", 36),
    ("tool", 15),
    ("long", 3),
    ("late-stream", 2),
    ("stall", 2),
    ("stream-stall", 2),
];

/// Longer than the lease, and shorter than `call_timeout`.
const LONG_CALL_MS: u64 = 2400;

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
    /// By an MCP cancellation, before it closes its connection.
    ByCancelling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The dependency's whole answer came.
    Answered,
    /// A gate refused it.
    Refused,
    /// The proxy told of the dependency's failure or of the deadline, or was killed.
    Failed,
    Left,
    Cancelled,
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
    /// Whether a tool is called under revision 2026-07-28, in which leaving cancels it.
    is_modern: bool,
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
        let act = pick(rng, ACTS);
        let work = match act {
            "long" | "late-stream" => LONG_CALL_MS,
            "tool" => rng.u64(250..300),
            _ => rng.u64(5..60),
        };
        Self {
            id,
            act,
            work,
            tenant: rng.u8(..8),
            deadline: (rng.u8(..10) == 0).then(|| rng.u64(10..200)),
            leaves: if act == "tool" && rng.bool() {
                Leaves::ByCancelling
            } else {
                pick(rng, LEAVES)
            },
            after: Duration::from_millis(rng.u64(..work.max(80))),
            by_reset: rng.bool(),
            is_modern: rng.bool(),
        }
    }

    /// A long call whose caller stays.
    pub fn long(id: u64, rng: &mut Rng) -> Self {
        let (act, work) = ("long", LONG_CALL_MS);
        Self { act, work, deadline: None, leaves: Leaves::Never, ..Self::new(id, rng) }
    }

    fn request(&self, body: &str) -> String {
        let Self { id, act, work, tenant, .. } = self;
        let deadline =
            self.deadline.map_or(String::new(), |ms| format!("tidegate-timeout: {ms}ms\r\n"));
        format!(
            "POST /{act}/{work}/{id} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{deadline}\
             mcp-session-id: {id}\r\nauthorization: Bearer {tenant}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    pub async fn make(self, proxy: Target) -> Outcome {
        let talked = self.talk(proxy.address).await;
        match (talked, self.leaves) {
            _ if proxy.is_killed.load(SeqCst) => Outcome::Failed,
            (answer, Leaves::Never) => self.judge(&answer.unwrap()),
            (said, Leaves::ByCancelling) => said.map(|_| Outcome::Cancelled).unwrap(),
            (said, _) => said.map(|_| Outcome::Left).unwrap(),
        }
    }

    /// Returns the answer, if the caller stays for it.
    async fn talk(&self, proxy: SocketAddr) -> std::io::Result<String> {
        let call = rig::call(1, "t");
        let request =
            self.request(&if self.is_modern { rig::modern(call) } else { call }.to_string());
        let sent = match self.leaves {
            Leaves::InTheHead => 30,
            Leaves::InTheBody => request.len() - 5,
            _ => request.len(),
        };
        let mut stream = TcpStream::connect(proxy).await?;
        stream.write_all(&request.as_bytes()[..sent]).await?;
        let mut answer = Vec::new();
        match self.leaves {
            Leaves::Never => {
                // A stream that is cut may end in a reset.
                drop(soon(&request, stream.read_to_end(&mut answer)).await);
                return Ok(String::from_utf8(answer).unwrap());
            }
            Leaves::InTheAnswer => drop(soon(&request, stream.read_u8()).await),
            _ => sleep(self.after).await,
        }
        if self.leaves == Leaves::ByCancelling {
            let mut second = TcpStream::connect(proxy).await?;
            second.write_all(self.request(&rig::cancel(1).to_string()).as_bytes()).await?;
            soon("the cancellation", second.read_to_end(&mut answer)).await?;
        }
        if self.by_reset {
            stream.set_zero_linger()?;
        }
        Ok(String::new())
    }

    fn judge(&self, answer: &str) -> Outcome {
        let is_cut = self.act.starts_with("stream-")
            || (self.act.ends_with("stream") && self.deadline.is_some());
        let heads = answer.matches("HTTP/1.1 ").count();
        assert_eq!(heads, 1, "{self:?} got {answer:?}");
        let is_whole = answer.ends_with("\r\n\r\ndone") || answer.ends_with("done\r\n0\r\n\r\n");
        match (&answer[9..12], self.act) {
            ("503" | "429", _) if answer.contains("tidegate-reason: ") => Outcome::Refused,
            ("200", "tool") if answer.contains("tidegate/rejection") => Outcome::Refused,
            ("200", "tool") if answer.ends_with(r#""done"}"#) => Outcome::Answered,
            ("200", "answer" | "long" | "stream" | "late-stream") if is_whole => Outcome::Answered,
            ("500", "fail") | ("429", "quota") => Outcome::Answered,
            ("200", _) if is_cut && !answer.ends_with("0\r\n\r\n") => Outcome::Failed,
            ("502", "garble" | "reset" | "stream-reset") | ("504", "stall") => Outcome::Failed,
            ("504", _) if self.deadline.is_some() => Outcome::Failed,
            _ => panic!("{self:?} got {answer:?}"),
        }
    }
}
