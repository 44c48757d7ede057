//! One shared gate's drivers: its own, and one for each key whose limit or rates are in use.

use std::{
    collections::HashMap,
    future::poll_fn,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tidegate::store::{KeySuppliers, Supplier};
use tokio::{
    select,
    sync::mpsc::{UnboundedSender, unbounded_channel},
    task::{self, JoinSet},
};

use crate::{
    connection::Connections,
    driver::Driver,
    options::Options,
    protocol::Keys,
    replica::{GiveBack, Requests},
    status::StatusReporter,
};

pub(crate) struct SharedGate {
    pub options: Options,
    pub supplier: Supplier,
    pub keys: KeySuppliers,
    pub reporter: StatusReporter,
    pub requests: Requests,
}

impl SharedGate {
    /// Runs until the gate is closed and its last call has ended.
    pub async fn run(self, connections: Arc<Connections>) {
        let Self { options, supplier, keys, reporter, mut requests } = self;
        let (name, status) = (reporter.gate.clone(), reporter.subscribe());
        let mut drivers = Drivers { connections, tasks: JoinSet::new(), inboxes: HashMap::new() };
        drivers.start(Keys::of(&name, None), options, supplier, Some(reporter));
        while !drivers.tasks.is_empty() {
            select! {
                supplier = poll_fn(|cx| keys.poll_next(cx)) => {
                    // The key's own state cannot say how many replicas there are in an outage.
                    let replicas = options.replicas.max(status.borrow().replicas);
                    let keys = Keys::of(&name, supplier.key());
                    requests.has_keys.store(true, Relaxed);
                    drivers.start(keys, Options { replicas, ..options }, supplier, None);
                }
                Some(request) = requests.received.recv() => {
                    // A driver that has just ended has nothing to give back.
                    drivers.inboxes.values().for_each(|inbox| drop(inbox.send(request.clone())));
                }
                Some(ended) = drivers.tasks.join_next_with_id() => {
                    drivers.inboxes.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                    requests.has_keys.store(drivers.tasks.len() > 1, Relaxed);
                }
            }
        }
    }
}

struct Drivers {
    connections: Arc<Connections>,
    tasks: JoinSet<()>,
    inboxes: HashMap<task::Id, UnboundedSender<GiveBack>>,
}

impl Drivers {
    fn start(
        &mut self,
        keys: Keys,
        options: Options,
        supplier: Supplier,
        reporter: Option<StatusReporter>,
    ) {
        let (inbox, requests) = unbounded_channel();
        let driver = Box::new(Driver::new(options, supplier, reporter, requests));
        let task = self.tasks.spawn(driver.run(Arc::new(keys), self.connections.clone()));
        self.inboxes.insert(task.id(), inbox);
    }
}
