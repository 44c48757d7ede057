//! The `crawler` example on tokio alone, for comparison.

#[path = "mock/web.rs"]
mod web;

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures_util::{StreamExt, stream::FuturesOrdered};
use tokio::sync::Semaphore;
use web::{Progress, ctrl_c, fetch, host};

async fn crawl(Progress { to_do, seen, output }: &mut Progress) {
    let (all, mut hosts) = (&Semaphore::new(8), HashMap::new());
    let (mut pages, mut stop) = (FuturesOrdered::new(), pin!(ctrl_c()));
    while !to_do.is_empty() {
        for url in to_do.iter().take(1024).skip(pages.len()).cloned() {
            let host = hosts.entry(host(&url).to_owned());
            let host = host.or_insert_with(|| Arc::new(Semaphore::new(2))).clone();
            pages.push_back(async move {
                let _permits = (host.acquire().await, all.acquire().await);
                fetch(url).await
            });
        }
        let result = tokio::select! {
            Some(result) = pages.next() => result,
            () = &mut stop => return,
        };
        let url = to_do.pop_front().expect("each call has its page");
        match result {
            Ok(links) => {
                to_do.extend(links.into_iter().filter(|link| seen.insert(link.clone())));
                output.push(url);
            }
            Err(error) => eprintln!("{url}: {error}"),
        }
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    web::resume_until_done(crawl).await;
}
