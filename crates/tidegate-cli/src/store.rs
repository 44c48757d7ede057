//! Sharing the process's gates with its replicas.

use std::{
    fmt,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures_util::future::join_all;
use serde::Deserialize;
use tidegate::{Gate, Limit, Rate, Settings, text};
use tidegate_redis::{OnLoss, Replica, State, Status};

/// Holds the store's password, which in a flag would show in the list of processes.
pub const PASSWORD_VARIABLE: &str = "TIDEGATE_REDIS_PASSWORD";

/// The flags that say how limits are shared, which are also the config file's `[store]` table.
#[derive(clap::Args, Deserialize, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Replicas")]
#[group(id = "store")]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Hold one limit over all of this user's processes on this machine that have the same --name
    #[arg(long, requires = "name")]
    host_wide: bool,
    /// Where host-wide gates are kept [default: TIDEGATE_HOST_DIR, or the user's own]
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    #[serde(deserialize_with = "absolute_path")]
    host_dir: Option<PathBuf>,
    /// Hold one limit across all the replicas of the same --name, through this Redis or Valkey:
    /// redis://HOST, rediss://HOST or redis+sentinel://HOST,HOST/MASTER. The password may be in
    /// TIDEGATE_REDIS_PASSWORD
    #[arg(long, value_name = "URL", requires = "name")]
    redis: Option<Url>,
    /// How long a replica may be silent before it counts as lost [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = text::duration, requires = "redis")]
    #[serde(deserialize_with = "text::optional_duration")]
    lease: Option<Duration>,
    /// While the store is unreachable: `refuse` calls, or go on with an equal `share`, which can
    /// pass the limit [default: refuse]
    #[arg(long, value_name = "ACTION", requires = "redis", ignore_case = true)]
    #[arg(hide_possible_values = true)]
    on_store_loss: Option<OnStoreLoss>,
    /// Without a store, take one Nth of the limit and the rate. With one, the fewest replicas that
    /// `share` reckons with
    #[arg(long, value_name = "N", value_parser = text::count::<u32>)]
    #[serde(deserialize_with = "text::optional_count")]
    replicas: Option<u32>,
}

/// It may hold a password. Any text is taken, since an error from the parser would quote it.
#[derive(Deserialize, Clone, PartialEq)]
#[serde(transparent)]
struct Url(String);

impl From<String> for Url {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Url(..)")
    }
}

#[derive(clap::ValueEnum, Deserialize, Clone, Copy, Debug, PartialEq)]
#[serde(rename_all = "snake_case")]
enum OnStoreLoss {
    Refuse,
    Share,
}

/// A relative one would name a different place for each process that reads the file.
fn absolute_path<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    let path = Some(PathBuf::deserialize(input)?).filter(|path| path.is_absolute());
    path.map(Some).ok_or_else(|| serde::de::Error::custom("write the path in full, from /"))
}

/// The place for host-wide gates: `directory`, or else the default.
#[cfg(unix)]
pub fn host_at(directory: Option<&std::path::Path>) -> anyhow::Result<tidegate_host::Host> {
    Ok(directory.map_or_else(tidegate_host::Host::new, tidegate_host::Host::at)?)
}

impl Options {
    /// Shares host-wide unless Redis is named, and returns whether it does.
    pub fn default_to_host_wide(&mut self) -> bool {
        self.host_wide |= self.redis.is_none();
        self.host_wide
    }

    /// Whether the gates are shared with this machine's other processes.
    #[cfg(unix)]
    pub fn is_host_wide(&self) -> bool {
        self.host_wide
    }

    /// Where this machine's processes meet.
    #[cfg(unix)]
    pub fn host(&self) -> anyhow::Result<tidegate_host::Host> {
        host_at(self.host_dir.as_deref())
    }

    /// This replica's part of a gate's settings.
    pub fn local(&self, settings: &Settings) -> anyhow::Result<Settings> {
        let parts = self.replicas.filter(|_| self.redis.is_none());
        split(settings.clone(), parts.unwrap_or(1).max(1))
    }
    /// Checks the options, and that they suit these gates, without touching the network.
    pub fn check<'a>(
        &self,
        gates: impl IntoIterator<Item = (&'a str, &'a Settings)>,
    ) -> anyhow::Result<()> {
        Store::new(self)?;
        gates.into_iter().try_for_each(|(name, settings)| {
            self.local(settings).map(drop).with_context(|| format!("gate {name:?}"))
        })
    }
}

/// Where the process's gates get their slots.
pub struct Store {
    options: Options,
    /// Without one, each gate has its part of its settings to itself.
    redis: Option<tidegate_redis::Store>,
    /// With their gates' names, oldest first.
    replicas: Mutex<Vec<(String, Replica)>>,
}

impl Store {
    /// The store that `options` name, if any. Gates connect to it as they are attached.
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let Options { host_wide, host_dir, redis, lease, on_store_loss, replicas } = options;
        ensure!(!host_wide || cfg!(unix), "`host_wide` needs Linux or macOS");
        ensure!(
            !host_wide || (redis.is_none() && replicas.is_none()),
            "a host-wide limit cannot also have `redis` or `replicas`"
        );
        ensure!(*host_wide || host_dir.is_none(), "`host_dir` needs `host_wide` to be set");
        ensure!(*replicas != Some(0), "`replicas` must be more than zero");
        let shares = *on_store_loss == Some(OnStoreLoss::Share);
        let redis = match redis {
            None if lease.is_some() || on_store_loss.is_some() => {
                bail!("`lease` and `on_store_loss` need `redis` to be set")
            }
            None => None,
            Some(_) if replicas.is_some() && !shares => bail!(
                "a store counts the replicas itself: with one, `replicas` is used only if \
                 `on_store_loss` is share"
            ),
            Some(Url(url)) => {
                let mut store = tidegate_redis::Store::new(url)
                    // Its message includes its source, which would otherwise be printed twice.
                    .map_err(|error| anyhow::anyhow!("{error}"))?
                    .on_loss(if shares { OnLoss::Share } else { OnLoss::Refuse })
                    .replicas(replicas.unwrap_or(0) as usize);
                if let Some(lease) = lease {
                    store = store.lease(*lease)?;
                }
                // A secret that was read from a file often ends in a newline.
                let password = std::env::var(PASSWORD_VARIABLE).unwrap_or_default();
                match password.trim_end_matches(['\r', '\n']) {
                    "" => Some(store),
                    password => Some(store.password(password)),
                }
            }
        };
        Ok(Self { options: options.clone(), redis, replicas: Mutex::default() })
    }

    /// This replica's part of a gate's settings.
    pub fn local(&self, settings: &Settings) -> anyhow::Result<Settings> {
        self.options.local(settings)
    }

    /// Where this machine's processes meet.
    #[cfg(unix)]
    pub fn host(&self) -> anyhow::Result<tidegate_host::Host> {
        self.options.host()
    }

    /// Whether other processes count this one's calls.
    #[cfg(unix)]
    pub fn is_shared(&self) -> bool {
        self.options.host_wide || self.redis.is_some()
    }

    /// Shares a gate that has just been built and has admitted nothing.
    pub fn attach(&self, gate: &Gate) -> anyhow::Result<()> {
        #[cfg(unix)]
        if self.options.host_wide {
            self.host()?.share(gate)?;
        }
        if let Some(store) = &self.redis {
            let mut replicas = self.replicas();
            replicas.retain(|(_, replica)| replica.status().state != State::Left);
            replicas.push((gate.name().into(), store.share(gate)?));
        }
        Ok(())
    }

    /// What the newest gate of this name last heard from the store, if it is shared.
    pub fn status(&self, gate: &str) -> Option<Status> {
        let replicas = self.replicas();
        let named = replicas.iter().filter(|(name, _)| name == gate);
        named.map(|(_, replica)| replica.status()).rfind(|status| status.state != State::Left)
    }

    /// Gives back what this replica holds, before the process exits.
    pub async fn leave(&self) {
        let replicas = std::mem::take(&mut *self.replicas());
        join_all(replicas.into_iter().map(|(_, replica)| replica.leave())).await;
    }

    fn replicas(&self) -> MutexGuard<'_, Vec<(String, Replica)>> {
        self.replicas.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One part in `replicas` of the limit and the rates, rounded so that the parts never pass them.
pub(crate) fn split(mut settings: Settings, replicas: u32) -> anyhow::Result<Settings> {
    let parts = replicas as usize;
    if let Some(Limit::Adaptive { min, .. }) = &mut settings.limit {
        *min = (*min / parts).max(1);
    }
    if let Some(Limit::Fixed(most) | Limit::Adaptive { max: most, .. }) = &mut settings.limit {
        ensure!(
            *most >= parts,
            "a limit of {most} cannot be split among {replicas} replicas: share it through Redis"
        );
        *most /= parts;
    }
    let parts = u64::from(replicas);
    for rate in [&mut settings.rate, &mut settings.cost_rate].into_iter().flatten() {
        *rate = match rate.count() % parts {
            0 => Rate::new(rate.count() / parts, rate.period()),
            _ => Rate::new(rate.count(), rate.period().saturating_mul(replicas)),
        };
    }
    for burst in [&mut settings.burst, &mut settings.cost_burst].into_iter().flatten() {
        *burst = (*burst / parts).max(1);
    }
    Ok(settings)
}
