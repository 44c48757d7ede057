//! What becomes of each line. It does no I/O: lines go in, and come out in an [`Outbox`].

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use tidegate::Permit;

use super::{
    lines::Line,
    listing::Listing,
    outbox::Outbox,
    queue::{Queue, Ticket},
};
use crate::{
    LARGEST_MESSAGE, Tools,
    ledger::{Ledger, Peer},
    message::{Id, Message},
    reply::{self, Fault},
};

/// The most calls that may wait for another with their id: as many as the default queue holds.
const MOST_TWINS: usize = 1024;
/// Noise beyond this is dropped while nobody reads our standard error.
const MOST_NOISE: usize = 4 << 20;

/// A gated call that the server does not have yet.
pub(super) struct Call {
    id: Id,
    message: Message,
    line: Bytes,
}

pub(super) struct Relay {
    pub to_client: Outbox,
    pub to_server: Outbox,
    pub to_stderr: Outbox,
    pub queue: Queue<Call>,
    queued: HashMap<Id, Ticket>,
    /// Calls whose id another open call has. Each waits for that one's end before it goes to the
    /// gate, or their answers could not be told apart.
    twins: VecDeque<Call>,
    ledger: Ledger,
    listing: Listing,
    tools: Tools,
    /// Keys take turns, which changes the order, so a tool is a key only for a `key_limit`.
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
            queue: Queue::new(),
            queued: HashMap::new(),
            twins: VecDeque::new(),
            ledger: Ledger::default(),
            listing: Listing::new(&tools, on_unlisted),
            keyed: tools.server().settings().key_limit.is_some(),
            tools,
            server_ended: None,
        }
    }

    /// Whether the server has been given all that the client sent.
    pub fn has_delivered_all(&self) -> bool {
        self.queued.is_empty() && self.twins.is_empty() && self.to_server.is_empty()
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
            self.take(Call { id: id.clone(), message, line });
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
        self.queued.contains_key(id) || self.ledger.is_running(Peer::Only, id)
    }

    fn take(&mut self, call: Call) {
        if !self.is_taken(&call.id) {
            return self.join(call);
        }
        let bytes: usize = self.twins.iter().map(|twin| twin.line.len()).sum();
        if self.twins.len() < MOST_TWINS && bytes + call.line.len() <= LARGEST_MESSAGE {
            self.twins.push_back(call);
        } else {
            self.refuse(&[call.message], &Fault::invalid("too many open calls share an id"));
        }
    }

    fn join(&mut self, call: Call) {
        let tool = call.message.tool.as_deref().unwrap_or_default();
        let gate = self.tools.gate(tool).unwrap_or(self.tools.server());
        let request = gate.request().bytes(call.line.len() as u64).label(tool.to_owned());
        let (request, lane) =
            if self.keyed { (request.key(tool), tool) } else { (request, gate.name()) };
        let (id, lane) = (call.id.clone(), lane.into());
        self.queued.insert(id, self.queue.push(call, lane, request.join()));
    }

    /// Lets the next call with this id go to the gate, if the id is now free.
    fn free(&mut self, id: &Id) {
        if let Some(next) = self.twins.iter().position(|twin| twin.id == *id)
            && !self.is_taken(id)
            && let Some(call) = self.twins.remove(next)
        {
            self.join(call);
        }
    }

    /// Sends on or answers each call that the gate has decided.
    pub fn start_admitted(&mut self) {
        while let Some((Call { id, message, line }, answer)) = self.queue.pop() {
            self.queued.remove(&id);
            match answer {
                Ok(permit) => self.deliver(&[message], line, Some(permit)),
                Err(rejected) => {
                    self.to_client.push(reply::rejection(&message, &rejected));
                    self.free(&id);
                }
            }
        }
    }

    fn deliver(&mut self, messages: &[Message], line: Bytes, mut permit: Option<Permit>) {
        for message in messages {
            self.listing.sent(message);
            self.ledger.sent(Peer::Only, message, permit.take(), self.tools.cancel_grace);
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
        if !scan.is_protocol() {
            let room = self.to_stderr.backlog() < MOST_NOISE;
            return bytes.filter(|_| room).map_or((), |noise| self.to_stderr.push(noise));
        }
        if let Some(line) = bytes {
            scan.messages.iter().for_each(|message| self.listing.heard(message, &line));
            self.to_client.push(line);
        } else {
            tracing::warn!("dropped a message from the server that is too large");
            tell(&scan.messages, &Fault::too_large(), &mut self.to_server, &mut self.to_client);
        }
        for message in &scan.messages {
            self.ledger.heard(Peer::Only, message, self.tools.cancel_grace);
            message.response_id().inspect(|id| self.free(id));
        }
        self.start_admitted();
    }

    /// Answers every open request, and from now on every new one, with an error.
    pub fn server_ended(&mut self, how: &str) {
        let fault = |rest| Fault::internal(format!("The MCP server ended ({how}) before {rest}"));
        let (lost, unsent) =
            (fault("it answered"), fault("it got this request, which did not run"));
        self.queue = Queue::new();
        for (_, id) in self.ledger.unanswered() {
            self.to_client.push(lost.to(Some(id)));
        }
        std::mem::take(&mut self.ledger).release_all();
        let waiting = self.queued.drain().map(|(id, _)| id);
        for id in waiting.chain(self.twins.drain(..).map(|twin| twin.id)) {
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
