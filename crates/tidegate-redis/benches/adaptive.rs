//! `--limit auto` on many replicas in real time, through a real Redis and without one.
//!
//! `cargo bench -p tidegate-redis --bench adaptive -- [REPLICAS]...` takes a minute for each number
//! of replicas, or `RUN_SECONDS`. They are gates of one process, each with its own connection to the store.

#[path = "../tests/store/server.rs"]
mod server;

use std::{
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use server::{Server, prime};
use tidegate::{Gate, PolicyKind, Settings, Signal};
use tidegate_redis::Store;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

const CAPACITY: usize = 60;
static RUN: LazyLock<Duration> = LazyLock::new(|| {
    let seconds = std::env::var("RUN_SECONDS").map_or(Ok(60), |seconds| seconds.parse());
    Duration::from_secs(seconds.expect("RUN_SECONDS is a whole number"))
});

#[derive(Clone, Copy, Debug, PartialEq)]
enum Excess {
    Queues,
    Thrashes,
    Refuses,
}

/// What the dependency saw in the last 80% of the run.
#[derive(Default)]
struct Counts {
    running: usize,
    work: Duration,
    latency: Duration,
    served: u32,
    refused: u32,
}

struct Dependency {
    excess: Excess,
    workers: Semaphore,
    counts: Mutex<Counts>,
    scored_from: Instant,
}

impl Dependency {
    async fn call(&self) -> Signal {
        let (began, work) = (Instant::now(), Duration::from_millis(fastrand::u64(120..280)));
        let served = match self.excess {
            Excess::Thrashes => self.share_workers(work).await,
            Excess::Refuses if self.workers.available_permits() == 0 => false,
            Excess::Queues | Excess::Refuses => {
                let _worker = self.workers.acquire().await;
                sleep(work).await;
                true
            }
        };
        let latency = began.elapsed();
        // The answer's way back.
        sleep(Duration::from_millis(2)).await;
        let mut counts = self.counts.lock().unwrap();
        match (served, Instant::now() >= self.scored_from) {
            (true, true) => {
                (counts.work, counts.latency) = (counts.work + work, counts.latency + latency);
                counts.served += 1;
            }
            (false, true) => counts.refused += 1,
            (_, false) => {}
        }
        if served { Signal::Success } else { Signal::Overloaded }
    }

    /// All calls share the workers, and each in excess costs 0.5% of the throughput.
    async fn share_workers(&self, work: Duration) -> bool {
        self.counts.lock().unwrap().running += 1;
        let mut until = Instant::now();
        for _ in 0..4 {
            let running = self.counts.lock().unwrap().running.max(CAPACITY);
            let slowdown =
                running as f64 / CAPACITY as f64 / 0.995_f64.powi((running - CAPACITY) as i32);
            until += work.mul_f64(slowdown / 4.0);
            sleep_until(until).await;
        }
        self.counts.lock().unwrap().running -= 1;
        true
    }
}

/// A replica with callers who always have work.
async fn replica(name: String, url: Option<String>, dependency: Arc<Dependency>, start: Instant) {
    sleep_until(start).await;
    let mut settings = Settings::default();
    settings.policy = Some(PolicyKind::Block);
    let gate = Gate::builder(name).settings(settings).adaptive(1..=256).build().unwrap();
    let _replica = url.map(|url| Store::new(&url).unwrap().share(&gate).unwrap());
    let caller = async |gate: Gate, dependency: Arc<Dependency>| {
        loop {
            match gate.acquire().await {
                Ok(permit) => permit.report(dependency.call().await),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    };
    let callers: JoinSet<()> = (0..150).map(|_| caller(gate.clone(), dependency.clone())).collect();
    callers.join_all().await;
}

/// Every third replica starts late, between 20% and 60% of the way in.
async fn run(replicas: usize, url: Option<String>, excess: Excess) -> (String, JoinSet<()>) {
    let name = format!("{replicas}-{excess:?}");
    if let Some(url) = &url {
        prime(url, &name).await;
    }
    let (began, workers) = (Instant::now(), Semaphore::new(CAPACITY));
    let dependency = Arc::new(Dependency {
        excess,
        workers,
        counts: Mutex::default(),
        scored_from: began + *RUN / 5,
    });
    let tasks = (0..replicas).map(|index| {
        let place = index as f64 / replicas as f64;
        let start =
            began + RUN.mul_f64(if index % 3 == 2 { 0.2 + 0.4 * place } else { place / 60.0 });
        replica(name.clone(), url.clone(), dependency.clone(), start)
    });
    let tasks = tasks.collect();
    sleep_until(began + *RUN).await;

    let Counts { work, latency, served, refused, .. } = *dependency.counts.lock().unwrap();
    let throughput = 100.0 * work.div_duration_f64(*RUN * 4 / 5) / CAPACITY as f64;
    let (latency, refused) =
        (latency.div_duration_f64(work), 100.0 * f64::from(refused) / f64::from(refused + served));
    (format!("{throughput:.0} / {latency:.2} / {refused:.1}"), tasks)
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let asked: Vec<usize> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    println!("| replicas | store | queues | thrashes | refuses |\n|---|---|---|---|---|");
    for replicas in if asked.is_empty() { vec![3, 10, 30] } else { asked } {
        let server = Server::start().await;
        let row = async |url: Option<String>| {
            let run = |excess| run(replicas, url.clone(), excess);
            let (a, b, c) =
                tokio::join!(run(Excess::Queues), run(Excess::Thrashes), run(Excess::Refuses));
            let store = if url.is_some() { "Redis" } else { "none" };
            println!("| {replicas} | {store} | {} | {} | {} |", a.0, b.0, c.0);
            [a.1, b.1, c.1]
        };
        let (shared, apart) = tokio::join!(row(Some(server.url())), row(None));
        for mut tasks in shared.into_iter().chain(apart) {
            tasks.shutdown().await;
        }
    }
}
