//! The loop that keeps one gate, or one of its keys, supplied: look at it, report to the store,
//! grant what is allowed.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    pin::pin,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use tidegate::{
    Key,
    store::{Demand, Grant, OnShortage, Supplier},
};
use tokio::{
    select,
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    adaptive::Adaptation,
    connection::{CONNECT_TIMEOUT, Channel, Connections, Failure},
    lease::Lease,
    options::{OnLoss, Options},
    outage::{Group, Outage},
    protocol::{Keys, Pause, Reply, Report, Slots, from_ms, to_ms},
    rates::{self, PlannedDraw, RateBudget},
    replica::GiveBack,
    roll_call::RollCalls,
    status::StatusReporter,
};

/// Keeps one script call short, whatever the number of keys that are paused at once.
const PAUSES_PER_REPORT: usize = 1000;
/// After a look that found nothing to report, a busy gate's news waits this long.
const REST: Duration = Duration::from_millis(1);
/// How often an outage is reviewed, and by how much the wait between tries grows.
const RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// A busy machine alone can delay a reply by less than this.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(250);

pub(crate) struct Driver {
    options: Options,
    id: Arc<str>,
    supplier: Supplier,
    /// A key has none: its gate's status speaks for it.
    reporter: Option<StatusReporter>,
    requests: UnboundedReceiver<GiveBack>,
    giving_back: Vec<GiveBack>,
    lease: Lease,
    rates: RateBudget,
    adaptation: Adaptation,
    roll_calls: RollCalls,
    /// The numbers of the last report, and of the last one that was answered.
    seq: u64,
    answered: u64,
    /// The commands that the store at the other end of this connection forbids in scripts.
    forbidden: BTreeMap<String, bool>,
    group: Group,
    outage: Option<Outage>,
    /// Pauses made here that the store has not confirmed, with their ends.
    pauses: Vec<(Option<Key>, Instant)>,
    pauses_seen: u64,
}

/// What a look at the gate found.
struct Plan {
    demand: Demand,
    slots: Slots,
    ask: Option<PlannedDraw>,
}

impl Driver {
    pub fn new(
        options: Options,
        supplier: Supplier,
        reporter: Option<StatusReporter>,
        requests: UnboundedReceiver<GiveBack>,
    ) -> Self {
        let now = Instant::now();
        // The hasher's keys come from the system, where `fastrand`'s seed is a clock and a thread.
        let id = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), now);
        Self {
            id: format!("{id:016x}").into(),
            reporter,
            requests,
            giving_back: Vec::new(),
            lease: Lease::new(options.lease, now),
            rates: RateBudget::new(now, supplier.key().is_some()),
            supplier,
            roll_calls: RollCalls::new(now),
            adaptation: Adaptation::new(now),
            seq: 0,
            answered: 0,
            forbidden: BTreeMap::new(),
            group: Group::default(),
            outage: Some(Outage::new(now, CONNECT_TIMEOUT)),
            pauses: Vec::new(),
            pauses_seen: 0,
            options,
        }
    }

    /// Runs until the gate is closed or the key is idle, and its last call has ended.
    pub async fn run(mut self: Box<Self>, keys: Arc<Keys>, connections: Arc<Connections>) {
        let (id, mut delay) = (self.id.clone(), None);
        loop {
            let retry_in = delay;
            let mut connecting = pin!(async {
                // After a failure the state may have moved, so the way to it is found anew.
                if let Some(delay) = retry_in {
                    sleep(delay).await;
                } else if let Some(channel) = connections.nearby_channel(keys.clone(), id.clone()) {
                    return Ok(channel);
                }
                connections.channel(keys.clone(), id.clone()).await
            });
            let channel = loop {
                select! {
                    channel = &mut connecting => break channel,
                    () = sleep(self.review_outage_in()) => if self.review_outage() { return },
                }
            };
            let failure = match channel {
                Ok(channel) => match self.serve(&channel).await {
                    Ok(()) => {
                        drop(self);
                        return channel.close().await;
                    }
                    Err(failure) => failure,
                },
                Err(failure) => failure,
            };
            let patience = self.reply_timeout();
            let outage = self.outage.get_or_insert_with(|| Outage::new(Instant::now(), patience));
            // The first retry is at once: most often only the connection has gone.
            let backoff = (RETRY * outage.failed(failure)).min(self.options.lease / 10);
            delay = Some(backoff.min(LONGEST_RETRY).mul_f64(0.5 + fastrand::f64() / 2.0));
            if self.review_outage() {
                return;
            }
        }
    }

    /// A gate with no slots and no share to work out has nothing that is due at a precise time.
    fn review_outage_in(&self) -> Duration {
        let is_idle = self.lease.valid_slots(Instant::now()) == 0;
        if is_idle && self.options.on_loss == OnLoss::Refuse { 5 * RETRY } else { RETRY }
    }

    /// Short enough for a second try before admissions stop.
    fn reply_timeout(&self) -> Duration {
        (self.options.lease / 4).clamp(SHORTEST_TIMEOUT, CONNECT_TIMEOUT)
    }

    /// Reports as needed until the link fails, or the replica has left.
    async fn serve(&mut self, channel: &Channel) -> Result<(), Failure> {
        self.forbidden.clear();
        let (mut notified, mut rest) = (true, false);
        while !channel.is_broken() {
            let (plan, now) = (self.look(), Instant::now());
            let draw_at = plan.ask.as_ref().map(|_| self.rates.draw_at());
            let adapt_at = self.adaptation.look(&self.supplier, self.group.replicas);
            let report_at = draw_at.into_iter().chain(adapt_at).min();
            let leave = plan.demand.closed && plan.slots.running == 0;
            if leave && self.seq == 0 {
                return Ok(());
            }
            if notified
                || leave
                || self.lease.is_worth_reporting(&plan.slots, now)
                || self.roll_calls.is_due(&plan.demand, now)
                || report_at.is_some_and(|at| at <= now)
                || !self.pauses.is_empty()
                || !self.giving_back.is_empty()
            {
                self.report(channel, plan, leave).await?;
                if leave {
                    return Ok(());
                }
                self.giving_back.clear();
                (notified, rest) = (false, false);
                continue;
            }

            let look_at = self.lease.look_at(now);
            let news = async {
                if rest {
                    sleep(REST).await;
                }
                poll_fn(|cx| self.supplier.poll_news(cx)).await;
            };
            select! {
                () = channel.notified() => notified = true,
                () = news => rest = true,
                () = sleep_until(report_at.map_or(look_at, |at| at.min(look_at))) => {}
                Some(request) = self.requests.recv() => self.giving_back.push(request),
            }
        }
        Err(Failure::closed())
    }

    /// Looks at the gate, and takes from it the slots that are to go back.
    fn look(&mut self) -> Plan {
        let (demand, now) = (self.supplier.demand(), Instant::now());
        let mut slots = self.lease.plan(&demand, now, !self.giving_back.is_empty());
        self.lease.trimmed(slots.held);
        slots.running = self.supplier.trim(slots.held);
        slots.held = slots.held.max(slots.running);

        let pauses = self.supplier.take_pauses(PAUSES_PER_REPORT - self.pauses.len());
        self.pauses.extend(pauses.into_iter().map(|(key, left)| (key, now + from_ms(to_ms(left)))));
        Plan { ask: self.rates.plan(&demand, now), demand, slots }
    }

    async fn report(&mut self, channel: &Channel, plan: Plan, leave: bool) -> Result<(), Failure> {
        let sent = Instant::now();
        self.seq += 1;
        let report = Report {
            id: &self.id,
            seq: self.seq,
            answered: self.answered,
            // A report that leaves may be sent again after it has removed the record.
            leased: self.lease.is_running(sent) && !leave,
            reconnected: self.answered > 0 && self.outage.is_some(),
            holders: self.lease.is_recovering().then_some(&self.group.holders),
            forbidden: &self.forbidden,
            unix_ms: to_ms(UNIX_EPOCH.elapsed().unwrap_or_default()),
            lease: to_ms(self.options.lease),
            longest_lease: to_ms(self.options.lease.max(self.group.longest_lease)),
            slots: plan.slots,
            roll_call: self.roll_calls.begin(&plan.demand, sent),
            heard: self.roll_calls.heard,
            leave,
            draw: plan.ask.as_ref().map(|ask| ask.draw),
            adaptive: self.adaptation.report(&self.supplier, plan.demand.limit, sent),
            settled_ms: self.rates.take_settled(),
            pauses: self.pauses.iter().map(|(key, ends)| Pause::new(*key, *ends - sent)).collect(),
            pauses_seen: self.pauses_seen,
        };
        let reply = channel.exchange(&report, self.reply_timeout()).await;
        let settled_ms = report.settled_ms;
        let mut reply = reply.inspect_err(|_| self.rates.unanswered(settled_ms))?;
        (self.answered, self.forbidden) = (self.seq, std::mem::take(&mut reply.forbidden));
        if leave {
            return Ok(());
        }

        // Before the grant, or a replica that has just joined would start calls during a pause.
        for pause in &reply.pauses {
            self.supplier.pause(pause.key(), from_ms(pause.ms));
        }
        self.pauses.clear();
        self.pauses_seen = reply.pauses_seen;

        let now = Instant::now();
        let mut rates = (plan.ask.as_ref().zip(reply.drawn.as_ref()))
            .map(|(ask, drawn)| self.rates.drawn(ask, drawn, now));
        if self.outage.take().is_some_and(|outage| outage.sharing) {
            rates = Some(rates::nothing());
        }
        if self.lease.has_lapsed(now) {
            self.reporter.iter().for_each(StatusReporter::lapsed);
        }
        let mut grant = self.lease.renew(plan.slots, &reply, (plan.demand.look, sent), now);
        grant.rates = rates;
        grant.outlook.on_shortage = self.on_shortage(plan.slots, &reply, now);
        grant.limit =
            self.adaptation.answered(&self.supplier, reply.adaptive.take(), reply.limit, now);
        self.reporter.iter().for_each(|reporter| reporter.leased(reply.held));
        self.supplier.grant(grant);
        self.reporter.iter().for_each(|reporter| reporter.answered(&reply));
        self.group.update(reply);
        Ok(())
    }

    /// What the gate is to do with calls that lack slots, after this reply to a report of `told`.
    fn on_shortage(&mut self, told: Slots, reply: &Reply, now: Instant) -> OnShortage {
        self.roll_calls.heard = reply.roll_calls;
        if self.lease.is_exhausted() && !self.lease.is_recovering() {
            return self.roll_calls.exhausted(reply.replicas, now);
        }
        if told.want <= reply.allowed || self.lease.is_recovering() {
            self.roll_calls.end();
        }
        if self.lease.is_exhausted() { OnShortage::Refuse } else { OnShortage::Ask }
    }

    /// Sees to the gate while there is no link. Returns whether there is nothing left to do.
    fn review_outage(&mut self) -> bool {
        let now = Instant::now();
        let Some(outage) = self.outage.as_mut().filter(|outage| outage.is_confirmed(now)) else {
            return false;
        };
        self.giving_back.clear();
        while self.requests.try_recv().is_ok() {}
        let demand = self.supplier.demand();
        self.rates.plan(&demand, now);

        let replicas = self.group.replicas.max(self.options.replicas);
        let consequence = if self.options.on_loss == OnLoss::Share && replicas > 0 {
            let limit = demand
                .limit
                .min(self.adaptation.limit().or(self.group.limit).unwrap_or(usize::MAX));
            // Until then, a replica that has not noticed may be admitting on its last grant.
            let others_know =
                now >= outage.since + self.group.longest_lease.max(self.options.lease) / 2;
            let share = self.group.share(limit, replicas);
            let slots = match self.supplier.key() {
                // Its callers may reach any replica, and the gate's share still bounds all keys.
                Some(_) => share.max(1),
                None if others_know => share,
                None => share.min(self.lease.valid_slots(now)),
            };
            let mut grant = Grant::new(slots, limit);
            grant.rates = (!outage.sharing).then(|| rates::equal_part(&demand, replicas));
            grant.outlook.on_shortage = OnShortage::Refuse;
            outage.sharing = true;
            self.lease.assume(slots);
            self.supplier.grant(grant);
            format!("going on with {share} of the {limit} slots")
        } else {
            self.supplier.cut_off();
            "calls without a leased slot are refused".into()
        };
        self.reporter.iter().for_each(|reporter| reporter.unreachable(&outage.error, &consequence));
        demand.closed && demand.in_flight == 0
    }
}
