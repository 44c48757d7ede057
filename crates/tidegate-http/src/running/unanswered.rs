//! A call whose caller left before its answer began. It keeps its slot until it is answered or hung.

use std::{future::poll_fn, pin::Pin};

use http::Response;
use tidegate::Permit;
use tokio::time::timeout;

use super::{Call, Slot, Work};
use crate::{
    GateBody, Payload, ReadAhead,
    body::Unread,
    watch::{Watch, detach},
};

/// The caller left before the response's head.
#[cold]
pub(super) fn abandon<B: Payload, E: 'static>(call: Pin<Box<dyn Call<B, E>>>, slot: Slot<E>) {
    let permit = slot.work.permit().expect("a running call has its permit");
    permit.note_abandoned();
    let Some(watch) = Watch::start(permit) else {
        // The work stops first, and then its slot is free.
        drop(call);
        return;
    };
    slot.model.iter().for_each(|model| model.caller_left(permit));
    if let Work::Handler(task) = &slot.work {
        task.caller_left();
    }
    // A gRPC stream need not send its head until it has a message.
    let for_head = if slot.kind.is_grpc() { watch.of_subscription(permit) } else { watch };
    detach(Unanswered { call, slot }.see_out(for_head, watch));
}

/// A call that nobody waits for. If it is dropped, the work goes before its slot does.
struct Unanswered<B: Payload, E> {
    call: Pin<Box<dyn Call<B, E>>>,
    slot: Slot<E>,
}

impl<B: Payload, E: 'static> Unanswered<B, E> {
    /// `answer` is `None` if the call was aborted.
    fn end(
        self,
        answer: Option<Result<Response<ReadAhead<B>>, E>>,
    ) -> Option<Response<GateBody<B>>> {
        drop(self.call);
        match answer {
            Some(result) => self.slot.answered(result).ok(),
            None => Some(self.slot.aborted()),
        }
    }

    async fn see_out(mut self, for_head: Watch, watch: Watch) {
        while let Some(Ok(wait)) = self.slot.work.permit().map(|it| for_head.next_look(it)) {
            let answer = poll_fn(|cx| self.slot.work.poll(self.call.as_mut(), cx));
            let response = match timeout(wait, answer).await {
                Ok(answer) => self.end(answer),
                Err(_) => continue,
            };
            if let Some(body) = response.map(Response::into_body) {
                Unread::new(body).see_out(watch).await;
            }
            return;
        }
        match self.slot.work {
            Work::Forwarded(permit) => {
                drop(self.call);
                permit.release_unseen();
            }
            // It loses its slot, and is left to run for what remains of the watch.
            Work::Handler(mut task) => {
                task.end().into_iter().for_each(Permit::release_unseen);
                let rest = poll_fn(|cx| task.poll(self.call.as_mut(), cx));
                let _ = timeout(for_head.time_left(), rest).await;
            }
        }
    }
}
