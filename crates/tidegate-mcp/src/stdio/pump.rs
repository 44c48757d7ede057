//! Moving bytes between the streams and the relay, and seeing the conversation to its end.
//!
//! The end has three steps. The server's input is closed; it is stopped, unless it exits in time;
//! and the client is given the last answers.

use std::{future::pending, io, pin::pin, time::Duration};

use futures_util::future::OptionFuture;
use tidegate::Gate;
use tidegate_http::DEFAULT_CALL_TIMEOUT;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{ChildStdin, ChildStdout},
    sync::oneshot,
    time::{Instant, sleep_until},
};

use super::{
    lines::Lines,
    outbox::Outbox,
    platform::streams,
    relay::Relay,
    server::{Ended, ServerProcess},
};
use crate::message::LARGEST_MESSAGE;

/// A side is not read while this much of what it sent is undelivered.
const BACKLOG: usize = 16 << 20;
/// Several times what a pipe holds at first.
const WIDEN_AT: usize = 256 << 10;
/// What the official clients allow a server between closing its input and SIGTERM.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// For the last bytes to pass, if whoever holds the other end of a stream has stalled.
const LAST_BYTES: Duration = Duration::from_millis(400);
/// How often the clocks above, and a client that has closed its side, are looked at.
const TICK: Duration = Duration::from_millis(25);

/// A stream that is read, until it ends.
struct Source<R> {
    stream: Option<R>,
    lines: Lines,
}

impl<R: AsyncRead + Unpin> Source<R> {
    fn new(stream: R) -> Self {
        Self { stream: Some(stream), lines: Lines::new(LARGEST_MESSAGE) }
    }

    /// Cancel-safe.
    async fn read(&mut self) {
        let Some(stream) = &mut self.stream else { return pending().await };
        if !matches!(stream.read_buf(&mut self.lines.space()).await, Ok(1..)) {
            self.stream = None;
            self.lines.end();
        }
    }
}

/// Writes to a stream until that fails. After that, what is meant for it is dropped. Cancel-safe.
async fn write(outbox: &mut Outbox, stream: &mut Option<impl tokio::io::AsyncWrite + Unpin>) {
    match stream {
        Some(open) => {
            if outbox.write(open).await.is_err() {
                *stream = None;
            }
        }
        None if outbox.is_empty() => pending().await,
        None => *outbox = Outbox::default(),
    }
}

pub(super) struct Pump {
    relay: Relay,
    gate: Gate,
    client: Source<streams::Input>,
    server: Source<ChildStdout>,
    to_client: Option<streams::Output>,
    to_server: Option<ChildStdin>,
    to_stderr: Option<tokio::io::Stderr>,
    widened: bool,
    signalled: bool,
    /// When the server could last be talked to, and when it last had reason to go on.
    cut_off: Option<(Instant, Instant)>,
    ended: Option<(Ended, Instant)>,
    /// Whether the requests that the server left open have had their errors.
    settled: bool,
}

impl Pump {
    pub fn new(
        gate: Gate,
        relay: Relay,
        client: (streams::Input, streams::Output),
        server: (ChildStdout, ChildStdin),
    ) -> Self {
        Self {
            gate,
            relay,
            client: Source::new(client.0),
            server: Source::new(server.0),
            to_client: Some(client.1),
            to_server: Some(server.1),
            to_stderr: Some(tokio::io::stderr()),
            widened: false,
            signalled: false,
            cut_off: None,
            ended: None,
            settled: false,
        }
    }

    pub async fn run(
        mut self,
        server: ServerProcess,
        signal: impl Future<Output = ()>,
    ) -> io::Result<Ended> {
        let mut signal = pin!(signal);
        let (stop, stopped) = oneshot::channel();
        let (mut stop, mut server_ended) = (Some(stop), pin!(server.run_until(stopped)));
        loop {
            let relay = &mut self.relay;
            let (to_client, to_server) = (relay.to_client.backlog(), relay.to_server.backlog());
            // Only our own answers can take the client's backlog this far.
            let may_read_client = to_server < BACKLOG && to_client < 2 * BACKLOG + LARGEST_MESSAGE;
            let may_read_server = to_client < BACKLOG || self.ended.is_some();
            let progress_due = relay.progress_due().filter(|_| to_client < BACKLOG);
            let ending =
                self.client.stream.is_none() || self.cut_off.is_some() || self.ended.is_some();

            tokio::select! {
                () = write(&mut relay.to_client, &mut self.to_client) => {}
                () = write(&mut relay.to_server, &mut self.to_server) => {}
                () = write(&mut relay.to_stderr, &mut self.to_stderr) => {}
                () = self.client.read(), if may_read_client => {}
                () = self.server.read(), if may_read_server => {}
                () = relay.queue.changed() => {}
                Some(()) = OptionFuture::from(progress_due.map(sleep_until)) => {
                    relay.report_progress();
                }
                () = &mut signal, if !self.signalled => self.signalled = true,
                ended = &mut server_ended, if self.ended.is_none() => {
                    self.ended = Some((ended?, Instant::now()));
                }
                () = async { sleep_until(Instant::now() + TICK).await }, if ending => {}
            }

            self.notice_leaving();
            self.relay_lines();
            if self.server_must_stop() {
                stop.take().map(|stop| stop.send(()));
            }
            if let Some(ended) = self.finished() {
                return Ok(ended);
            }
        }
    }

    /// A client that has only closed our input, as a shell pipeline does, still gets its answers.
    fn notice_leaving(&mut self) {
        if self.client.stream.is_none() && self.to_client.is_some() && streams::output_is_closed() {
            self.to_client = None;
        }
        if self.signalled || self.to_client.is_none() {
            self.gate.close();
            self.to_server = None;
        }
    }

    fn relay_lines(&mut self) {
        if !self.widened && self.client.lines.held().max(self.server.lines.held()) >= WIDEN_AT {
            self.widened = true;
            streams::widen(io::stdin());
            streams::widen(io::stdout());
            self.server.stream.iter().for_each(streams::widen);
            self.to_server.iter().for_each(streams::widen);
        }
        while let Some(line) = self.client.lines.next_line() {
            self.relay.client_said(line);
        }
        while let Some(line) = self.server.lines.next_line() {
            self.relay.server_said(line);
        }
        self.relay.start_admitted();
    }

    fn server_must_stop(&mut self) -> bool {
        let all_said = self.client.stream.is_none() && self.relay.has_delivered_all();
        if all_said || self.server.stream.is_none() {
            self.to_server = None;
        }
        if self.to_server.is_some() {
            return false;
        }
        let now = Instant::now();
        let (since, needed) = self.cut_off.get_or_insert((now, now));
        let can_answer = all_said && self.server.stream.is_some() && self.to_client.is_some();
        let call_timeout = self.gate.settings().call_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT);
        if can_answer && self.relay.awaits_answers() && now - *since < call_timeout {
            *needed = now;
        }
        self.signalled || now - *needed >= EXIT_GRACE
    }

    fn finished(&mut self) -> Option<Ended> {
        let (ended, at) = self.ended.as_ref()?;
        let overdue = at.elapsed() >= LAST_BYTES;
        if !self.settled && (self.server.stream.is_none() || overdue) {
            self.settled = true;
            self.server.stream = None;
            self.relay.server_ended(&ended.status.to_string());
        }
        let client_served = self.relay.to_client.is_empty() || (overdue && self.signalled);
        let done = self.settled && client_served && (self.relay.to_stderr.is_empty() || overdue);
        self.ended.take_if(|_| done).map(|(ended, _)| ended)
    }
}
