//! Telling a client that its call is still waiting, so that it does not give up on it.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use crate::message::{Id, Message};

/// A sixth of the minute for which common clients bear silence.
const INTERVAL: Duration = Duration::from_secs(10);
/// A shorter wait takes too little of the client's patience to be worth a notice.
const NOTICEABLE: Duration = Duration::from_secs(1);

/// The notices for one waiting call that has asked for progress.
///
/// Progress must rise with each notice, and a server may start its own at zero. So these rise
/// towards zero from just below it, and the server's can follow unchanged.
pub(crate) struct WaitProgress {
    token: Id,
    since: Instant,
    due: Instant,
    sent: u32,
}

impl WaitProgress {
    /// `None` if the call has not asked for progress.
    pub fn of(call: &Message) -> Option<Self> {
        let (token, since) = (call.progress_token.clone()?, Instant::now());
        Some(Self { token, since, due: since + INTERVAL, sent: 0 })
    }

    /// When the next notice is to be sent.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// The notice that is due.
    pub fn still_waiting(&mut self) -> Vec<u8> {
        self.due = Instant::now() + INTERVAL;
        self.notice("Waiting for its turn")
    }

    /// The notice for a call that has been admitted, which gives it the client's whole timeout.
    pub fn starting(mut self) -> Option<Vec<u8>> {
        (self.since.elapsed() >= NOTICEABLE).then(|| self.notice("Starting"))
    }

    fn notice(&mut self, message: &str) -> Vec<u8> {
        #[derive(Serialize)]
        struct Notice<'a> {
            jsonrpc: &'a str,
            method: &'a str,
            params: Params<'a>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Params<'a> {
            progress_token: &'a Id,
            progress: f64,
            message: &'a str,
        }
        self.sent += 1;
        let progress = -0.001 / f64::from(self.sent);
        let params = Params { progress_token: &self.token, progress, message };
        let notice = Notice { jsonrpc: "2.0", method: "notifications/progress", params };
        serde_json::to_vec(&notice).expect("all keys are strings")
    }
}
