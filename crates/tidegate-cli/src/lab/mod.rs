//! `tidegate lab`: a page that runs the real gate against a simulated dependency.
//!
//! The page only draws. Its query string is an [`Experiment`], and `/run` answers with a report.

mod experiment;
mod explain;
mod query;
mod report;
mod snippets;
mod tally;
mod warnings;
mod words;

use std::{net::SocketAddr, process::ExitCode};

use http::{Request, StatusCode};
use serde::Serialize;
use tidegate::Gate;

use self::{experiment::Experiment, query::Mistake};
use crate::{
    flags, pages,
    platform::Signals,
    server::{self, Response, respond, text},
};

/// Each run takes a core and up to 100 MB for a moment. One person needs no more than this.
const RUNS_AT_ONCE: usize = 2;
const RUNS_WAITING: usize = 16;

#[derive(clap::Args)]
pub struct Flags {
    /// Where to serve the page
    #[arg(long, value_name = "ADDR", value_parser = flags::address, default_value = "127.0.0.1:7070")]
    listen: SocketAddr,
}

pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let runs = Gate::builder("lab").limit(RUNS_AT_ONCE).queue(RUNS_WAITING).build()?;
    let listener = server::listen("lab", flags.listen).await?;
    tokio::spawn(server::serve(listener, move |request| answer(request.map(drop), runs.clone())));
    signals.next().await;
    Ok(ExitCode::SUCCESS)
}

async fn answer(request: Request<()>, runs: Gate) -> Response {
    if let Some(refusal) = server::unless_reading(request.method()) {
        return refusal;
    }
    match request.uri().path() {
        "/run" => simulate(request.uri().query().unwrap_or(""), &runs).await,
        path => pages::LAB.get(path).unwrap_or_else(|| text(StatusCode::NOT_FOUND, "try /\n")),
    }
}

async fn simulate(query: &str, runs: &Gate) -> Response {
    let experiment = match Experiment::read(query) {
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
