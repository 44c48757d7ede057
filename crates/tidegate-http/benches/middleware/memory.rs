//! An axum service that keeps 1 MiB per request, offered four times its capacity in 1 GiB.

use std::{
    fs,
    hint::black_box,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, routing::get};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidegate_http::GateLayer;
use tokio::{
    net::TcpListener,
    time::{Instant, interval, sleep_until},
};

use crate::runtime;

/// The argument with which this program runs itself as the server.
pub const SERVER: &str = "memory-server";

const CAPACITY: u32 = 1000;
const OFFERED: u32 = 4000;
const LATENCY: Duration = Duration::from_millis(50);
/// Capacity times latency, and a margin.
const LIMIT: usize = 64;
const SECONDS: u32 = 10;

fn limit_to(resource: Resource, most: Option<u64>) {
    setrlimit(resource, Rlimit { current: most, maximum: most }).unwrap();
}

pub fn serve(variant: &str) {
    limit_to(Resource::As, Some(1 << 30));
    limit_to(Resource::Core, Some(0));
    // A backend that finishes one call a millisecond, and none in under `LATENCY`.
    let last_done = Arc::new(Mutex::new(Instant::now()));
    let handler = move || {
        let mut last = last_done.lock().unwrap();
        *last = (*last + Duration::from_secs(1) / CAPACITY).max(Instant::now() + LATENCY);
        let (done, kept) = (*last, black_box(vec![1u8; 1 << 20]));
        async move {
            sleep_until(done).await;
            drop(kept);
        }
    };
    let mut app = Router::new().route("/", get(handler));
    if variant == "GateLayer::edge" {
        app = app.layer(GateLayer::edge(LIMIT));
    }
    runtime().block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        println!("http://{}", listener.local_addr().unwrap());
        axum::serve(listener, app).await.unwrap();
    });
}

fn resident_mib(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<u64>().ok()? / 1024)
}

async fn offer(variant: &str) -> String {
    let mut server = (Command::new(std::env::current_exe().unwrap()).args([SERVER, variant]))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let served = Arc::new(AtomicU32::new(0));

    let (began, mut ticks) = (Instant::now(), interval(Duration::from_secs(1) / OFFERED));
    let mut resident = Vec::new();
    for sent in 1..=OFFERED * SECONDS {
        ticks.tick().await;
        if let Some(status) = server.try_wait().unwrap() {
            return format!("died after {:.1?}, {status}", began.elapsed());
        }
        let (answer, served) = (client.get(&url).send(), served.clone());
        tokio::spawn(async move {
            let Ok(response) = answer.await else { return };
            served.fetch_add(u32::from(response.status() == 200), Relaxed);
            // Read, so that the connection is used again.
            let _ = response.bytes().await;
        });
        if sent % OFFERED == 0 {
            resident.extend(resident_mib(server.id()));
        }
    }
    let per_second = |count: u32| f64::from(count) / began.elapsed().as_secs_f64();
    let (offered, served) = (per_second(OFFERED * SECONDS), per_second(served.load(Relaxed)));
    server.kill().unwrap();
    server.wait().unwrap();
    format!("served {served:.0} a second of {offered:.0}; MiB resident each second: {resident:?}")
}

pub fn run() {
    limit_to(Resource::Nofile, getrlimit(Resource::Nofile).maximum);
    println!("| in 1 GiB, at a capacity of {CAPACITY} a second | result |\n|---|---|");
    for variant in ["no layer", "GateLayer::edge"] {
        println!("| {variant} | {} |", runtime().block_on(offer(variant)));
    }
}
