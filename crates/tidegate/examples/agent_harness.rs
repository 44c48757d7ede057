//! An agent turns one request into twelve tool calls. The tool server takes four at a time.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use tidegate::{Gate, Policy};
use tokio::time::sleep;

static STARTED: AtomicUsize = AtomicUsize::new(0);
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The tool server's own count of a call, which ends however the call does.
struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}

async fn tool(name: &'static str) -> Result<&'static str, &'static str> {
    STARTED.fetch_add(1, SeqCst);
    PEAK.fetch_max(RUNNING.fetch_add(1, SeqCst) + 1, SeqCst);
    let _running = Running;
    sleep(Duration::from_millis(if name == "hangs" { 60_000 } else { 200 })).await;
    match name {
        "fails" => Err("no such file"),
        "panics" => panic!("a bug in the tool, on purpose"),
        _ => Ok(name),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gate = Gate::builder("tools").limit(4).policy(Policy::Shed).build()?;

    let split = gate.fan_out(["search"; 12], tool).await.split();
    println!("{} results from {} tasks", split.done.len(), STARTED.load(SeqCst));
    for call in &split.deferred {
        println!(
            "call {} is deferred: retry in {:?}",
            call.index,
            call.retry_after().unwrap_or_default()
        );
    }
    assert_eq!((split.done.len(), split.deferred.len(), STARTED.load(SeqCst)), (4, 8, 4));

    println!("\nNow with an abort, an error, a panic, a passed deadline and a shutdown:");
    let aborted = gate.spawn(tool("hangs")).await?;
    let calls =
        gate.fan_out(["fails", "panics", "hangs", "search"], tool).timeout(Duration::from_secs(1));
    let abort = async {
        sleep(Duration::from_millis(100)).await;
        aborted.abort();
    };
    let (report, ()) = tokio::join!(calls.into_future(), abort);
    for failure in report.split().failed {
        println!("{failure}");
    }
    println!("the abandoned call still holds its permit: {:?}", gate.holders());
    println!("{:?}", gate.shutdown(Duration::from_millis(100)).await);

    println!("the tool server's peak was {}", PEAK.load(SeqCst));
    assert_eq!((PEAK.load(SeqCst), RUNNING.load(SeqCst), gate.stats().available), (4, 0, 4));
    Ok(())
}
