//! The server and page of `tidegate lab`, which runs the real gate against a simulated dependency.
//!
//! The page only draws. Its query string is an experiment, and `/run` answers with a report. The
//! admin listener's dashboard is built from the same parts, so [`pages`] and [`server`] are public.

#![forbid(unsafe_code)]

mod experiment;
mod explain;
pub mod pages;
mod query;
mod report;
mod rules;
pub mod server;
mod snippets;
mod tally;
mod warnings;
mod words;

use http::{Request, StatusCode, Uri};
use serde::Serialize;
use tidegate::Gate;
use tidegate_http::AllowedHosts;
use tokio::net::TcpListener;

pub use self::rules::ProxyRules;
use self::{
    experiment::Experiment,
    query::Mistake,
    server::{Response, respond, text},
};

/// Each run takes a core and up to 100 MB for a moment. One person needs no more than this.
const RUNS_AT_ONCE: usize = 2;
const RUNS_WAITING: usize = 16;

/// Serves the lab on `listener` to callers that ask for one of `hosts`, without end.
pub async fn serve(listener: TcpListener, hosts: AllowedHosts, rules: ProxyRules) {
    let runs = Gate::builder("lab").limit(RUNS_AT_ONCE).queue(RUNS_WAITING).build();
    let runs = runs.expect("the lab's own settings are valid");
    let answer = move |request: Request<_>| {
        let (refusal, runs) = (server::refusal(&request, &hosts), runs.clone());
        let uri = request.uri().clone();
        async move {
            match refusal {
                Some(refusal) => refusal,
                None => answer(&uri, &runs, rules).await,
            }
        }
    };
    server::serve(listener, answer).await;
}

async fn answer(uri: &Uri, runs: &Gate, rules: ProxyRules) -> Response {
    match uri.path() {
        "/run" => simulate(uri.query().unwrap_or(""), runs, rules).await,
        path => pages::LAB.get(path).unwrap_or_else(|| text(StatusCode::NOT_FOUND, "try /\n")),
    }
}

async fn simulate(query: &str, runs: &Gate, rules: ProxyRules) -> Response {
    let experiment = match Experiment::read(query, rules) {
        Ok(experiment) => experiment,
        Err(mistake) => return json(StatusCode::BAD_REQUEST, &mistake),
    };
    let failed = |status, message: String| json(status, &Mistake { field: None, message });
    let permit = match runs.acquire().await {
        Ok(permit) => permit,
        Err(rejected) => return failed(StatusCode::SERVICE_UNAVAILABLE, rejected.to_string()),
    };
    let work = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        report::of(&experiment).map(|report| json(StatusCode::OK, &report))
    });
    let report = work.await.map_err(anyhow::Error::from).and_then(|report| Ok(report?));
    report.unwrap_or_else(|error| failed(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

fn json(status: StatusCode, body: &impl Serialize) -> Response {
    respond(status, "application/json", serde_json::to_vec(body).expect("all keys are strings"))
}
