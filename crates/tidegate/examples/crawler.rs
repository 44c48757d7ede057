//! A crawler whose pages add pages: two calls to a host and eight in all, output in the order of
//! discovery, and resuming after Ctrl-C. `crawler_plain` is the same on tokio alone.

#[path = "mock/web.rs"]
mod web;

use futures_util::StreamExt;
use tidegate::{Gate, Outcome};
use web::{Progress, ctrl_c, fetch, host};

async fn crawl(Progress { to_do, seen, output }: &mut Progress) {
    let gate = Gate::builder("web").limit(8).key_limit(2).build().expect("valid settings");
    let pages = gate.fan_out(std::mem::take(to_do), fetch).in_order().until(ctrl_c());
    let mut pages = pages.request(|url| gate.request().key(host(url))).stream_with_items();
    while let Some((url, outcome)) = pages.next().await {
        match outcome {
            Outcome::Done(links) => {
                pages.extend(links.into_iter().filter(|link| seen.insert(link.clone())));
                output.push(url);
            }
            Outcome::Failed(error) => eprintln!("{url}: {error}"),
            _ => to_do.push_back(url),
        }
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() {
    web::resume_until_done(crawl).await;
}
