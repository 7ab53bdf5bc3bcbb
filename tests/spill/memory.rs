//! Bounds in bytes, and tasks with no key.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use ringpool::spill::store::{Record, Store};
use ringpool::spill::{Mode, Spill};
use ringpool::{Pool, Reason};

use crate::backend::{Backend, File};
use crate::common::{Latch, PATIENCE, wait_until};
use crate::flaky::{Call, Fault, Flaky};
use crate::rig::{Order, Rig, drain, order, spill, store_only};

on_both_stores!(
    replay_is_bounded_in_bytes,
    a_claim_stops_at_its_bytes_and_keeps_the_order,
    keyless_tasks_are_never_duplicates,
);

fn megabyte(id: u32) -> Order {
    let note = "x".repeat(1_000_000);
    Order { id, note }
}

/// A spill whose commits wait for the latch.
fn stalled(file: &File, latch: &Latch) -> Spill<Order> {
    let latch = latch.clone();
    let stall = move |call| {
        if call == Call::Append {
            latch.wait();
        }
        None
    };
    spill(Flaky::new(file.open(), stall)).mode(Mode::Always)
}

#[test]
fn staging_takes_32_mib_by_default() {
    let (file, latch) = (File::new(), Latch::default());
    let rig = Rig::paused(stalled(&file, &latch));
    let taken = (0..100).filter(|&id| rig.pool.submit(megabyte(id)).is_ok());
    assert_eq!(taken.count(), (32 << 20) / 1_000_000);
    rig.assert_refuses(megabyte(100), Reason::SpillFull);
    latch.open();
    rig.handle.wait_durable(PATIENCE).unwrap();
    rig.pool.submit(megabyte(100)).unwrap();
}

#[test]
fn one_task_always_fits() {
    let (file, latch) = (File::new(), Latch::default());
    let rig = Rig::new(stalled(&file, &latch).staging_bytes(1).in_flight_bytes(1));
    rig.pool.submit(order(1)).unwrap();
    rig.assert_refuses(order(2), Reason::SpillFull);
    latch.open();
    wait_until("it runs", || rig.started() == [1]);
}

fn replay_is_bounded_in_bytes(backend: &impl Backend) {
    let spill = spill(backend.open())
        .mode(Mode::Always)
        .in_flight_bytes(2_500_000);
    let (handle, latch) = (spill.handle(), Latch::default());
    let held = latch.clone();
    let pool = Pool::single("big", 64).policy(spill).build_with(move |_| {
        let held = held.clone();
        move |_: Order| held.wait()
    });
    let pool = pool.unwrap();
    for id in 0..10 {
        pool.submit(megabyte(id)).unwrap();
        // The writer claims between any two commits.
        handle.wait_durable(PATIENCE).unwrap();
    }
    wait_until("three are replayed", || pool.stats().replayed >= 3);
    assert_eq!(pool.stats().replayed, 3);
    latch.open();
    wait_until("all run", || pool.stats().completed == 10);
}

fn a_claim_stops_at_its_bytes_and_keeps_the_order(backend: &impl Backend) {
    let mut store = backend.open();
    store
        .append(&["a", "b", "c", "d", "e"].map(|key| Record::new(key, [0; 100])))
        .unwrap();
    let claims = [150, 1, 1000].map(|bytes| {
        let claimed = store.claim(10, bytes).unwrap().deliveries;
        assert!(claimed.iter().all(|delivery| !delivery.interrupted));
        String::from_iter(claimed.into_iter().map(|delivery| delivery.record.key))
    });
    assert_eq!(claims, ["ab", "c", "de"]);
}

fn keyless_tasks_are_never_duplicates(backend: &impl Backend) {
    for _ in 0..2 {
        store_only(Spill::keyless(backend.open()), [7_u32; 100]);
    }
    assert_eq!(drain::<u32>(Spill::keyless(backend.open())).0, [7; 200]);
}

#[test]
fn a_keyless_commit_whose_reply_was_lost_is_no_loss() {
    let (file, failed) = (File::new(), Arc::new(AtomicBool::new(false)));
    let once = move |call| {
        (call == Call::Append && !failed.swap(true, SeqCst)).then_some(Fault::ReplyLost)
    };
    let store = Flaky::new(file.open(), once);
    let rig = Rig::paused(Spill::keyless(store).mode(Mode::Always));
    rig.store([1]);
    rig.resume();
    rig.await_drained();
    rig.finish();
    assert_eq!((rig.started(), rig.figure("store_errors")), (vec![1], 1));
    assert_eq!(rig.seen(|seen| seen.losses.clone()), []);
}

/// A limit on the address space stands in for a small machine.
#[cfg(target_os = "linux")]
#[test]
fn a_staging_ring_too_large_for_memory_is_a_build_error() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    use crate::child::{Child, inherited_store, this_binary};

    let Some(store) = inherited_store() else {
        let file = File::new();
        return Child::spawn(this_binary(), file.path(), &std::env::temp_dir()).assert_succeeds();
    };
    let current = Some(1 << 30);
    setrlimit(
        Resource::As,
        Rlimit {
            current,
            ..getrlimit(Resource::As)
        },
    )
    .unwrap();
    let pool = Pool::single("orders", 1).policy(spill(store).staging(30_000_000));
    let error = pool.build_with(|_| drop).unwrap_err();
    assert!(
        error.setting() == "staging" && error.to_string().contains("no memory"),
        "{error}"
    );
}
