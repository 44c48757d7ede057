//! A task whose host keeps its permit. Its job is made only when something needs it, so a handler
//! that answers in one poll and asks nothing costs no allocation and no lock.

use std::{
    panic::Location,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use tokio::time::Instant;

use super::{Job, Origin, Release, Slot};
use crate::permit::Permit;

pub(crate) struct Hosting {
    /// `None` once the task has ended.
    pub permit: Option<Permit>,
    pub job: Option<Arc<Job>>,
    deadline: Option<Instant>,
    location: &'static Location<'static>,
    parent: Option<Arc<Job>>,
    has_caller_left: AtomicBool,
}

impl Hosting {
    #[inline]
    #[track_caller]
    pub fn new(permit: Permit, deadline: Option<Instant>, parent: Option<Arc<Job>>) -> Self {
        let (location, has_caller_left) = (Location::caller(), AtomicBool::new(false));
        Self { permit: Some(permit), job: None, deadline, location, parent, has_caller_left }
    }

    /// Its job, unless it has ended without one.
    pub fn make_job(&mut self) -> Option<Arc<Job>> {
        if let (None, Some(permit)) = (&self.job, &mut self.permit) {
            let origin = Origin::of(permit, self.location, self.deadline, self.parent.take());
            let since = Slot::grant_of(permit).unwrap_or_else(Instant::now);
            let slot = Some(Slot::Hosted(*permit.hold()));
            self.job = Some(Job::new(permit.gate().clone(), slot, origin, since));
            if *self.has_caller_left.get_mut() {
                self.note_caller_left();
            }
        }
        self.job.clone()
    }

    pub fn note_caller_left(&self) {
        self.has_caller_left.store(true, Relaxed);
        self.job.iter().for_each(|job| _ = job.note_caller_left());
    }

    /// Ends the task. The permit is given back unless a child still needs it.
    #[inline]
    pub fn end(&mut self) -> Option<Permit> {
        match &self.job {
            Some(job) => job.end_hosted(self.permit.take()?),
            None => self.permit.take(),
        }
    }
}

impl Job {
    fn end_hosted(&self, mut permit: Permit) -> Option<Permit> {
        let mut state = self.lock();
        if let Some(Slot::Hosted(hold)) = &state.slot {
            *permit.hold_mut() = *hold;
        }
        state.slot = Some(Slot::Own(permit));
        let release = Release::Report(state.signal);
        let slot = state.take_slot(release);
        let (label, location) = (state.origin.label.take(), state.origin.location);
        Self::stop_running(state);
        match slot? {
            (Slot::Own(mut permit), Release::Report(_)) => {
                // A labelled permit stays listed while the host goes on to use it.
                label.into_iter().for_each(|label| permit.list(label, location));
                Some(permit)
            }
            (slot, release) => {
                slot.release(release);
                None
            }
        }
    }
}
