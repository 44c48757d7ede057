//! A store, and the terms on which gates are shared through it.

use std::{fmt, ops::RangeInclusive, sync::Arc, time::Duration};

use tidegate::Gate;

use crate::{Replica, address::Address};

/// Outlasts a pause for garbage collection or a retransmission, and is short next to the time that
/// an orchestrator takes to replace a dead replica.
const DEFAULT_LEASE: Duration = Duration::from_secs(5);
/// Below this, a busy machine's scheduling alone loses leases. Above it, a crash is an outage.
const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

/// What a replica does while the store is unreachable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLoss {
    /// It refuses the calls that its lease does not cover, with
    /// [`StoreUnavailable`](tidegate::Reason::StoreUnavailable). The limit holds.
    #[default]
    Refuse,
    /// It goes on with an equal share of the limit and the rates, by the last known number of
    /// replicas. The limit can be passed if other replicas still reach the store.
    Share,
}

/// A Redis or Valkey store through which gates are shared. It only describes one: each shared gate
/// makes its own connection.
#[derive(Clone)]
#[must_use]
pub struct Store {
    pub(crate) address: Arc<Address>,
    pub(crate) lease: Duration,
    pub(crate) on_loss: OnLoss,
    pub(crate) replicas: usize,
}

impl Store {
    /// The store at `url`. This does not touch the network.
    ///
    /// | store | URL |
    /// |---|---|
    /// | one server | `redis://[[user]:password@]host[:6379][/db]`, or `unix:///path` |
    /// | Cluster | the same, with one node or several: `redis://a:7000,b:7000` |
    /// | Sentinel | `redis+sentinel://[[user]:password@]a[:26379],b/master[/db]` |
    ///
    /// `rediss` in place of `redis` means TLS. The options are `ca`, `cert` and `key`, which name
    /// PEM files, and `sentinel_username` and `sentinel_password`.
    ///
    /// # Errors
    ///
    /// Says what is wrong with the URL or a file that it names, without repeating the URL.
    pub fn new(url: &str) -> Result<Self, Error> {
        let address = Arc::new(Address::parse(url)?);
        Ok(Self { address, lease: DEFAULT_LEASE, on_loss: OnLoss::default(), replicas: 0 })
    }

    /// The password, in place of any in the URL. `redis://name@host` then names the user.
    pub fn password(mut self, password: &str) -> Self {
        Arc::make_mut(&mut self.address).set_password(password);
        self
    }

    /// How long a dead replica keeps its slots: 5 s by default. Give every replica the same.
    ///
    /// # Errors
    ///
    /// If it is under 100 ms or over an hour.
    pub fn lease(self, lease: Duration) -> Result<Self, Error> {
        if !LEASES.contains(&lease) {
            return Err(Error::new(format!("the lease must be from 100ms to 1h, not {lease:?}")));
        }
        Ok(Self { lease, ..self })
    }

    /// What a replica does while the store is unreachable.
    pub fn on_loss(self, on_loss: OnLoss) -> Self {
        Self { on_loss, ..self }
    }

    /// The fewest replicas that [`OnLoss::Share`] reckons with. Without this, a replica that has
    /// never reached the store has no share.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// Makes the gate's limit, rates and pauses hold across all the gates of the same name that
    /// are shared through this store. It returns at once, and needs no runtime.
    ///
    /// # Errors
    ///
    /// If the gate is already shared, or no thread can be started.
    pub fn share(&self, gate: &Gate) -> Result<Replica, Error> {
        Replica::start(self, gate)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Store").field("address", &self.address.to_string()))
            .field("lease", &self.lease)
            .field("on_loss", &self.on_loss)
            .finish_non_exhaustive()
    }
}

/// A store that cannot be used as it was described. It never holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: String) -> Self {
        Self(message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
