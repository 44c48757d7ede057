//! Three tools with three limits, one 20 s budget, and a sub-agent that fans out in turn.
//!
//! The clock is paused, so the twenty seconds pass at once.

use std::{sync::LazyLock, time::Duration};

use tidegate::{Gate, Outcome};
use tokio::time::{Instant, sleep};

static SEARCH: LazyLock<Gate> = LazyLock::new(|| gate("search", 8));
static BROWSER: LazyLock<Gate> = LazyLock::new(|| gate("browser", 1));
static AGENTS: LazyLock<Gate> = LazyLock::new(|| gate("agents", 2));

fn gate(name: &str, limit: usize) -> Gate {
    Gate::builder(name).limit(limit).build().expect("the settings are valid")
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Search,
    Browse,
    SubAgent,
}

async fn takes(seconds: u64) -> Result<String, String> {
    sleep(Duration::from_secs(seconds)).await;
    Ok(format!("an answer after {seconds} s"))
}

async fn run(call: Call) -> Result<String, String> {
    match call {
        Call::Search => takes(1).await,
        Call::Browse => takes(8).await,
        // It sets no deadline. It inherits its parent's, less a margin in which to answer.
        Call::SubAgent => {
            let found = SEARCH.fan_out([2, 5, 90], takes).await.partial();
            Ok(format!(
                "{} of 3 searches, with {:?} to spare",
                found.len(),
                tidegate::current().time_left()
            ))
        }
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    use Call::{Browse, Search, SubAgent};
    let (calls, start) =
        ([Browse, Browse, Browse, Browse, Search, Search, SubAgent], Instant::now());

    let report = AGENTS
        .fan_out(calls, run)
        .request(|call| match call {
            Search => SEARCH.request(),
            Browse => BROWSER.request(),
            SubAgent => AGENTS.request(),
        })
        .timeout(Duration::from_secs(20))
        .await;

    for (call, outcome) in calls.iter().zip(report.iter()) {
        println!("{call:?}: {outcome:?}");
    }
    assert_eq!(start.elapsed(), Duration::from_secs(20));
    assert!(matches!(
        report[2..],
        [
            Outcome::Abandoned,
            Outcome::NotStarted(_),
            Outcome::Done(_),
            Outcome::Done(_),
            Outcome::Done(_)
        ]
    ));
}
