//! Holding the limit while a proxy drains and another has taken over its address.

use std::net::SocketAddr;

use super::Gates;

#[cfg(unix)]
mod imp {
    use tidegate_host::restart::{Draining, Notice, Predecessors};
    use tokio::time::sleep;

    use super::{
        super::{entry::Entry, withholding},
        Gates, SocketAddr,
    };

    impl Gates {
        /// Keeps slots free for the calls of proxies that had `address`, for as long as they run.
        /// Returns whether there are any.
        pub fn count_predecessors(&self, address: SocketAddr) -> bool {
            let found = self.0.store.host().and_then(|it| Ok(Predecessors::find(&it, address)?));
            let mut old = found.unwrap_or_else(|error| {
                tracing::warn!("the calls of a proxy that is still draining go uncounted: {error}");
                Predecessors::default()
            });
            if old.is_empty() {
                return false;
            }
            crate::logs::announce("counting the calls of the proxy that had this address");
            self.inherit(&old);
            let gates = self.clone();
            tokio::spawn(async move {
                while !old.is_empty() {
                    sleep(withholding::TICK).await;
                    old.refresh();
                    gates.inherit(&old);
                }
            });
            true
        }

        fn inherit(&self, old: &Predecessors) {
            let mut entries = self.entries();
            let in_use = |name: &str| entries.iter().any(|it| !it.retired && it.name() == name);
            let owed = |entry| old.owed(Entry::name(entry), &upstreams(entry), in_use);
            let owed: Vec<_> = entries.iter().map(owed).collect();
            entries.iter_mut().zip(owed).for_each(|(entry, owed)| entry.inherited = owed);
            withholding::withhold(&mut entries);
        }

        /// Runs `drain`, and meanwhile tells the next proxy at `address` what still runs. The gates
        /// must be closed, and the address not yet given up.
        pub async fn while_draining<T>(
            &self,
            address: SocketAddr,
            drain: impl Future<Output = T>,
        ) -> T {
            let running = self.draining();
            // A store counts those calls itself.
            if self.0.store.is_shared() || running.is_empty() {
                return drain.await;
            }
            let posted =
                self.0.store.host().and_then(|it| Ok(Notice::post(&it, address, running)?));
            let mut notice = match posted {
                Ok(notice) => notice,
                Err(error) => {
                    tracing::warn!(
                        "a proxy that starts now will not count this one's calls: {error}"
                    );
                    return drain.await;
                }
            };
            let mut drain = std::pin::pin!(drain);
            loop {
                let drained = tokio::time::timeout(withholding::TICK, &mut drain).await;
                // If this fails, the last counts stand, and they are no lower.
                let _ = notice.update(self.draining());
                if let Ok(drained) = drained {
                    return drained;
                }
            }
        }

        fn draining(&self) -> Vec<Draining> {
            let entries = self.entries();
            let describe = |entry: &Entry| {
                let running =
                    Some(entry.listed.gate.stats().in_flight).filter(|slots| *slots > 0)?;
                let outers = entries.iter().filter(|outer| entry.outers.contains(&outer.id));
                Some(Draining {
                    gate: entry.name().into(),
                    within: outers.map(|outer| outer.name().into()).collect(),
                    upstreams: upstreams(entry).into_iter().map(String::from).collect(),
                    running,
                    call_length: tidegate::store::unseen_length(&entry.listed.gate),
                })
            };
            entries.iter().filter_map(describe).collect()
        }
    }

    fn upstreams(entry: &Entry) -> Vec<&str> {
        entry.covers.iter().map(|route| route.upstream.as_str()).collect()
    }
}

/// The notice needs Unix's file locks.
#[cfg(not(unix))]
impl Gates {
    pub fn count_predecessors(&self, _: SocketAddr) -> bool {
        false
    }

    pub async fn while_draining<T>(&self, _: SocketAddr, drain: impl Future<Output = T>) -> T {
        drain.await
    }
}
