//! Each key's own rates. A key has an entry only while it owes for what it has started.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use foldhash::HashMap;

use super::{Block, Constraint, Context, rates::Rates};
use crate::{
    call::{Call, Hold, Load},
    key::Key,
    rejected::Reason,
    settings::{KeyQuotas, Rules},
    time::Nanos,
};

/// Bounds the memory of keys in debt at about 20 MB. Past it, the debt nearest its end is forgiven.
const MOST_DEBTORS: usize = 65_536;

#[derive(Default)]
pub(crate) struct KeyRates {
    /// `None` while no key has a rate.
    quotas: Option<Arc<KeyQuotas>>,
    debtors: HashMap<Key, Rates>,
    /// One entry for each debtor: when its debt was last known to end.
    paid_at: BinaryHeap<Reverse<(Nanos, Key)>>,
}

impl KeyRates {
    /// Reads the key's rates, which are unused if it owes nothing.
    fn read<T>(&self, key: Option<Key>, read: impl FnOnce(&Rates) -> Option<T>) -> Option<T> {
        let (quotas, key) = (self.quotas.as_ref()?, key?);
        match self.debtors.get(&key) {
            Some(rates) => read(rates),
            None => read(&Rates::new(quotas.of(key).rate, quotas.of(key).cost_rate)),
        }
    }

    fn charge(&mut self, now: Nanos, key: Option<Key>, charge: impl FnOnce(&mut Rates)) {
        let Some((quotas, key)) = self.quotas.as_ref().zip(key) else { return };
        let (quota, is_new) = (quotas.of(key), !self.debtors.contains_key(&key));
        let rates =
            self.debtors.entry(key).or_insert_with(|| Rates::new(quota.rate, quota.cost_rate));
        charge(rates);
        self.paid_at.extend(is_new.then(|| Reverse((rates.paid_at(), key))));
        self.forget_paid(now);
    }

    fn forget_paid(&mut self, now: Nanos) {
        while let Some(&Reverse((noted, key))) = self.paid_at.peek()
            && (noted < now || self.debtors.len() > MOST_DEBTORS)
        {
            self.paid_at.pop();
            match self.debtors[&key].paid_at() {
                later if later > noted => self.paid_at.push(Reverse((later, key))),
                _ => drop(self.debtors.remove(&key)),
            }
        }
    }
}

impl Constraint for KeyRates {
    fn configure(&mut self, now: Nanos, rules: &Rules) {
        self.quotas = rules.keys.has_rates().then(|| rules.keys.clone());
        for (key, rates) in &mut self.debtors {
            rates.set_paces(now, rules.keys.of(*key).rate, rules.keys.of(*key).cost_rate);
        }
        self.paid_at = self.debtors.iter().map(|(key, it)| Reverse((it.paid_at(), *key))).collect();
        self.forget_paid(now);
    }

    #[inline]
    fn permanent_rejection(&self, now: Nanos, call: &Call) -> Option<Reason> {
        self.read(call.key.filter(|_| call.cost > 0), |rates| rates.permanent_rejection(now, call))
    }

    #[inline]
    fn blocks_key(&mut self, context: Context, call: &Call) -> Option<Block> {
        self.debtors.get_mut(&call.key?)?.blocks(context, call)
    }

    #[inline]
    fn key_not_before(&self, now: Nanos, call: &Call, ahead: Load) -> Option<(Nanos, Reason)> {
        self.read(call.key, |rates| rates.not_before(now, call, ahead))
    }

    #[inline]
    fn take(&mut self, context: Context, call: &Call, waited: bool) {
        self.charge(context.now, call.key, |rates| rates.take(context, call, waited));
    }

    fn settle(&mut self, now: Nanos, hold: &Hold, actual: u64) {
        self.charge(now, hold.key, |rates| rates.settle(now, hold, actual));
    }

    /// A plain call has no key.
    fn spare_starts(&self, _: Nanos) -> u64 {
        u64::MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        settings::{Limit, Rate, Settings},
        time::SECOND,
    };

    #[test]
    fn a_key_is_remembered_until_its_debt_is_paid_and_never_beyond_the_bound() {
        let (limit, key_rate) = (Some(Limit::Fixed(1)), Some(Rate::per_second(1)));
        let mut rates = KeyRates::default();
        rates.configure(
            1,
            &Rules::new(&Settings { limit, key_rate, ..Settings::default() }).unwrap(),
        );
        let mut start = |now, key: usize| {
            let call = Call { key: Key::from_bits(key as u64), ..Call::PLAIN };
            rates.take(Context { now, in_flight: 0, limit: 1 }, &call, false);
            rates.debtors.len()
        };
        assert_eq!((1..2 * MOST_DEBTORS).map(|key| start(1, key)).max(), Some(MOST_DEBTORS));
        assert_eq!(start(SECOND, 1), MOST_DEBTORS);
        assert_eq!(start(SECOND + 2, 2), 2);
    }
}
