//! What both crawlers share: five hosts that count their callers, and the crawl's saved progress.
//! The clock is paused, so the crawl takes no time.

use std::{
    collections::{HashSet, VecDeque},
    io,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use tokio::time::sleep;

const PAGES: usize = 300;
/// The calls that each host is serving, and then all of them together.
static RUNNING: [AtomicUsize; 6] = [const { AtomicUsize::new(0) }; 6];

fn url(page: usize) -> String {
    format!("{}.example/{page}", page % 5)
}

pub fn host(url: &str) -> &str {
    url.split('/').next().unwrap_or(url)
}

/// A page's links. It fails if a host has more than two calls, or all have more than eight.
pub async fn fetch(url: String) -> io::Result<Vec<String>> {
    let page: usize = url.rsplit('/').next().unwrap_or("").parse().map_err(io::Error::other)?;
    let (host, all) = (&RUNNING[page % 5], &RUNNING[5]);
    // A server goes on with a call whose caller has left.
    tokio::spawn(async move {
        let counts = (host.fetch_add(1, SeqCst), all.fetch_add(1, SeqCst));
        sleep(Duration::from_millis(2 + page as u64 % 9)).await;
        host.fetch_sub(1, SeqCst);
        all.fetch_sub(1, SeqCst);
        assert!(counts.0 < 2 && counts.1 < 8, "a limit was passed");
    })
    .await?;
    Ok([0, 2 * page + 1, 2 * page + 2]
        .into_iter()
        .filter(|it| *it < PAGES)
        .map(self::url)
        .collect())
}

/// What a real crawler would write to a file when it stops.
#[derive(Default)]
pub struct Progress {
    pub to_do: VecDeque<String>,
    pub seen: HashSet<String>,
    /// The pages that have been crawled, in the order in which they were found.
    pub output: Vec<String>,
}

/// Ctrl-C, which this presses by itself after a while.
pub async fn ctrl_c() {
    tokio::select! {
        _ = tokio::signal::ctrl_c() => {}
        () = sleep(Duration::from_millis(150)) => {}
    }
}

/// Runs a crawler, and again after each Ctrl-C, until it has nothing left to do.
pub async fn resume_until_done(crawl: impl AsyncFn(&mut Progress)) {
    let mut progress = Progress::default();
    progress.to_do.push_back(url(0));
    progress.seen.insert(url(0));
    while !progress.to_do.is_empty() {
        crawl(&mut progress).await;
        println!("{} pages, {} to do", progress.output.len(), progress.to_do.len());
        // The time that it takes to start a program again.
        sleep(Duration::from_secs(1)).await;
    }
    assert!(progress.output.iter().take(15).cloned().eq((0..15).map(url)));
    assert_eq!((progress.output.len(), progress.seen.len()), (PAGES, PAGES));
}
