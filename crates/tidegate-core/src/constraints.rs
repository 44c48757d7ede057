//! All of one gate's constraints, asked and told as one.

use crate::{
    call::{Call, Hold, Load, Signal},
    constraint::{
        Block, Constraint, Context, breaker::Breaker, bytes::ByteBudget, key_rates::KeyRates,
        keys::KeyLimits, member_quotas::MemberQuotas, pause::GatePause, quota::Quotas,
        rates::Rates, slots::Slots,
    },
    rejected::Reason,
    settings::Rules,
    stats::Stats,
    supply::{Supply, direct::DirectSupply},
    time::Nanos,
};

/// Declares the struct and derives every method from its fields, so that no field can be missed.
/// A field under `optional` is a constraint that most gates do not have.
macro_rules! constraints {
    ($($name:ident: $kind:ty,)+ ; optional $($extra:ident: $extra_kind:ty,)+) => {
        #[derive(Default)]
        pub(crate) struct Constraints {
            $(pub $name: $kind,)+
            $(pub $extra: Option<Box<$extra_kind>>,)+
        }

        /// Runs `$body` with `$each` bound to each constraint in turn, by `&` or by `&mut`.
        macro_rules! for_each {
            (&mut $all:ident, |$each:ident| $body:expr) => {{
                $({ let $each = &mut $all.$name; $body; })+
                $(if let Some($each) = $all.$extra.as_deref_mut() { $body; })+
            }};
            (&$all:ident, |$each:ident| $body:expr) => {{
                $({ let $each = &$all.$name; $body; })+
                $(if let Some($each) = $all.$extra.as_deref() { $body; })+
            }};
        }
    };
}

// A rejection gives the reason of the first that objects. The supply is last, because it asks its
// store only for calls that all the others would let start.
constraints! {
    breaker: Breaker,
    pause: GatePause,
    slots: Slots,
    keys: KeyLimits,
    key_rates: KeyRates,
    bytes: ByteBudget,
    rates: Rates,
    ; optional
    quotas: Quotas,
    member_quotas: MemberQuotas,
    supply: Supply,
    direct: DirectSupply,
}

/// Returns the answer from the enclosing function if there is one.
macro_rules! return_some {
    ($answer:expr) => {
        if let Some(answer) = $answer {
            return Some(answer);
        }
    };
}

/// The later of two times with their reasons, or the first if they are the same.
#[inline(always)]
fn later(
    known: Option<(Nanos, Reason)>,
    found: Option<(Nanos, Reason)>,
) -> Option<(Nanos, Reason)> {
    known.filter(|known| found.is_none_or(|found| known.0 >= found.0)).or(found)
}

impl Constraints {
    /// The later of `not_before` and `key_not_before`.
    #[inline]
    pub fn earliest_start(
        &self,
        now: Nanos,
        call: &Call,
        ahead: Load,
        of_key: Load,
    ) -> Option<(Nanos, Reason)> {
        later(self.not_before(now, call, ahead), self.key_not_before(now, call, of_key))
    }
}

impl Constraint for Constraints {
    fn configure(&mut self, now: Nanos, rules: &Rules) {
        for_each!(&mut self, |each| each.configure(now, rules));
    }

    #[inline(always)]
    fn limit(&self) -> usize {
        let mut least = usize::MAX;
        for_each!(&self, |each| least = least.min(each.limit()));
        least
    }

    #[inline(always)]
    fn permanent_rejection(&self, now: Nanos, call: &Call) -> Option<Reason> {
        for_each!(&self, |each| return_some!(each.permanent_rejection(now, call)));
        None
    }

    #[inline(always)]
    fn blocks_key(&mut self, context: Context, call: &Call) -> Option<Block> {
        for_each!(&mut self, |each| return_some!(each.blocks_key(context, call)));
        None
    }

    #[inline(always)]
    fn blocks(&mut self, context: Context, call: &Call) -> Option<Block> {
        for_each!(&mut self, |each| return_some!(each.blocks(context, call)));
        None
    }

    #[inline]
    fn not_before(&self, now: Nanos, call: &Call, ahead: Load) -> Option<(Nanos, Reason)> {
        let mut latest = None;
        for_each!(&self, |each| latest = later(latest, each.not_before(now, call, ahead)));
        latest
    }

    #[inline]
    fn key_not_before(&self, now: Nanos, call: &Call, ahead: Load) -> Option<(Nanos, Reason)> {
        let mut latest = None;
        for_each!(&self, |each| latest = later(latest, each.key_not_before(now, call, ahead)));
        latest
    }

    fn retry_at(&self) -> Nanos {
        let mut latest = 0;
        for_each!(&self, |each| latest = each.retry_at().max(latest));
        latest
    }

    #[inline(always)]
    fn take(&mut self, context: Context, call: &Call, waited: bool) {
        for_each!(&mut self, |each| each.take(context, call, waited));
    }

    fn settle(&mut self, now: Nanos, hold: &Hold, actual: u64) {
        for_each!(&mut self, |each| each.settle(now, hold, actual));
    }

    #[inline(always)]
    fn observe(&mut self, context: Context, hold: &Hold, signal: Option<Signal>) {
        for_each!(&mut self, |each| each.observe(context, hold, signal));
    }

    #[inline(always)]
    fn give_back(&mut self, context: Context, hold: &Hold) {
        for_each!(&mut self, |each| each.give_back(context, hold));
    }

    #[inline]
    fn spare_starts(&self, now: Nanos) -> u64 {
        let mut fewest = u64::MAX;
        for_each!(&self, |each| if fewest > 0 {
            fewest = fewest.min(each.spare_starts(now));
        });
        fewest
    }

    fn take_spare_starts(&mut self, now: Nanos, starts: u64) {
        for_each!(&mut self, |each| each.take_spare_starts(now, starts));
    }

    fn describe(&self, context: Context, stats: &mut Stats) {
        for_each!(&self, |each| each.describe(context, stats));
    }
}
