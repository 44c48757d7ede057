//! The loop that keeps one gate supplied: look at it, report to the store, grant what is allowed.

use std::{future::poll_fn, io, pin::pin, sync::Arc, time::Duration};

use redis::RedisResult;
use tidegate::{
    Key,
    store::{Demand, Grant, Outlook, Supplier},
};
use tokio::{
    select,
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::{
    OnLoss, Store,
    lease::Lease,
    link::{CONNECT_TIMEOUT, Finder, Link},
    outage::{Group, Outage},
    protocol::{Pause, Report, Slots, from_ms, to_ms},
    rates::{self, Ask, Drawer},
    status::Herald,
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

/// Asks the driver to give idle slots back. It is dropped once that is done, or has failed.
pub(crate) type GiveBack = Box<dyn Send>;

pub(crate) struct Driver {
    store: Store,
    id: Arc<str>,
    supplier: Supplier,
    herald: Herald,
    requests: UnboundedReceiver<GiveBack>,
    giving_back: Vec<GiveBack>,
    lease: Lease,
    drawer: Drawer,
    seq: u64,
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
    ask: Option<Ask>,
}

impl Driver {
    pub fn new(
        store: Store,
        supplier: Supplier,
        herald: Herald,
        requests: UnboundedReceiver<GiveBack>,
    ) -> Self {
        let now = Instant::now();
        // The hasher's keys come from the system, where `fastrand`'s seed is a clock and a thread.
        let id = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), now);
        Self {
            id: format!("{id:016x}").into(),
            supplier,
            herald,
            requests,
            giving_back: Vec::new(),
            lease: Lease::new(store.lease, now),
            drawer: Drawer::new(now),
            seq: 0,
            group: Group::default(),
            outage: Some(Outage::new(now, CONNECT_TIMEOUT)),
            pauses: Vec::new(),
            pauses_seen: 0,
            store,
        }
    }

    /// Runs until the gate is closed and its last call has ended.
    pub async fn run(mut self) {
        let (address, lease) = (self.store.address.clone(), self.store.lease);
        let mut finder = Finder::new(address, &self.herald.gate, self.id.clone(), lease);
        let mut delay = Duration::ZERO;
        loop {
            let pause = sleep(delay);
            let mut connecting = pin!(async {
                pause.await;
                finder.connect().await
            });
            let link = loop {
                select! {
                    link = &mut connecting => break link,
                    () = sleep(RETRY) => if self.endure() { return },
                }
            };
            let outcome = match link {
                Ok(link) => self.serve(link).await,
                Err(error) => Err(error),
            };
            let Err(error) = outcome else { return };
            let patience = self.reply_timeout();
            let outage = self.outage.get_or_insert_with(|| Outage::new(Instant::now(), patience));
            // The first retry is at once: most often only the connection has gone.
            let backoff = (RETRY * outage.failed(&error)).min(lease / 10).min(LONGEST_RETRY);
            delay = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            if self.endure() {
                return;
            }
        }
    }

    /// Short enough for a second try before admissions stop.
    fn reply_timeout(&self) -> Duration {
        (self.store.lease / 4).clamp(SHORTEST_TIMEOUT, CONNECT_TIMEOUT)
    }

    /// Reports as needed until the link fails, or the replica has left.
    async fn serve(&mut self, mut link: Link) -> RedisResult<()> {
        let (mut notified, mut rest) = (true, false);
        while !link.is_broken() {
            let (plan, now) = (self.look(), Instant::now());
            let draw_at = plan.ask.as_ref().map(|_| self.drawer.draw_at());
            let leave = plan.demand.closed && plan.slots.running == 0;
            if notified
                || leave
                || self.lease.is_worth_reporting(&plan.slots, now)
                || draw_at.is_some_and(|at| at <= now)
                || !self.pauses.is_empty()
                || !self.giving_back.is_empty()
            {
                self.report(&mut link, plan, leave).await?;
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
                () = link.notified() => notified = true,
                () = news => rest = true,
                () = sleep_until(draw_at.map_or(look_at, |at| at.min(look_at))) => {}
                Some(request) = self.requests.recv() => self.giving_back.push(request),
            }
        }
        Err(io::Error::other("the connection closed or the master changed").into())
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
        Plan { ask: self.drawer.plan(&demand, now), demand, slots }
    }

    async fn report(&mut self, link: &mut Link, plan: Plan, leave: bool) -> RedisResult<()> {
        let sent = Instant::now();
        self.seq += 1;
        let report = Report {
            id: &self.id,
            seq: self.seq,
            lease: to_ms(self.store.lease),
            longest_lease: to_ms(self.store.lease.max(self.group.longest_lease)),
            slots: plan.slots,
            leave,
            draw: plan.ask.as_ref().map(|ask| ask.draw),
            settled_ms: self.drawer.take_settled(),
            pauses: self.pauses.iter().map(|(key, ends)| Pause::new(*key, *ends - sent)).collect(),
            pauses_seen: self.pauses_seen,
        };
        let reply = timeout(self.reply_timeout(), link.exchange(&report)).await;
        let reply = (reply
            .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into())))
        .inspect_err(|_| self.drawer.unanswered(report.settled_ms))?;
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
            .map(|(ask, drawn)| self.drawer.drawn(ask, drawn, now));
        if self.outage.take().is_some_and(|outage| outage.sharing) {
            rates = Some(rates::nothing());
        }
        if self.lease.has_lapsed(now) {
            self.herald.lapsed();
        }
        let (slots, term, outlook) = self.lease.renew(plan.slots, &reply, sent, now);
        self.herald.leased(reply.held);
        self.supplier.grant(Grant { slots, limit: reply.limit, term: Some(term), outlook, rates });
        self.group = Group::of(&reply);
        self.herald.answered(&reply);
        Ok(())
    }

    /// Sees to the gate while there is no link. Returns whether there is nothing left to do.
    fn endure(&mut self) -> bool {
        let now = Instant::now();
        let Some(outage) = self.outage.as_mut().filter(|outage| outage.is_confirmed(now)) else {
            return false;
        };
        self.giving_back.clear();
        while self.requests.try_recv().is_ok() {}
        let demand = self.supplier.demand();
        self.drawer.plan(&demand, now);

        let replicas = self.group.replicas.max(self.store.replicas);
        if self.store.on_loss == OnLoss::Share && replicas > 0 {
            let limit = demand.limit.min(self.group.limit.unwrap_or(usize::MAX));
            let share = self.group.share(limit, replicas);
            // Until then, a replica that has not noticed may be admitting on its last grant.
            let others_know =
                now >= outage.since + self.group.longest_lease.max(self.store.lease) / 2;
            let slots = if others_know { share } else { share.min(self.lease.valid_slots(now)) };
            let rates = (!outage.sharing).then(|| rates::equal_part(&demand, replicas));
            outage.sharing = true;
            self.lease.assume(slots);
            let outlook = Outlook { exhausted: true, ..Outlook::default() };
            self.supplier.grant(Grant { slots, limit, term: None, outlook, rates });
            self.herald.unreachable(
                &outage.error,
                format_args!("going on with {share} of the {limit} slots"),
            );
        } else {
            self.supplier.cut_off();
            self.herald.unreachable(&outage.error, "calls without a leased slot are refused");
        }
        demand.closed && demand.in_flight == 0
    }
}
