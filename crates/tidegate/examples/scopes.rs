//! Cheap tasks are not extra capacity: ten thousand sleeps, a service that takes ten calls, and
//! closures that need a core each.

use std::{
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use tidegate::{Gate, Rejected};
use tokio::{sync::Semaphore, time::sleep};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let start = Instant::now();
    let sleeps = Gate::new(10_000).scope(async |scope| {
        for _ in 0..10_000 {
            scope.spawn(sleep(Duration::from_secs(1))).await?.detach();
        }
        Ok::<_, Rejected>(())
    });
    sleeps.await?;
    println!("10,000 one-second tasks took {:.2?}", start.elapsed());

    // The service fails an eleventh call.
    let service = Arc::new(Semaphore::new(10));
    let quote = move |product: u64| {
        let place = service.clone().try_acquire_owned();
        async move {
            let _place = place?;
            sleep(Duration::from_millis(5)).await;
            Ok::<_, tokio::sync::TryAcquireError>(100 + product)
        }
    };
    let prices = Gate::new(10).fan_out(0..1000, quote).await.all()?;
    println!("{} price quotes, never more than 10 at once", prices.len());

    let cores = std::thread::available_parallelism()?.get();
    let cpu = Gate::new(cores);
    let mut sums = Vec::new();
    for chunk in 0..32u64 {
        sums.push(
            cpu.spawn_blocking(move || (0..200_000).map(|n| (n ^ chunk) % 7).sum::<u64>()).await?,
        );
    }
    for sum in sums {
        sum.await?;
    }
    println!("32 CPU-bound closures ran at most {} at once on {cores} cores", cpu.stats().peak);
    Ok(())
}
