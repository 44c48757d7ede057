//! Sharing the process's gates with its replicas.

use tidegate::{Gate, Settings};

/// The flags that say how limits are shared, which are also the config file's `[store]` table.
#[derive(clap::Args, serde::Deserialize, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Replicas")]
#[group(id = "store")]
#[serde(default, deny_unknown_fields)]
pub struct Options {}

/// Where the process's gates get their slots.
pub struct Store {}

impl Store {
    /// Opens the store that `options` name, if any.
    pub async fn open(_options: &Options) -> anyhow::Result<Self> {
        Ok(Self {})
    }

    /// This replica's part of a gate's settings.
    pub fn local(&self, settings: &Settings) -> anyhow::Result<Settings> {
        Ok(settings.clone())
    }

    /// Shares a gate that has just been built and has admitted nothing.
    pub fn attach(&self, _gate: &Gate) -> anyhow::Result<()> {
        Ok(())
    }

    /// Gives back what this replica holds, before the process exits.
    pub async fn leave(&self) {}
}
