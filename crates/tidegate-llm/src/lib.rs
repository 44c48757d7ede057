//! What the requests, answers and headers of the model APIs say of tokens and quotas. It does no
//! I/O, and changes no byte: whoever sends the calls shows it what passes.
//!
//! ```
//! use http::{HeaderMap, Method, StatusCode};
//! use tidegate_llm::{Account, Endpoint, Models, Recognition};
//!
//! let models = Models::new(tidegate::Gate::new(8));
//! let headers = HeaderMap::new();
//! let endpoint = Endpoint::of(&Method::POST, "/api/generate", &headers, Recognition::ByPath);
//! let prompt = endpoint.unwrap().read(br#"{"model": "llama3", "prompt": "Why tides?"}"#).unwrap();
//!
//! let call = models.call(&prompt, Account::new("localhost:11434", None));
//! let mut permit = call.request().key("tenant-a").try_acquire()?;
//! let mut meter = call.meter();
//! // Send the call here, and show the meter its answer as that comes.
//! meter.read_head(&permit, StatusCode::OK, &headers, false);
//! meter.read_body(br#"{"done": true, "prompt_eval_count": 9, "eval_count": 120}"#);
//! meter.settle(&mut permit, true);
//! assert_eq!(permit.cost(), 129);
//! # Ok::<(), tidegate::Rejected>(())
//! ```
#![forbid(unsafe_code)]

// The modules are in layers, lowest first, and none imports a higher layer.
mod api;
mod decode;
mod json;
mod tally;

mod headers;
mod prompt;
mod refusal;
mod usage;

mod estimate;

mod model;

mod call;

mod models;

pub use api::{Api, Endpoint, Recognition};
pub use call::{Meter, ModelCall};
pub use headers::{quota_readings, quota_wait};
pub use model::ModelStats;
pub use models::{Account, Models, ModelsStats};
pub use prompt::Prompt;
pub use refusal::RefusalBody;
pub use tally::{Tally, Tokens};
pub use usage::{Usage, UsageReader};
