//! The shim itself: it must show each outcome that Rust allows here, and no other.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Mutex};

use loom_shim::model::{begin, check};
use loom_shim::{ArrayQueue, AtomicU32, thread};

type Side = fn(&[AtomicU32; 3], Ordering, Ordering) -> u32;

/// Every pair of results of two threads that share three atomics.
fn outcomes(left: Side, right: Side, store: Ordering, load: Ordering) -> Vec<(u32, u32)> {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = Arc::clone(&seen);
    check(3, move || {
        let cells = Arc::new([0; 3].map(AtomicU32::new));
        // A weak store ahead of the race is what plain loom gets wrong.
        cells.iter().for_each(|cell| cell.store(0, Relaxed));
        let shared = Arc::clone(&cells);
        begin();
        let other = thread::spawn(move || right(&shared, store, load));
        let pair = (left(&cells, store, load), other.join().unwrap());
        record.lock().unwrap().insert(pair);
    });
    seen.lock().unwrap().iter().copied().collect()
}

fn store_then_load<const OWN: usize>(
    cells: &[AtomicU32; 3],
    store: Ordering,
    load: Ordering,
) -> u32 {
    cells[OWN].store(1, store);
    // A `SeqCst` access is not a fence, so this must change nothing.
    cells[2].store(1, SeqCst);
    cells[1 - OWN].load(load)
}

#[test]
fn two_stores_are_both_missed_unless_all_is_seq_cst() {
    let run = |store, load| outcomes(store_then_load::<0>, store_then_load::<1>, store, load);
    assert_eq!(run(SeqCst, SeqCst), [(0, 1), (1, 0), (1, 1)]);
    for (store, load) in [(Release, SeqCst), (SeqCst, Acquire)] {
        assert_eq!(run(store, load), [(0, 0), (0, 1), (1, 0), (1, 1)]);
    }
}

#[test]
fn a_failing_exchange_is_only_a_load() {
    let exchange: Side = |cells, store, load| {
        cells[1].store(1, store);
        cells[0].compare_exchange(1, 2, store, load).is_ok().into()
    };
    let other: Side = |cells, store, _| store_then_load::<0>(cells, store, SeqCst);
    let misses_both = |load| outcomes(other, exchange, SeqCst, load).contains(&(0, 0));
    assert!(misses_both(Acquire));
    assert!(!misses_both(SeqCst));
}

#[test]
fn a_writers_own_load_hides_no_race() {
    let read: Side = |cells, _, load| cells[0].load(load);
    let update: Side = |cells, store, load| {
        let before = cells[0].load(load);
        cells[0].store(before + 1, store);
        before
    };
    assert_eq!(outcomes(read, update, SeqCst, SeqCst), [(0, 0), (1, 0)]);
}

#[test]
fn a_full_ring_can_look_empty_during_an_eviction() {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = Arc::clone(&seen);
    check(3, move || {
        let ring = Arc::new(ArrayQueue::new(1));
        ring.push(1).unwrap();
        let shared = Arc::clone(&ring);
        begin();
        let evictor = thread::spawn(move || shared.force_push(2));
        let is_empty = ring.is_empty();
        assert_eq!((evictor.join().unwrap(), ring.pop()), (Some(1), Some(2)));
        record.lock().unwrap().insert(is_empty);
    });
    assert_eq!(*seen.lock().unwrap(), BTreeSet::from([false, true]));
}
