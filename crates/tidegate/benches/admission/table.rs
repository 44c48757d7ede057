//! Times contenders in alternating rounds, so that a noisy moment costs them all alike.

use std::{
    sync::Barrier,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Runtime};

/// A name, and a round that returns nanoseconds per operation.
pub type Contender<'a> = (&'a str, &'a dyn Fn() -> f64);

pub struct Table {
    rounds: usize,
    filter: String,
}

impl Table {
    pub fn new(rounds: usize) -> Self {
        println!("median ns per operation; the ratio is the best of the others over the first");
        Self {
            rounds,
            filter: std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default(),
        }
    }

    pub fn wants(&self, name: &str) -> bool {
        name.contains(&self.filter)
    }

    pub fn row(&self, name: &str, contenders: &[Contender<'_>]) {
        if !self.wants(name) {
            return;
        }
        let mut rounds = vec![Vec::new(); contenders.len()];
        for _ in 0..self.rounds {
            for ((_, round), times) in contenders.iter().zip(&mut rounds) {
                times.push(round());
            }
        }
        rounds.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
        let medians: Vec<f64> = rounds.iter().map(|times| times[self.rounds / 2]).collect();
        let cells: Vec<_> = contenders
            .iter()
            .zip(&medians)
            .map(|((name, _), median)| format!("{name} {median:.1}"))
            .collect();
        let best_other = medians[1..].iter().copied().fold(f64::INFINITY, f64::min);
        println!("{name:<48} {:>6.2}x  {}", best_other / medians[0], cells.join(", "));
    }
}

pub fn per_operation(elapsed: Duration, operations: usize) -> f64 {
    elapsed.as_secs_f64() * 1e9 / operations as f64
}

/// Runs `operation` `count` times on each of `threads` threads. The time is per operation of all.
pub fn on_threads(threads: usize, count: usize, operation: impl Fn() + Sync) -> f64 {
    let barrier = Barrier::new(threads);
    let run = || {
        barrier.wait();
        let start = Instant::now();
        for _ in 0..count {
            operation();
        }
        start.elapsed()
    };
    let slowest = std::thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        handles.into_iter().map(|handle| handle.join().unwrap()).max().unwrap()
    });
    per_operation(slowest, count * threads)
}

pub fn runtime(workers: usize) -> Runtime {
    Builder::new_multi_thread().worker_threads(workers).enable_time().build().unwrap()
}

/// Runs `tasks` tasks that each await `operation` `count` times.
pub fn on_tasks<S: Clone + Send + 'static, F: Future<Output = ()> + Send + 'static>(
    runtime: &Runtime,
    (tasks, count): (usize, usize),
    shared: &S,
    task: fn(S, usize) -> F,
) -> f64 {
    let start = Instant::now();
    let handles: Vec<_> = (0..tasks).map(|_| runtime.spawn(task(shared.clone(), count))).collect();
    runtime.block_on(futures_util::future::try_join_all(handles)).unwrap();
    per_operation(start.elapsed(), tasks * count)
}
