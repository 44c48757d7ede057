//! A batch of user look-ups over HTTP, ten at a time, with retries and a progress bar.
//!
//! An argument gives the number of users. The service is started here, and fails the first request
//! for one user in a hundred.

use std::{
    collections::HashSet,
    error::Error,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use futures_util::StreamExt;
use indicatif::ProgressBar;
use tidegate::{Gate, Outcome};
use tokio::{net::TcpListener, sync::Semaphore};

struct Service {
    places: Semaphore,
    failed_once: Mutex<HashSet<u64>>,
}

async fn user(
    State(service): State<Arc<Service>>,
    Path(id): Path<u64>,
) -> Result<String, StatusCode> {
    let _place = service.places.try_acquire().map_err(|_| StatusCode::TOO_MANY_REQUESTS)?;
    tokio::task::yield_now().await;
    if id.is_multiple_of(100) && service.failed_once.lock().unwrap().insert(id) {
        return Err(StatusCode::BAD_GATEWAY);
    }
    Ok(format!("user {id}"))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let users: u64 = std::env::args().nth(1).map_or(Ok(5000), |count| count.parse())?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let service = Arc::new(Service { places: Semaphore::new(10), failed_once: Mutex::default() });
    let app = Router::new().route("/users/{id}", get(user)).with_state(service);
    tokio::spawn(axum::serve(listener, app).into_future());

    let client = reqwest::Client::builder().no_proxy().build()?;
    let look_up = move |id| {
        let request = client.get(format!("http://{address}/users/{id}"));
        async move { request.send().await?.error_for_status()?.text().await }
    };

    let gate = Gate::builder("users").limit(10).build()?;
    let mut outcomes = gate
        .fan_out(0..users, look_up)
        .retry(3, |error| error.status().is_some_and(|status| status.is_server_error()))
        .stream();

    let progress = ProgressBar::new(users);
    while let Some((index, outcome)) = outcomes.next().await {
        match outcome {
            Outcome::Done(_user) => progress.inc(1),
            other => progress.println(format!("user {index}: {other:?}")),
        }
    }
    progress.abandon();
    println!("{} of {users} users, in {} requests", progress.position(), gate.stats().admitted);
    assert_eq!(progress.position(), users);
    Ok(())
}
