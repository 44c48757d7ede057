//! A store through which gates are shared.

use std::{
    fmt,
    ops::RangeInclusive,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tidegate::{Gate, store::Supplier};

use crate::{
    address::Address,
    connection::Connections,
    error::Error,
    options::{OnLoss, Options},
    replica::Replica,
    shared_gate::SharedGate,
    status::StatusReporter,
    worker::Worker,
};

/// Below this, a busy machine's scheduling alone loses leases. Above it, a crash is an outage.
const LEASES: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

/// A Redis or Valkey store through which gates are shared.
///
/// All the gates that are shared through a `Store` and its clones use one thread and one
/// connection, or in a cluster one for each node. The first [`share`](Self::share) starts them.
#[derive(Clone)]
#[must_use]
pub struct Store {
    address: Arc<Address>,
    options: Options,
    worker: Arc<Mutex<Option<Worker>>>,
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
    /// `rediss` in place of `redis` means TLS, which needs the feature `tls-ring` or `tls`.
    /// The options are `ca`, `cert` and `key`, which name
    /// PEM files, and `sentinel_username` and `sentinel_password`.
    ///
    /// # Errors
    ///
    /// Says what is wrong with the URL or a file that it names, without repeating the URL.
    pub fn new(url: &str) -> Result<Self, Error> {
        let address = Arc::new(Address::parse(url)?);
        Ok(Self { address, options: Options::default(), worker: Arc::default() })
    }

    /// The password, in place of any in the URL. `redis://name@host` then names the user.
    pub fn password(mut self, password: &str) -> Self {
        Arc::make_mut(&mut self.address).set_password(password);
        Self { worker: Arc::default(), ..self }
    }

    /// How long a replica may be silent before it counts as lost: 5 s by default. Give every replica
    /// the same. A lost replica keeps its slots for longer if its calls may still be running.
    ///
    /// # Errors
    ///
    /// If it is under 100 ms or over an hour.
    pub fn lease(self, lease: Duration) -> Result<Self, Error> {
        if !LEASES.contains(&lease) {
            return Err(Error::new(format!("the lease must be from 100ms to 1h, not {lease:?}")));
        }
        Ok(Self { options: Options { lease, ..self.options }, worker: Arc::default(), ..self })
    }

    /// What a replica does while the store is unreachable.
    pub fn on_loss(self, on_loss: OnLoss) -> Self {
        Self { options: Options { on_loss, ..self.options }, ..self }
    }

    /// The fewest replicas that [`OnLoss::Share`] reckons with. Without this, a replica that has
    /// never reached the store has no share.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { options: Options { replicas, ..self.options }, ..self }
    }

    /// Makes the gate's limit, rates and pauses, and those of its keys, hold across all the gates
    /// of the same name that are shared through this store.
    ///
    /// It returns at once, and needs no runtime.
    ///
    /// # Errors
    ///
    /// If the gate is already shared, or no thread can be started.
    pub fn share(&self, gate: &Gate) -> Result<Replica, Error> {
        let name = gate.name();
        let mut worker = self.worker.lock().unwrap_or_else(PoisonError::into_inner);
        let worker = match &mut *worker {
            Some(worker) => worker,
            none => {
                let connections = Connections::new(self.address.clone(), self.options.lease);
                let failed = Error::new(format!("cannot start sharing gate {name:?}"));
                none.insert(Worker::start(connections).map_err(|error| failed.because(error))?)
            }
        };
        let (keys, supplier) = Supplier::attach(gate)
            .and_then(|supplier| Some((supplier.keys()?, supplier)))
            .ok_or_else(|| Error::new(format!("gate {name:?} is already shared")))?;
        let reporter = StatusReporter::new(name, self.address.to_string());
        let (replica, requests) = Replica::new(reporter.subscribe());
        worker.add(SharedGate { options: self.options, supplier, keys, reporter, requests });
        Ok(replica)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Store").field("address", &self.address.to_string()))
            .field("lease", &self.options.lease)
            .field("on_loss", &self.options.on_loss)
            .finish_non_exhaustive()
    }
}
