//! The settings that share a gate among processes.

use std::{error::Error, iter::successors, time::Duration};

use tidegate::{Gate, text};
use tidegate_redis::{OnLoss, Replica, Store};

#[derive(Default)]
pub(crate) struct Sharing {
    host_wide: bool,
    host_dir: Option<String>,
    redis: Option<Store>,
    lease: Option<Duration>,
    on_store_loss: Option<OnLoss>,
    replicas: Option<usize>,
}

impl Sharing {
    /// Takes a setting, or returns false if it is not about sharing.
    pub fn set(&mut self, setting: &str, value: &str) -> Result<bool, String> {
        match setting {
            "host_wide" => self.host_wide = crate::switch(value)?,
            "host_dir" => self.host_dir = Some(value.into()),
            "redis" => self.redis = Some(Store::new(value).map_err(with_causes)?),
            "lease" => self.lease = Some(text::duration(value).map_err(with_causes)?),
            "replicas" => self.replicas = Some(text::count(value).map_err(with_causes)?),
            "on_store_loss" => {
                self.on_store_loss = Some(match value.trim().to_lowercase().as_str() {
                    "refuse" => OnLoss::Refuse,
                    "share" => OnLoss::Share,
                    _ => return Err(format!("{value:?} is not refuse or share")),
                });
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn share(self, gate: &Gate) -> Result<Option<Replica>, String> {
        let has_redis = self.redis.is_some();
        let conflicts = [
            (self.host_wide && has_redis, "`host_wide` cannot be used with `redis`"),
            (self.host_dir.is_some() && !self.host_wide, "`host_dir` needs `host_wide`"),
            (self.lease.is_some() && !has_redis, "`lease` needs `redis`"),
            (self.on_store_loss.is_some() && !has_redis, "`on_store_loss` needs `redis`"),
            (self.replicas.is_some() && !has_redis, "`replicas` needs `redis`"),
        ];
        if let Some((_, conflict)) = conflicts.into_iter().find(|(applies, _)| *applies) {
            return Err(conflict.into());
        }
        if self.host_wide {
            share_on_host(gate, self.host_dir).map_err(|why| format!("`host_wide`: {why}"))?;
        }
        let Some(mut store) = self.redis else { return Ok(None) };
        if let Some(lease) = self.lease {
            store = store.lease(lease).map_err(|why| format!("`lease`: {why}"))?;
        }
        let store = store.on_loss(self.on_store_loss.unwrap_or_default());
        store.replicas(self.replicas.unwrap_or(0)).share(gate).map(Some).map_err(with_causes)
    }
}

#[cfg(unix)]
fn share_on_host(gate: &Gate, directory: Option<String>) -> Result<(), String> {
    use tidegate_host::Host;
    directory.map_or_else(Host::new, Host::at).and_then(|it| it.share(gate)).map_err(with_causes)
}

#[cfg(not(unix))]
fn share_on_host(_: &Gate, _: Option<String>) -> Result<(), String> {
    Err("needs a Unix system".into())
}

fn with_causes(error: impl Error) -> String {
    let chain = successors(Some(&error as &dyn Error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
