//! What the lab needs to know of the proxy.

use tidegate::Settings;

/// How the proxy turns settings as they are typed into those of its gate. The lab does the same, so
/// that a setup behaves as the command line that the page shows for it.
#[derive(Clone, Copy)]
pub struct ProxyRules {
    /// Fills in the settings that were not given.
    pub fill_defaults: fn(Settings) -> Settings,
    /// Returns one replica's part of the settings, given the number of replicas.
    pub split: fn(Settings, u32) -> anyhow::Result<Settings>,
}
