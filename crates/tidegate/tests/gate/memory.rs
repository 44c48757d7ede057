//! What is allocated, counted on the test's own thread.

use allocation_counter::measure;
use futures_util::StreamExt;
use tidegate::{Gate, Rate, Reason};

use crate::fixtures::*;

#[tokio::test]
async fn an_admission_that_does_not_wait_allocates_nothing() {
    let outer = builder(4).rate(Rate::per_second(u64::MAX)).max_bytes(100).build().unwrap();
    for gate in [Gate::new(4), builder(4).within(&outer).build().unwrap()] {
        let allocated = measure(|| {
            for _ in 0..5000 {
                drop(gate.try_acquire().unwrap());
                drop(gate.acquire_blocking().unwrap());
                drop(poll(&mut tokio::task::coop::unconstrained(gate.acquire())).unwrap().unwrap());
                drop(
                    gate.request()
                        .weight(2)
                        .bytes(9)
                        .key("a")
                        .timeout(secs(1))
                        .try_acquire()
                        .unwrap(),
                );
            }
        });
        assert_eq!(allocated.count_total, 0);
    }
}

#[test]
fn a_million_keys_come_and_go_at_no_cost_and_the_one_that_stays_is_still_capped() {
    let gate = builder(4).key_limit(1).build().unwrap();
    let _held = gate.request().key("x").try_acquire().unwrap();
    let allocated = measure(|| {
        for key in 0..1_000_000u32 {
            drop(gate.request().key(key.to_le_bytes()).try_acquire().unwrap());
        }
    });
    assert!(allocated.bytes_max < 4096, "{allocated:?}");
    assert_eq!(reason(gate.request().key("x").try_acquire()), Reason::KeyLimit);
}

#[test]
fn a_streamed_fan_out_needs_no_more_memory_for_more_items() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let gate = Gate::new(64);
    for items in [10_000, 100_000] {
        let work = async |item| {
            tokio::task::yield_now().await;
            Ok::<usize, ()>(item)
        };
        let allocated = measure(|| {
            assert_eq!(runtime.block_on(gate.fan_out(0..items, work).stream().count()), items)
        });
        assert!(allocated.bytes_max < 256 * 1024, "{allocated:?}");
    }
}
