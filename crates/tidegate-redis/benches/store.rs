//! Leased slots against the usual design: one script call to acquire and one to release.

#[path = "../tests/store/server.rs"]
mod server;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use redis::{AsyncConnectionConfig, Script, aio::MultiplexedConnection};
use server::{Server, prime};
use tidegate::{Builder, Gate, Permit, Rate, Rejected};
use tidegate_redis::{Replica, Store};
use tokio::task::{JoinSet, yield_now};

const WINDOW: Duration = Duration::from_secs(1);

const ACQUIRE: &str = "
    local now = redis.call('TIME')[1]
    redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
    if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
    return redis.call('ZADD', KEYS[1], now + 5, ARGV[1])";
const RELEASE: &str = "return redis.call('ZREM', KEYS[1], ARGV[1])";

#[derive(Clone)]
enum Limiter {
    Leased(Gate),
    /// Every call has the same key.
    Keyed(Gate),
    Usual {
        connection: MultiplexedConnection,
        scripts: Arc<[Script; 2]>,
        limit: usize,
    },
}

impl Limiter {
    /// One call, which holds its slot over a yield.
    async fn call(&mut self) -> bool {
        match self {
            Self::Leased(gate) => hold(gate.acquire().await).await,
            Self::Keyed(gate) => hold(gate.request().key("tenant").acquire().await).await,
            Self::Usual { connection, scripts, limit } => {
                let [mut acquire, mut release] =
                    scripts.each_ref().map(|script| script.key("usual"));
                let id = fastrand::u64(..);
                let admitted = acquire.arg(id).arg(*limit).invoke_async(connection).await.unwrap();
                if admitted {
                    yield_now().await;
                    release.arg(id).invoke_async::<()>(connection).await.unwrap();
                }
                admitted
            }
        }
    }
}

async fn hold(permit: Result<Permit, Rejected>) -> bool {
    yield_now().await;
    permit.is_ok()
}

/// Admissions a second, and store commands per admission.
async fn measure(server: &Server, replicas: &[Limiter], callers: usize) -> (f64, f64) {
    let (stop, mut tasks) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
    let (began, commands) = (Instant::now(), server.commands());
    for mut limiter in replicas.iter().cycle().take(replicas.len() * callers).cloned() {
        let stop = stop.clone();
        tasks.spawn(async move {
            let mut admitted = 0;
            while !stop.load(Relaxed) {
                admitted += u64::from(limiter.call().await);
            }
            admitted
        });
    }
    tokio::time::sleep(WINDOW).await;
    stop.store(true, Relaxed);
    let admitted = tasks.join_all().await.iter().sum::<u64>() as f64;
    (admitted / began.elapsed().as_secs_f64(), (server.commands() - commands) as f64 / admitted)
}

async fn leased(server: &Server, gate: Builder, replicas: usize, callers: usize) -> (f64, f64) {
    let (mut limiters, mut handles) = (Vec::new(), Vec::<Replica>::new());
    for _ in 0..replicas {
        let gate = gate.clone().build().unwrap();
        handles.push(Store::new(&server.url()).unwrap().share(&gate).unwrap());
        let has_keys = gate.settings().restricts_keys();
        limiters.push(if has_keys { Limiter::Keyed(gate) } else { Limiter::Leased(gate) });
    }
    let figures = measure(server, &limiters, callers).await;
    drop(limiters);
    for handle in handles {
        handle.leave().await;
    }
    figures
}

async fn usual(server: &Server, limit: usize, replicas: usize, callers: usize) -> (f64, f64) {
    let scripts = Arc::new([ACQUIRE, RELEASE].map(Script::new));
    let (client, mut limiters) = (redis::Client::open(server.url()).unwrap(), Vec::new());
    for _ in 0..replicas {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let connection =
            client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
        limiters.push(Limiter::Usual { connection, scripts: scripts.clone(), limit });
    }
    measure(server, &limiters, callers).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let server = Server::start().await;
    prime(&server.url(), "bench").await;
    let gate = |limit| Gate::builder("bench").limit(limit);

    println!(
        "| replicas | callers each | limit | leased, calls/s | usual, calls/s | ratio | leased, commands/call | usual, commands/call |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for (replicas, callers, limit) in [(1, 1, 8), (1, 64, 64), (3, 16, 48), (3, 16, 8)] {
        let (ours, our_commands) = leased(&server, gate(limit), replicas, callers).await;
        let (theirs, their_commands) = usual(&server, limit, replicas, callers).await;
        let ratio = ours / theirs;
        println!(
            "| {replicas} | {callers} | {limit} | {ours:.0} | {theirs:.0} | {ratio:.0}x | {our_commands:.5} | {their_commands:.1} |"
        );
    }

    println!("\n| replicas | shared rate | delivered | commands/call |\n|---|---|---|---|");
    let whose = [("", Builder::rate as fn(_, _) -> _), (" for a key", Builder::key_rate)];
    for (whose, pace) in whose {
        for (replicas, rate) in [(1, 200), (3, 200), (1, 20_000), (3, 20_000)] {
            let paced = pace(gate(64), Rate::per_second(rate));
            let (delivered, commands) = leased(&server, paced, replicas, 16).await;
            let share = 100.0 * delivered / rate as f64;
            println!("| {replicas} | {rate}/s{whose} | {share:.1}% | {commands:.3} |");
        }
    }

    let (calls, commands) = leased(&server, gate(64).key_limit(48), 3, 16).await;
    println!(
        "\nThree replicas under a key_limit: {calls:.0} calls/s, {commands:.5} commands/call."
    );
}
