//! The admissions that the fast path cannot take, against what one writes by hand for each rule.

use std::{
    collections::HashMap,
    hint::black_box,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tidegate::{Gate, Signal};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::table::{Table, on_tasks, runtime};

const SIZE: (usize, usize) = (1, 200_000);
const TENANTS: [&str; 4] = ["tenant-a", "tenant-b", "tenant-c", "tenant-d"];

async fn acquire(semaphore: Arc<Semaphore>) -> OwnedSemaphorePermit {
    timeout(Duration::from_secs(30), semaphore.acquire_owned()).await.unwrap().unwrap()
}

fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

pub fn run(table: &Table) {
    let runtime = runtime(1);

    let gate = Gate::builder("keyed").limit(8).key_limit(2).build().unwrap();
    let by_key = TENANTS.map(|tenant| (tenant.to_owned(), semaphore(2)));
    let peer = Arc::new((Mutex::new(HashMap::from(by_key)), semaphore(8)));
    let ours = || {
        on_tasks(&runtime, SIZE, &gate, |gate, count| async move {
            for tenant in TENANTS.iter().cycle().take(count) {
                drop(black_box(gate.request().key(black_box(*tenant)).acquire().await.unwrap()));
            }
        })
    };
    let by_hand = || {
        on_tasks(&runtime, SIZE, &peer, |peer, count| async move {
            for tenant in TENANTS.iter().cycle().take(count) {
                let own = peer.0.lock().unwrap()[black_box(*tenant)].clone();
                drop(black_box((acquire(own).await, acquire(peer.1.clone()).await)));
            }
        })
    };
    table.row("keyed admission", &[("tidegate", &ours), ("a map of semaphores", &by_hand)]);

    let gate = Gate::builder("inner").limit(2).within(&Gate::new(8)).build().unwrap();
    let peer = Arc::new((semaphore(2), semaphore(8)));
    let ours = || {
        on_tasks(&runtime, SIZE, &gate, |gate, count| async move {
            for _ in 0..count {
                drop(black_box(gate.acquire().await.unwrap()));
            }
        })
    };
    let by_hand = || {
        on_tasks(&runtime, SIZE, &peer, |peer, count| async move {
            for _ in 0..count {
                drop(black_box((acquire(peer.0.clone()).await, acquire(peer.1.clone()).await)));
            }
        })
    };
    table.row("nested admission", &[("tidegate", &ours), ("two semaphores", &by_hand)]);

    let gate = Gate::builder("adaptive").adaptive(1..=64).build().unwrap();
    let peer = Arc::new((semaphore(8), AtomicU64::new(0)));
    let ours = || {
        on_tasks(&runtime, SIZE, &gate, |gate, count| async move {
            for _ in 0..count {
                black_box(gate.acquire().await.unwrap()).report(Signal::Success);
            }
        })
    };
    let by_hand = || {
        on_tasks(&runtime, SIZE, &peer, |peer, count| async move {
            for _ in 0..count {
                let (permit, start) = (acquire(peer.0.clone()).await, Instant::now());
                drop(black_box(permit));
                peer.1.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
            }
        })
    };
    table.row("adaptive admission", &[("tidegate", &ours), ("a timed semaphore", &by_hand)]);
}
