//! `tidegate proxy` as a process: start-up, reloads and the drain.

use std::{net::SocketAddr, process::ExitCode, sync::Arc};

use anyhow::Context;
use tidegate_http::AllowedHosts;
use tidegate_proxy::Proxy;
use tokio::{sync::watch, time::timeout};

use crate::{
    admin::{self, Reloads, Sidecar},
    config::{Addresses, Config, ProxyFlags},
    gates::Gates,
    listener,
    logs::{self, announce},
    names,
    platform::{self, Signal, Signals},
};

/// With fewer, connections run out before a gate's default queue is full.
const FEW_FILES: u64 = 4096;

/// Serves until it is told to stop.
pub async fn run(flags: ProxyFlags) -> anyhow::Result<ExitCode> {
    let config = flags.load()?;
    let mut signals = Signals::new()?;
    let mut running = Running::start(config).await?;
    loop {
        tokio::select! {
            signal = signals.next() => match signal {
                Signal::Reload => running.reload(&flags).await,
                Signal::Stop => break,
            },
            addresses = names::next_change(&running.config) => running.follow(addresses),
        }
    }
    tokio::select! {
        () = running.drain() => {}
        () = async { while signals.next().await != Signal::Stop {} } => {
            tracing::warn!("told again to stop: cutting the calls that still run");
        }
    }
    running.gates.leave().await;
    // Dropping the calls that are being cut would look like their end, and the store would pass
    // their slots on while the upstream still works on them.
    std::mem::forget(running);
    announce("stopped");
    Ok(ExitCode::SUCCESS)
}

/// A proxy with its gates and its admin listener. Dropping it stops the proxy.
pub struct Running {
    /// Where callers connect.
    pub address: SocketAddr,
    /// Where the admin listener is.
    pub admin: Option<SocketAddr>,
    config: Config,
    gates: Gates,
    proxy: Arc<Proxy>,
    reloads: watch::Sender<Reloads>,
    admin_hosts: watch::Sender<AllowedHosts>,
}

impl Running {
    /// Binds the listeners and starts serving.
    pub async fn start(mut config: Config) -> anyhow::Result<Self> {
        config.addresses = names::resolve(&config, &config.addresses).await;
        let files = platform::raise_open_file_limit();
        let options = config.server.options(files);
        if let Some(files) = files.filter(|files| *files < FEW_FILES) {
            let callers = options.max_connections;
            tracing::warn!(
                "only {files} files may be open, for {callers} callers: raise `ulimit -Hn`"
            );
        }

        let listener = listener::bind("proxy", config.server.listen)?;
        let address = listener.local_addr()?;
        let gates = Gates::new(&config.store)?;
        let table = gates.arrange(&config.gates(), |gates| config.table(gates))?;
        let has_predecessor = gates.count_predecessors(address);
        describe(&config);
        let proxy =
            Arc::new(Proxy::start(listener, options, table).context("cannot start the proxy")?);

        let (reloads, seen) = watch::channel(Reloads::default());
        let watched = Arc::downgrade(&proxy);
        let figures = move || {
            let proxy = watched.upgrade()?;
            Some(Sidecar {
                proxy: proxy.stats(),
                models: proxy.model_stats(),
                keys: proxy.tenant_tokens(),
                reloads: *seen.borrow(),
            })
        };
        let (admin_hosts, hosts) = watch::channel(config.admin_hosts());
        let admin = match config.server.admin {
            Some(admin) if has_predecessor => {
                Some(admin::start_once_free(admin, hosts, &gates, figures).await?)
            }
            admin => admin::start_with(admin, hosts, &gates, figures).await?,
        };
        // Last, so that whoever waits for this line finds everything up.
        listener::announce("proxy", address);
        Ok(Self { address, admin, config, gates, proxy, reloads, admin_hosts })
    }

    fn install(&self, config: &Config) -> anyhow::Result<()> {
        self.gates.arrange(&config.gates(), |gates| self.proxy.reload(config.table(gates)))
    }

    /// Makes the members match the addresses that their names now have.
    fn follow(&mut self, addresses: Addresses) {
        let before = std::mem::replace(&mut self.config.addresses, addresses);
        if let Err(error) = self.install(&self.config) {
            tracing::error!("cannot follow a name to its new addresses: {error:#}");
            self.config.addresses = before;
        }
    }

    async fn reload(&mut self, flags: &ProxyFlags) {
        let mut loaded = flags.load();
        if let Ok(next) = &mut loaded {
            Arc::make_mut(&mut next.tenants).carry_on_from(&self.config.tenants);
            next.addresses = names::resolve(next, &self.config.addresses).await;
        }
        let reloaded = loaded.and_then(|next| {
            self.config.allows_reload(&next)?;
            self.install(&next)?;
            self.admin_hosts.send_replace(next.admin_hosts());
            self.config = next;
            Ok(())
        });
        self.reloads.send_modify(|reloads| {
            reloads.applied += u64::from(reloaded.is_ok());
            reloads.last_failed = reloaded.is_err();
        });
        match reloaded {
            Ok(()) => {
                describe(&self.config);
                announce("reload done");
            }
            Err(error) => {
                tracing::error!(target: logs::PACED, "reload refused, and nothing has changed: {error:#}");
            }
        }
    }

    async fn drain(&self) {
        let grace = self.config.server.shutdown_grace;
        self.gates.close();
        announce(format_args!(
            "stopping: running calls have {} to finish",
            humantime::format_duration(grace)
        ));
        // A call whose caller has left has no connection, yet holds a slot that the store must not
        // pass on.
        let drain =
            async { tokio::join!(self.proxy.drain(grace), timeout(grace, self.gates.idle())) };
        let (drained, idle) = self.gates.while_draining(self.address, drain).await;
        if drained.cut > 0 || idle.is_err() {
            tracing::warn!(
                connections = drained.cut,
                "the grace is over: cutting the calls that still run"
            );
        }
    }
}

fn describe(config: &Config) {
    config.routes().for_each(announce);
    config.warnings().for_each(|warning| tracing::warn!("{warning}"));
}
