//! Who holds a shared gate's slots, and who waits for them.

use std::{fmt, io, path::Path, time::Duration};

use serde::Serialize;

use crate::{
    census::Census,
    clock::{MILLISECOND, Nanos},
    state::{Record, Table},
};

/// One shared gate at one instant. It displays as `tidegate status` prints it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct GateStatus {
    /// The gate's name.
    pub name: String,
    /// The lowest limit among its processes, unless they have all gone.
    pub limit: Option<u64>,
    /// The slots that are taken.
    pub in_flight: u64,
    /// The calls that wait, as of each process's last heartbeat.
    pub queued: u64,
    /// The processes that share it.
    pub processes: usize,
    /// What is left of its pause.
    pub paused_for_ms: Option<u64>,
    /// The processes whose records are damaged. Nothing is admitted until they have written again.
    pub unreadable: usize,
    /// Those that hold slots, oldest first.
    pub holders: Vec<Holder>,
    /// Those that wait, in the order of their turns.
    pub waiters: Vec<Waiter>,
}

/// A process that holds slots.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// Its id, or for `tidegate run` that of its command.
    pub pid: u64,
    /// Its program.
    pub label: String,
    /// How many it holds.
    pub slots: u64,
    /// For how long it has held any.
    pub age_ms: u64,
    /// `running`; `frozen`, if it has missed its heartbeats; or `unseen`, if it has died and its
    /// calls are taken to run on.
    pub state: &'static str,
    /// Whether it runs on the slot of a run around it.
    pub nested: bool,
}

/// A process whose calls wait.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Waiter {
    /// Its id.
    pub pid: u64,
    /// Its program.
    pub label: String,
    /// How many of its calls wait.
    pub calls: u64,
    /// For how long it has been in line.
    pub age_ms: u64,
}

impl GateStatus {
    /// `None` for a gate that nobody uses.
    pub(crate) fn read(path: &Path) -> io::Result<Option<Self>> {
        let mut table = match Table::open(path, false) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            table => table?,
        };
        let name = table.name()?.unwrap_or_else(|| path.display().to_string());
        let mut now = table.read()?;
        if !table.is_whole() {
            now = table.read()?;
        }
        let census = Census { table: &table, now, own: None };
        let age_ms = |since: Nanos| now.saturating_sub(since) / MILLISECOND;

        let holder = |member @ (_, record): (_, &Record)| Holder {
            pid: if record.command == 0 { record.pid } else { record.command },
            label: record.label.to_string(),
            slots: record.held,
            age_ms: age_ms(record.held_since),
            state: match census.is_alive(member) {
                true if record.fresh_until <= now => "frozen",
                false if !record.has_visible_command() => "unseen",
                _ => "running",
            },
            nested: record.depth > 0,
        };
        let waiter = |(_, record): (_, &Record)| Waiter {
            pid: record.pid,
            label: record.label.to_string(),
            calls: record.queued.max(1),
            age_ms: age_ms(record.ticket),
        };
        let living: Vec<_> = census.all().filter(|member| census.is_alive(*member)).collect();
        let mut status = Self {
            name,
            limit: Some(census.limit()).filter(|limit| *limit != u64::MAX),
            in_flight: census.used(),
            queued: living.iter().map(|(_, record)| record.queued).sum(),
            processes: living.len(),
            paused_for_ms: census.paused_until().checked_sub(now).map(|left| left / MILLISECOND),
            unreadable: table.unreadable_members().count(),
            holders: census.holders().map(holder).collect(),
            waiters: census.line().map(waiter).collect(),
        };
        status.holders.sort_by_key(|holder| std::cmp::Reverse(holder.age_ms));
        let is_used = status.processes + status.unreadable + status.holders.len() > 0;
        Ok((is_used || status.paused_for_ms.is_some()).then_some(status))
    }
}

impl fmt::Display for GateStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, in_flight, queued, processes, .. } = self;
        let of_limit = self.limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
        write!(f, "gate {name:?}: {in_flight}{of_limit} in use, {queued} waiting, ")?;
        write!(f, "{processes} process{}", if *processes == 1 { "" } else { "es" })?;
        self.paused_for_ms.iter().try_for_each(|ms| write!(f, ", paused for {:.1?}", time(*ms)))?;
        if self.unreadable > 0 {
            write!(f, ", shut until {} more repair their records", self.unreadable)?;
        }
        for Holder { pid, label, slots, age_ms, state, nested } in &self.holders {
            let (age, label) = (time(*age_ms), label.escape_debug());
            write!(f, "\n  holds {slots:<4} pid {pid:<8} {age:>8.1?}  {label}")?;
            let notes = [(*state != "running").then_some(*state), nested.then_some("nested")];
            notes.into_iter().flatten().try_for_each(|note| write!(f, " ({note})"))?;
        }
        for Waiter { pid, label, calls, age_ms } in &self.waiters {
            let (age, label) = (time(*age_ms), label.escape_debug());
            write!(f, "\n  waits {calls:<4} pid {pid:<8} {age:>8.1?}  {label}")?;
        }
        Ok(())
    }
}

fn time(ms: u64) -> Duration {
    Duration::from_millis(ms)
}
