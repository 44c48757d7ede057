//! What becomes of each line. It does no I/O: lines go in, and come out in an [`Outbox`].

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use tidegate::Permit;
use tokio::time::Instant;

use super::{
    lines::Line,
    listing::ToolNameCheck,
    outbox::Outbox,
    queue::{CallQueue, Ticket},
    spoilt::SpoiltLine,
};
use crate::{
    ledger::{IdSpace, Ledger, RunningCall},
    message::{Id, LARGEST_MESSAGE, Message},
    progress::WaitProgress,
    reply::{self, Fault},
    tools::Tools,
};

/// The most calls that may wait for another with their id: as many as the default queue holds.
const MOST_AWAITING_ID: usize = 1024;
/// Noise beyond this is dropped while nobody reads our standard error.
const MOST_NOISE: usize = 4 << 20;

/// A gated call that the server does not have yet.
pub(super) struct QueuedCall {
    id: Id,
    message: Message,
    line: Bytes,
    progress: Option<WaitProgress>,
}

pub(super) struct Relay {
    pub to_client: Outbox,
    pub to_server: Outbox,
    pub to_stderr: Outbox,
    pub queue: CallQueue<QueuedCall>,
    queued: HashMap<Id, Ticket>,
    /// No waiting call is due a notice of progress before this.
    progress_due: Option<Instant>,
    /// Calls whose id another open call has. Each waits for that one's end before it goes to the
    /// gate, or their answers could not be told apart.
    awaiting_id: VecDeque<QueuedCall>,
    ledger: Ledger,
    name_check: ToolNameCheck,
    tools: Tools,
    /// Keys take turns, which changes the order, so a tool is a key only for a limit or a rate.
    keyed: bool,
    /// What every request is told once the server has ended.
    server_ended: Option<Fault>,
}

impl Relay {
    pub fn new(tools: Tools, on_unlisted: fn(&str, &[String])) -> Self {
        Self {
            to_client: Outbox::default(),
            to_server: Outbox::default(),
            to_stderr: Outbox::default(),
            queue: CallQueue::new(),
            queued: HashMap::new(),
            progress_due: None,
            awaiting_id: VecDeque::new(),
            ledger: Ledger::default(),
            name_check: ToolNameCheck::new(&tools, on_unlisted),
            keyed: tools.server().settings().restricts_keys(),
            tools,
            server_ended: None,
        }
    }

    /// Whether the server has been given all that the client sent.
    pub fn has_delivered_all(&self) -> bool {
        self.queued.is_empty() && self.awaiting_id.is_empty() && self.to_server.is_empty()
    }

    pub fn awaits_answers(&self) -> bool {
        self.ledger.unanswered().next().is_some()
    }

    pub fn client_said(&mut self, Line { bytes, mut scan }: Line) {
        let Some(line) = bytes else { return self.refuse(&scan.messages, &Fault::too_large()) };
        let text = line.trim_ascii();
        if text.is_empty() {
            return;
        }
        // Python and Java end a line there too, and might find a call in one of the parts.
        if memchr::memchr(b'\r', text).is_some() {
            return self.refuse(&scan.messages, &Fault::invalid("it holds a carriage return"));
        }
        if let Err(fault) = scan.vet(&line) {
            return self.refuse(&scan.messages, &fault);
        }

        if !scan.is_batch {
            self.route(scan.messages.remove(0), line);
        } else if self.server_ended.is_some() || scan.must_be_split() {
            for message in scan.messages {
                let part = Bytes::copy_from_slice(&line[message.span.clone()]);
                self.route(message, part);
            }
        } else {
            self.deliver(&scan.messages, line, None);
        }
    }

    fn route(&mut self, message: Message, line: Bytes) {
        if let Some(fault) = &self.server_ended {
            return message.request_id().map_or((), |id| self.to_client.push(fault.to(Some(id))));
        }
        if let Some(flaw) = message.flaw() {
            return self.refuse(&[message], &Fault::invalid(flaw));
        }
        if let Some((id, _)) = message.call().filter(|(_, tool)| self.tools.gate(tool).is_some()) {
            let (id, progress) = (id.clone(), WaitProgress::of(&message));
            self.take(QueuedCall { id, message, line, progress });
        } else if let Some(id) = message.cancels().cloned() {
            match self.queued.remove(&id) {
                Some(ticket) => self.queue.remove(ticket),
                None => self.deliver(&[message], line, None),
            }
            self.free(&id);
        } else {
            self.deliver(&[message], line, None);
        }
        self.start_admitted();
    }

    fn is_taken(&self, id: &Id) -> bool {
        self.queued.contains_key(id) || self.ledger.is_running(IdSpace::Global, id)
    }

    fn take(&mut self, call: QueuedCall) {
        if !self.is_taken(&call.id) {
            return self.join(call);
        }
        let bytes: usize = self.awaiting_id.iter().map(|call| call.line.len()).sum();
        if self.awaiting_id.len() < MOST_AWAITING_ID && bytes + call.line.len() <= LARGEST_MESSAGE {
            self.awaiting_id.push_back(call);
        } else {
            self.refuse(&[call.message], &Fault::invalid("too many open calls share an id"));
        }
    }

    fn join(&mut self, call: QueuedCall) {
        let tool = call.message.tool.as_deref().unwrap_or_default();
        let gate = self.tools.gate(tool).expect("only a gated call is queued");
        let request = self.tools.request(tool, call.line.len()).expect("its tool has a gate");
        let due = call.progress.as_ref().map(WaitProgress::due);
        self.progress_due = self.progress_due.into_iter().chain(due).min();
        let (request, lane) =
            if self.keyed { (request.key(tool), tool) } else { (request, gate.name()) };
        let (id, lane) = (call.id.clone(), lane.into());
        self.queued.insert(id, self.queue.push(call, lane, request.join()));
    }

    /// When to call [`report_progress`](Self::report_progress).
    pub fn progress_due(&self) -> Option<Instant> {
        self.progress_due
    }

    /// Tells the client of each waiting call that is due a notice.
    pub fn report_progress(&mut self) {
        // Calls that are due at nearly the same time share one pass over the queue.
        let soon = Instant::now() + Duration::from_secs(1);
        self.progress_due = None;
        for ticket in self.queued.values() {
            let call = self.queue.get_mut(*ticket);
            let Some(progress) = call.and_then(|call| call.progress.as_mut()) else { continue };
            if progress.due() <= soon {
                self.to_client.push(progress.still_waiting());
            }
            self.progress_due = self.progress_due.into_iter().chain([progress.due()]).min();
        }
    }

    /// Lets the next call with this id go to the gate, if the id is now free.
    fn free(&mut self, id: &Id) {
        if let Some(next) = self.awaiting_id.iter().position(|call| call.id == *id)
            && !self.is_taken(id)
            && let Some(call) = self.awaiting_id.remove(next)
        {
            self.join(call);
        }
    }

    /// Sends on or answers each call that the gate has decided.
    pub fn start_admitted(&mut self) {
        while let Some((QueuedCall { id, message, line, progress }, answer)) = self.queue.pop() {
            self.queued.remove(&id);
            match answer {
                Ok(permit) => {
                    if let Some(notice) = progress.and_then(WaitProgress::starting) {
                        self.to_client.push(notice);
                    }
                    self.deliver(&[message], line, Some(permit));
                }
                Err(rejected) => {
                    self.to_client.push(reply::rejection(&message, &rejected));
                    self.free(&id);
                }
            }
        }
    }

    fn deliver(&mut self, messages: &[Message], line: Bytes, mut permit: Option<Permit>) {
        for message in messages {
            self.name_check.sent(message);
            let call = permit.take().map(|it| RunningCall::new(it, message, &self.tools));
            self.ledger.sent(IdSpace::Global, message, call);
        }
        self.to_server.push(line);
    }

    /// Drops a line of the client's.
    fn refuse(&mut self, messages: &[Message], fault: &Fault) {
        if !tell(messages, fault, &mut self.to_client, &mut self.to_server) {
            self.to_client.push(fault.to(None));
        }
    }

    pub fn server_said(&mut self, Line { bytes, scan }: Line) {
        match bytes {
            Some(line) if scan.is_protocol() => self.pass_to_client(&scan.messages, line),
            Some(line) => self.server_printed(line),
            None if scan.is_protocol() => {
                tracing::warn!("dropped a message from the server that is too large");
                tell(&scan.messages, &Fault::too_large(), &mut self.to_server, &mut self.to_client);
                self.heard(&scan.messages);
            }
            None => self.ledger.answer_may_be_lost(),
        }
        self.start_admitted();
    }

    fn pass_to_client(&mut self, messages: &[Message], line: Bytes) {
        messages.iter().for_each(|message| self.name_check.heard(message, &line));
        self.to_client.push(line);
        self.heard(messages);
    }

    fn heard(&mut self, messages: &[Message]) {
        for message in messages {
            self.ledger.heard(IdSpace::Global, message);
            message.response_id().inspect(|id| self.free(id));
        }
    }

    /// Takes a line that is not JSON-RPC. If it holds an awaited answer, the client gets it as it
    /// would without the gate, and may be lenient enough to read it.
    fn server_printed(&mut self, line: Bytes) {
        let SpoiltLine { mut whole, cut_short, has_stray_piece } = SpoiltLine::read(&line);
        whole
            .retain(|it| it.id.as_ref().is_some_and(|id| self.ledger.is_open(IdSpace::Global, id)));
        for id in &cut_short {
            self.ledger.answer_was_cut_short(IdSpace::Global, id);
            self.free(id);
        }
        if has_stray_piece {
            self.ledger.answer_may_be_lost();
        }
        if !whole.is_empty() {
            tracing::warn!("the server printed other text on the line of an answer");
            self.pass_to_client(&whole, line);
        } else if self.to_stderr.backlog() < MOST_NOISE {
            self.to_stderr.push(line);
        }
    }

    /// Answers every open request, and from now on every new one, with an error.
    pub fn server_ended(&mut self, how: &str) {
        let fault = |rest| Fault::internal(format!("The MCP server ended ({how}) before {rest}"));
        let (lost, unsent) =
            (fault("it answered"), fault("it got this request, which did not run"));
        self.queue = CallQueue::new();
        for (_, id) in self.ledger.unanswered() {
            self.to_client.push(lost.to(Some(id)));
        }
        std::mem::take(&mut self.ledger).release_all();
        let waiting = self.queued.drain().map(|(id, _)| id);
        for id in waiting.chain(self.awaiting_id.drain(..).map(|call| call.id)) {
            self.to_client.push(unsent.to(Some(&id)));
        }
        self.server_ended = Some(unsent);
    }
}

/// Gives an error to whoever would wait for messages that were dropped: the sender of a request,
/// the receiver of a response. Returns whether there was anyone.
fn tell(messages: &[Message], fault: &Fault, sender: &mut Outbox, receiver: &mut Outbox) -> bool {
    for message in messages {
        message.request_id().inspect(|id| sender.push(fault.to(Some(id))));
        message.response_id().inspect(|id| receiver.push(fault.of_response().to(Some(id))));
    }
    messages.iter().any(|message| message.request_id().is_some())
}
