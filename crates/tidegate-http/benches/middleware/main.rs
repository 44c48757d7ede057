//! The layer and the reqwest middleware beside their peers.
//!
//! `cargo bench -p tidegate-http` runs every part. Add `-- layer`, `-- client` or `-- memory` for one.

mod client;
mod layer;
#[cfg(target_os = "linux")]
mod memory;

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    if wanted("layer") {
        layer::run();
    }
    if wanted("client") {
        client::run();
    }
    #[cfg(target_os = "linux")]
    match &named[..] {
        [part, variant] if part == memory::SERVER => memory::serve(variant),
        _ if wanted("memory") => memory::run(),
        _ => {}
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Prints a table row: each contender's median time per call, over rounds in which they take turns.
fn row(name: &str, calls: usize, contenders: &[&dyn Fn() -> Duration]) {
    const ROUNDS: usize = 9;
    let mut times = vec![Vec::new(); contenders.len()];
    for _ in 0..ROUNDS {
        for (contender, times) in contenders.iter().zip(&mut times) {
            times.push(contender());
        }
    }
    print!("| {name} |");
    for mut times in times {
        times.sort();
        print!(" {:.1?} |", times[ROUNDS / 2] / calls as u32);
    }
    println!();
}
