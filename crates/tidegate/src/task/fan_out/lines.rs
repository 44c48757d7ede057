//! Getting a fan-out's items admitted.

use std::sync::Arc;

use tokio::task::coop;

use super::{
    board::{Line, LineId, Pending},
    driver::Driver,
    shared::Shared,
};
use crate::{
    job::Slot,
    task::admission::{Admission, Applicant, Reply},
};

impl<T, O, E, F, Fut> Shared<T, O, E, F>
where
    T: Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    F: Fn(T) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
{
    /// Starts an item, refuses it, or puts it in its line. Returns whether the items that are ready
    /// behind it are better lined up than offered.
    pub fn offer(self: &Arc<Self>, mut pending: Pending<T, E>) -> bool {
        let id = self.line_of(&pending);
        if let Some(line) = self.board().lines.get_mut(&id) {
            line.behind.push_back(pending);
            return true;
        }
        pending.own.iter_mut().for_each(|own| own.start_clock());
        match self.applicant(&pending).ask() {
            Ok(Reply::Now(slot)) => {
                // Calls that come this fast may end before a task could be spawned for each.
                let is_busy = matches!(&slot, Slot::Own(permit) if !permit.is_timed());
                self.spawn_worker(pending, slot);
                is_busy
            }
            Ok(Reply::Later(admission)) => {
                self.start_line(id, pending, admission);
                true
            }
            Err(rejected) => {
                self.give_up(pending, Some(rejected));
                false
            }
        }
    }

    /// Puts items that have no request of their own in their line, under one lock.
    pub fn line_up(self: &Arc<Self>, items: &mut Vec<Pending<T, E>>) {
        let Some(id) = items.first().map(|first| self.line_of(first)) else { return };
        let mut board = self.board();
        if board.ended {
            drop(board);
            return items.drain(..).for_each(|pending| self.give_up(pending, None));
        }
        let is_new = !board.lines.contains_key(&id);
        board.lines.entry(id).or_insert_with(|| Line::new(None)).behind.extend(items.drain(..));
        drop(board);
        if is_new {
            self.driver().run(self.clone().feed(id, None));
        }
    }

    fn start_line(self: &Arc<Self>, id: LineId, pending: Pending<T, E>, admission: Admission) {
        let mut board = self.board();
        if board.ended {
            drop(board);
            self.give_up(pending, None);
        } else if let Some(line) = board.lines.get_mut(&id) {
            // A retry got there first.
            line.behind.push_back(pending);
            drop(board);
            admission.withdraw();
        } else {
            board.lines.insert(id, Line::new(Some(pending)));
            drop(board);
            self.driver().run(self.clone().feed(id, Some(admission)));
        }
    }

    pub fn driver(&self) -> &Driver {
        self.driver.get_or_init(|| Driver::start(&self.span))
    }

    /// Gets a line's items admitted one after another. `asked` is the wait of its first, if any.
    async fn feed(self: Arc<Self>, id: LineId, asked: Option<Admission>) {
        let (mut asked, mut unwaited) = (asked.map(Reply::Later).map(Ok), 0_usize);
        loop {
            let Some(reply) = asked.take().or_else(|| Some(self.advance(id)?.ask())) else {
                return;
            };
            let answer = match reply {
                Ok(Reply::Later(admission)) => {
                    unwaited = 0;
                    admission.slot().await
                }
                Ok(Reply::Now(slot)) => {
                    unwaited += 1;
                    Ok(slot)
                }
                Err(rejected) => Err(rejected),
            };
            let Some(pending) = self.board().lines.get_mut(&id).and_then(|line| line.asking.take())
            else {
                return;
            };
            let started = answer.is_ok();
            match answer {
                Ok(slot) => self.spawn_worker(pending, slot),
                Err(rejected) => self.give_up(pending, Some(rejected)),
            }
            // The read-ahead has room again.
            self.wake_parent();
            // Each time the workers have doubled, they get a chance to show that they are enough.
            if started && unwaited.is_power_of_two() {
                tokio::task::yield_now().await;
            }
            coop::consume_budget().await;
        }
    }

    /// Moves a line's next item to its front, or removes the line.
    fn advance(&self, id: LineId) -> Option<Applicant> {
        let mut board = self.board();
        let line = board.lines.get_mut(&id)?;
        let Some(next) = line.behind.pop_front() else {
            board.lines.remove(&id);
            return None;
        };
        let next = line.asking.insert(next);
        next.own.iter_mut().for_each(|own| own.start_clock());
        Some(self.applicant(next).clone())
    }
}
