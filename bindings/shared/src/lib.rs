//! Builds a gate for a program in another language, from settings that are given by name as text.
//!
//! The names and values are those of a gate and of the `[store]` table in the config file.

mod sharing;

use serde_json::{Map, Value};
use tidegate::{Gate, Settings};
pub use tidegate_redis::Replica;

use crate::sharing::Sharing;

/// A gate that has been built and, if its settings ask for that, shared.
#[derive(Debug)]
pub struct Opened {
    /// The gate.
    pub gate: Gate,
    /// Its part in Redis. Drop this at exit, to give idle slots back: that blocks for up to a second.
    pub replica: Option<Replica>,
}

/// Builds the gate `name`. Of two settings with one name, the later holds.
///
/// # Errors
///
/// A message that names the setting which is unknown, wrong or at odds with another.
pub fn open(
    name: &str,
    settings: &[(String, String)],
    within: Option<&Gate>,
) -> Result<Opened, String> {
    let (mut sharing, mut table) = (Sharing::default(), Map::new());
    for (setting, text) in settings {
        let named = |problem: String| format!("`{setting}`: {problem}");
        if !sharing.set(setting, text).map_err(named)? {
            let value = match setting.as_str() {
                "breaker" => Value::Bool(switch(text).map_err(named)?),
                _ => Value::String(text.clone()),
            };
            // Read as each is added, since serde's errors do not say which field they are about.
            table.insert(setting.clone(), value);
            read(&table).map_err(named)?;
        }
    }
    let mut builder = Gate::builder(name).settings(read(&table)?);
    if let Some(outer) = within {
        builder = builder.within(outer);
    }
    let gate = builder.build().map_err(|error| error.to_string())?;
    let replica = sharing.share(&gate)?;
    Ok(Opened { gate, replica })
}

fn read(table: &Map<String, Value>) -> Result<Settings, String> {
    serde_json::from_value(Value::Object(table.clone())).map_err(|error| error.to_string())
}

fn switch(text: &str) -> Result<bool, String> {
    text.trim().to_lowercase().parse().map_err(|_| format!("{text:?} is not true or false"))
}
