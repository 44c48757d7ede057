//! Following the names whose addresses are the members of pools.

use std::{net::IpAddr, time::Duration};

use futures_util::future::join_all;
use tokio::{
    net::lookup_host,
    time::{sleep, timeout},
};

use crate::config::{Addresses, Config};

/// The time to live that Kubernetes's DNS gives its records by default. It is also how long a lookup
/// may take.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// The addresses of the names that `config` follows. A name that cannot be resolved keeps what it
/// has in `known`, since a failing resolver is no sign that the members have gone.
pub async fn resolve(config: &Config, known: &Addresses) -> Addresses {
    let lookups = config.names_to_follow().into_iter().map(async |name| {
        let found = look_up(name).await.inspect_err(|why| {
            tracing::warn!("cannot resolve {name}, so its members stay as they are: {why}");
        });
        Some((name.to_owned(), found.ok().or_else(|| known.get(name).cloned())?))
    });
    join_all(lookups).await.into_iter().flatten().collect()
}

/// The addresses, once they differ from those that `config` has. Cancel-safe.
pub async fn next_change(config: &Config) -> Addresses {
    loop {
        sleep(LOOK_EVERY).await;
        let found = resolve(config, &config.addresses).await;
        if found != config.addresses {
            return found;
        }
    }
}

/// In one family, as a server that has an address in each must not count twice.
async fn look_up(name: &str) -> anyhow::Result<Vec<IpAddr>> {
    let found = timeout(LOOK_EVERY, lookup_host((name, 0))).await??;
    let mut addresses: Vec<_> = found.map(|address| address.ip()).collect();
    if addresses.iter().any(IpAddr::is_ipv4) {
        addresses.retain(IpAddr::is_ipv4);
    }
    addresses.sort_unstable();
    addresses.dedup();
    anyhow::ensure!(!addresses.is_empty(), "it has no address");
    Ok(addresses)
}
