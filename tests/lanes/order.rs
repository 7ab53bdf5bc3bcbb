use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use ringpool::Lanes;
use ringpool::policy::{
    Backoff, Block, Breaker, Compose, Discard, DiscardOldest, KeepsOrder, Pending, Policy, Retry,
    Route, Sample, Verdict,
};

use crate::common::{Log, PATIENCE, assert_ledger};

const KEYS: usize = 7;
const PRODUCERS: usize = 3;
const EACH: usize = 1500;

#[derive(Clone, Copy)]
struct Task {
    key: usize,
    producer: usize,
    number: usize,
}

/// Floods small lanes, checks order and exclusion, and returns how many tasks ran.
fn flood(capacity: usize, policy: impl Policy<Task> + KeepsOrder + Clone) -> usize {
    let (ran, busy) = (Log::new(), Arc::<[AtomicBool; KEYS]>::default());
    let runs = ran.clone();
    let lanes = Lanes::builder("flood", 3).capacity(capacity).policy(policy);
    let lanes = lanes.build_with(move |_| {
        let (runs, busy) = (runs.clone(), Arc::clone(&busy));
        move |task: Task| {
            assert!(
                !busy[task.key].swap(true, SeqCst),
                "one key ran twice at once"
            );
            runs.push(task);
            busy[task.key].store(false, SeqCst);
        }
    });
    let lanes = &lanes.unwrap();
    thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(producer as u64);
                for number in 0..EACH {
                    let key = random.usize(..KEYS);
                    _ = lanes.submit(
                        key,
                        Task {
                            key,
                            producer,
                            number,
                        },
                    );
                }
            });
        }
    });
    assert!(lanes.flush(PATIENCE));
    let stats = lanes.stats();
    assert_ledger(&stats);
    assert_eq!(
        (stats.submitted, stats.panicked),
        ((PRODUCERS * EACH) as u64, 0)
    );
    let mut last = HashMap::new();
    for task in ran.items() {
        assert!(last.insert((task.key, task.producer), task.number) < Some(task.number));
    }
    ran.len()
}

#[test]
fn a_waiting_policy_runs_every_task_in_order() {
    for capacity in [0, 1, 16] {
        assert_eq!(
            flood(capacity, Block::up_to(Duration::MAX)),
            PRODUCERS * EACH
        );
    }
    let retry = Retry::new(u32::MAX, Backoff::fixed(Duration::from_micros(10)));
    assert_eq!(flood(64, retry), PRODUCERS * EACH);
}

#[derive(Clone)]
struct OnceMore;

impl Policy<Task> for OnceMore {
    fn on_full<'a>(&self, task: Pending<'a, Task>) -> Verdict<'a, Task> {
        task.offer()
    }
}

impl KeepsOrder for OnceMore {}

#[test]
fn a_lossy_policy_leaves_gaps_but_never_reorders() {
    let breaker = Breaker::new(0.5, Duration::ZERO, Duration::from_micros(10));
    let route = Route::when(|task: &Task| task.key == 0, DiscardOldest).otherwise(Discard);
    assert!(flood(2, DiscardOldest) > 0);
    assert!(flood(2, Sample::one_in(3)) > 0);
    assert!(flood(2, breaker.or(route)) > 0);
    assert!(flood(2, OnceMore) > 0);
}

#[test]
fn a_panic_does_not_disturb_the_order() {
    let (ran, panics) = (Log::new(), Log::new());
    let heard = panics.clone();
    let lanes = Lanes::builder("panics", 2).capacity(8);
    let lanes = lanes.on_panic(move |panic| heard.push(panic.message().to_owned()));
    let lanes = lanes.build().unwrap();
    for number in 0..5 {
        let ran = ran.clone();
        let task = move || {
            if number == 2 {
                panic!("two")
            } else {
                ran.push(number)
            }
        };
        lanes.execute("key", task).unwrap();
    }
    drop(lanes);
    assert_eq!(ran.items(), [0, 1, 3, 4]);
    assert_eq!(panics.items(), ["two"]);
}

#[test]
fn a_key_has_one_lane_however_it_is_written() {
    let lanes = Lanes::builder("keys", 16).capacity(1).build().unwrap();
    for key in -100i8..100 {
        let lane = lanes.index_of(key);
        let text = key.to_string();
        assert_eq!(lanes.index_of(i32::from(key)), lane);
        assert_eq!(lanes.index_of(i128::from(key)), lane);
        assert!(
            u64::try_from(key)
                .ok()
                .is_none_or(|key| lanes.index_of(key) == lane)
        );
        assert_eq!(lanes.index_of(text.as_str()), lanes.index_of(text));
    }
}

#[test]
fn patterned_keys_spread_evenly() {
    fn check<K: Hash>(what: &str, key: impl Fn(u64) -> K) {
        for count in [2, 3, 8] {
            let lanes = Lanes::builder("spread", count).capacity(0).build().unwrap();
            let mut keys = vec![0; count];
            (0..1000 * count as u64).for_each(|n| keys[lanes.index_of(key(n))] += 1);
            assert!(
                keys.iter().all(|keys| (850..1150).contains(keys)),
                "{what}: {keys:?}"
            );
        }
    }
    check("counting", |n| n);
    check("strided", |n| n * 4096);
    check("high bits", |n| n << 48);
    check("wide", |n| u128::from(n) << 64);
    check("pairs", |n| (n / 64, n % 64));
    check("short text", |n| n.to_string());
    check("long text", |n| format!("customer/{n:012}/orders"));
}

#[test]
fn every_method_takes_a_key_or_a_reference_to_it() {
    let lanes = Lanes::builder("keys", 16).capacity(8).build().unwrap();
    let (key, job) = (String::from("AAPL"), || ringpool::Job::new(|| {}));
    lanes.submit(&key, job()).unwrap();
    lanes.submit(key.clone(), job()).unwrap();
    lanes.execute(&key, || {}).unwrap();
    lanes.execute(key.clone(), || {}).unwrap();
    lanes.lane(&key).submit(job()).unwrap();
    lanes.lane(key.clone()).submit(job()).unwrap();
    assert_eq!(lanes.remotes()[lanes.index_of(&key)].stats().accepted, 6);
    assert_eq!(lanes.remotes()[lanes.index_of(key)].stats().accepted, 6);
}
