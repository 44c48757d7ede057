//! The members of a pool, and which of them a call goes to.
//!
//! The members that may have room are ranked by their load for their size, so a choice looks at the
//! first and seldom at more. One that is found to have room for no call leaves the ranking until it
//! changes, or until the time at which its obstacle ends. It is then *resting*. It is *out* if it
//! rests because it is down or paused, and not merely busy: only that sends calls to a fallback.

use crate::{
    call::{Call, LevelId},
    constraint::Block,
    ranking::Ranking,
    rejected::Reason,
    time::{NEVER, Nanos},
};

/// How a pool chooses among its members, apart from their load.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PoolRules {
    /// The members that take calls whenever they can.
    pub primary: Vec<LevelId>,
    /// The members that take calls only while every primary one is down or paused.
    pub fallback: Vec<LevelId>,
    /// A call that has waited this long may go to a fallback in any case.
    pub fallback_after: Option<Nanos>,
    /// Whether a key's calls go to one member while that has room.
    pub keep_keys: bool,
}

/// What a pool knows of a member since it last changed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Status {
    pub in_flight: usize,
    pub limit: usize,
    /// Its last call did not fail, and its breaker has not tripped.
    pub is_healthy: bool,
}

/// Why a member cannot take a call.
pub(crate) struct Obstacle {
    pub block: Block,
    /// Whether no other call could start there either.
    pub stops_all: bool,
}

struct Member {
    level: LevelId,
    status: Status,
    /// The number of the choice that last fell on it. Equally loaded members take turns.
    last_chosen: u64,
    /// Why it is resting.
    resting: Option<Reason>,
}

/// Whether a member that is stopped for this reason leaves its calls to a fallback.
fn is_out(reason: Reason) -> bool {
    use Reason::{Closed, Paused, StoreUnavailable, Unavailable};
    matches!(reason, Unavailable | Paused | Closed | StoreUnavailable)
}

#[derive(Default)]
pub(crate) struct Members {
    /// The primary members come first.
    members: Vec<Member>,
    primary_count: usize,
    fallback_after: Nanos,
    keep_keys: bool,
    /// The primary members and the fallbacks that may have room, least loaded first.
    ranked: [Ranking<(u64, u64)>; 2],
    /// Those that are resting until a time.
    timed: Ranking<Nanos>,
    timed_primaries: usize,
    primaries_out: usize,
    healthy: usize,
    capacity: usize,
    choices: u64,
    /// No member can start a call before this time, for this reason.
    stopped: Option<(Nanos, Reason)>,
}

impl Members {
    /// Each member must then be `refresh`ed.
    pub fn new(rules: &PoolRules) -> Self {
        let member =
            |&level| Member { level, status: Status::default(), last_chosen: 0, resting: None };
        Self {
            members: rules.primary.iter().chain(&rules.fallback).map(member).collect(),
            primary_count: rules.primary.len(),
            fallback_after: rules.fallback_after.unwrap_or(NEVER),
            keep_keys: rules.keep_keys,
            ..Self::default()
        }
    }

    pub fn levels(&self) -> impl ExactSizeIterator<Item = LevelId> {
        self.members.iter().map(|member| member.level)
    }

    pub fn level(&self, index: usize) -> LevelId {
        self.members[index].level
    }

    /// The sum of the members' limits.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn has_healthy_besides(&self, index: usize) -> bool {
        self.healthy > usize::from(self.members[index].status.is_healthy)
    }

    /// A time after `now` before which no member can start a call, and why.
    pub fn not_before(&self, now: Nanos) -> Option<(Nanos, Reason)> {
        self.stopped.filter(|(until, _)| *until > now)
    }

    /// A member has changed, so it may have room again.
    pub fn refresh(&mut self, index: usize, status: Status) {
        let old = std::mem::replace(&mut self.members[index].status, status);
        self.healthy = self.healthy + usize::from(status.is_healthy) - usize::from(old.is_healthy);
        self.capacity = self.capacity.wrapping_add(status.limit).wrapping_sub(old.limit);
        self.rank(index);
    }

    fn rank(&mut self, index: usize) {
        let (member, is_primary) = (&mut self.members[index], index < self.primary_count);
        if let Some(reason) = member.resting.take() {
            self.primaries_out -= usize::from(is_primary && is_out(reason));
            self.timed_primaries -= usize::from(self.timed.remove(index) && is_primary);
        }
        // The load that one more call would make, so that an idle large member comes before a small.
        let Status { in_flight, limit, .. } = member.status;
        let load = ((in_flight as u64 + 1) << 32) / limit.max(1) as u64;
        self.ranked[usize::from(!is_primary)].set(index, (load, member.last_chosen));
        self.stopped = None;
    }

    /// The member that is to have a call which arrived at `arrived`, or what stops the call.
    pub fn choose(
        &mut self,
        (now, arrived): (Nanos, Nanos),
        call: &Call,
        mut obstacle: impl FnMut(LevelId) -> Option<Obstacle>,
    ) -> Result<usize, Block> {
        while let Some((index, _)) = self.timed.first_ranked().filter(|(_, until)| *until <= now) {
            self.rank(index);
        }
        let own = call.key.filter(|_| self.keep_keys && self.primary_count > 0);
        if let Some(index) = own.map(|key| (key.to_bits() % self.primary_count as u64) as usize)
            && Some(self.members[index].level) != call.refused_by
            && obstacle(self.members[index].level).is_none()
        {
            return Ok(index);
        }

        let mut search = Search { call, passed: Vec::new(), refuser: None, out: 0, block: None };
        let mut found = self.search(0, &mut search, &mut obstacle);
        let falls_back_at = arrived.saturating_add(self.fallback_after);
        let all_out = self.primaries_out + search.out >= self.primary_count;
        if found.is_none() && (all_out || falls_back_at <= now) {
            found = self.search(1, &mut search, &mut obstacle);
        }
        search.passed.iter().for_each(|index| self.rank(*index));
        // The member that refused the call gets it again only if no other is worth waiting for.
        if let Some(index) = found.or(search.refuser.filter(|_| all_out)) {
            return Ok(index);
        }

        let timed = self.timed.first_ranked();
        let is_busy = |member: &Member| member.resting == Some(Reason::Full);
        let only_time_helps =
            search.passed.is_empty() && self.timed_primaries == self.primary_count;
        let reason = match timed.and_then(|(index, _)| self.members[index].resting) {
            Some(reason) if only_time_helps || all_out => reason,
            _ if all_out && !self.members[self.primary_count..].iter().any(is_busy) => {
                Reason::Unavailable
            }
            _ => search.block.map_or(Reason::Full, |block| block.reason),
        };
        if self.timed.len() == self.members.len() {
            self.stopped = timed.map(|(_, until)| (until, reason));
        }
        let has_fallback = self.primary_count < self.members.len() && falls_back_at > now;
        let times = [
            timed.map(|it| it.1),
            search.block.and_then(|it| it.until),
            has_fallback.then_some(falls_back_at),
        ];
        let until = times.into_iter().flatten().min().filter(|until| *until != NEVER);
        Err(Block {
            until,
            awaits_supplier: search.block.is_some_and(|it| it.awaits_supplier),
            reason,
        })
    }

    /// Looks through the primary members (tier 0) or the fallbacks (1), least loaded first.
    fn search(
        &mut self,
        tier: usize,
        search: &mut Search<'_>,
        obstacle: &mut impl FnMut(LevelId) -> Option<Obstacle>,
    ) -> Option<usize> {
        while let Some(index) = self.ranked[tier].first() {
            let level = self.members[index].level;
            match obstacle(level) {
                None if Some(level) != search.call.refused_by => return Some(index),
                None => {
                    search.refuser = Some(index);
                    search.out += usize::from(tier == 0);
                    search.passed.push(index);
                }
                Some(Obstacle { block, stops_all: true }) => {
                    self.members[index].resting = Some(block.reason);
                    self.primaries_out += usize::from(tier == 0 && is_out(block.reason));
                    self.timed_primaries += usize::from(tier == 0 && block.until.is_some());
                    block.until.into_iter().for_each(|until| self.timed.set(index, until));
                }
                Some(Obstacle { block, stops_all: false }) => {
                    search.out += usize::from(tier == 0 && is_out(block.reason));
                    let ends = |block: &Block| block.until.unwrap_or(NEVER);
                    search.block = search.block.into_iter().chain([block]).min_by_key(ends);
                    search.passed.push(index);
                }
            }
            self.ranked[tier].remove(index);
        }
        None
    }

    /// The member that `choose` named is given the call.
    pub fn take(&mut self, index: usize) -> LevelId {
        self.choices += 1;
        self.members[index].last_chosen = self.choices;
        self.members[index].level
    }
}

/// What one choice has found so far.
struct Search<'a> {
    call: &'a Call,
    /// The members that cannot take this call but may take another.
    passed: Vec<usize>,
    /// The one among them that has room, and has just refused the call.
    refuser: Option<usize>,
    /// How many primary ones among them are out for this call.
    out: usize,
    /// The soonest of their obstacles to end.
    block: Option<Block>,
}
