//! Keeping only the latest value of each key: `conflate` beside the usual way of doing it by hand.

use std::hint::spin_loop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use ringpool::{Builder, Wait};

use super::Row;
use crate::compare::Comparison;
use crate::contenders::{Contender, ours};
use crate::report::Unit;
use crate::{clock, machine, threads};

/// An update is a rising number, and its key is the remainder after dividing by `KEYS`.
pub fn row<const KEYS: usize>() -> Row {
    let contenders = [
        Contender::new("ringpool, `conflate`", |span| {
            let key = |update: &u64| Some(*update as usize % KEYS);
            pool::<KEYS>(ours::builder(1).conflate(KEYS, key), span)
        }),
        Contender::new("ringpool, plain ring, which runs every update", |span| {
            pool::<KEYS>(ours::builder(1), span)
        }),
        Contender::new("mutex for each key", |span| mutexes::<KEYS>(false, span)),
        Contender::new("mutex for each key, pausing", |span| {
            mutexes::<KEYS>(true, span)
        }),
    ];
    let title = format!(
        "Updates to {KEYS} keys in turn, until a spinning worker has the last of each. The peer \
         keeps each key's value under a mutex, and the changed keys in an `ArrayQueue`."
    );
    Comparison::new(title, Unit::MillionsPerSecond, contenders)
        .against(&["mutex"])
        .row(format!("limits/conflating-{KEYS}-keys"))
}

/// What the worker has seen. Only it writes here.
struct Seen<const KEYS: usize> {
    latest: [AtomicU64; KEYS],
    went_back: AtomicBool,
}

impl<const KEYS: usize> Seen<KEYS> {
    fn new() -> CachePadded<Self> {
        CachePadded::new(Self {
            latest: [const { AtomicU64::new(0) }; KEYS],
            went_back: AtomicBool::new(false),
        })
    }

    #[inline]
    fn note(&self, update: u64) {
        let latest = &self.latest[update as usize % KEYS];
        if update <= latest.load(Relaxed) {
            self.went_back.store(true, Relaxed);
        }
        latest.store(update, Relaxed);
    }

    /// Millions of updates a second through `put`, after a warm-up.
    fn flood(&self, put: impl Fn(u64) + Sync, span: Duration) -> Result<f64> {
        const BETWEEN_CLOCK_READS: u64 = 1024;
        threads::alone([()], |()| {
            let mut next = 1;
            let mut phase = |span| {
                let (first, start) = (next, clock::now());
                while next == first || clock::now() - start < clock::nanos(span) {
                    (next..next + BETWEEN_CLOCK_READS).for_each(&put);
                    next += BETWEEN_CLOCK_READS;
                }
                for last in next - KEYS as u64..next {
                    while self.latest[last as usize % KEYS].load(Relaxed) != last {}
                }
                (next - first) as f64 * 1e3 / (clock::now() - start) as f64
            };
            phase(span / 10);
            let rate = phase(span);
            let went_back = self.went_back.load(Relaxed);
            ensure!(!went_back, "an update ran twice, or after a newer one");
            Ok(rate)
        })
    }
}

fn pool<const KEYS: usize>(builder: Builder<u64>, span: Duration) -> Result<f64> {
    let seen = Arc::new(Seen::<KEYS>::new());
    let shared = Arc::clone(&seen);
    let builder = builder.wait(Wait::Spin).pin([machine::cpus()[1]]);
    let pool = builder.build_with(move |_| {
        let seen = Arc::clone(&shared);
        move |update: u64| seen.note(update)
    })?;
    seen.flood(|update| while pool.submit(update).is_err() {}, span)
}

fn mutexes<const KEYS: usize>(pause: bool, span: Duration) -> Result<f64> {
    let seen = Seen::<KEYS>::new();
    let values = [const { CachePadded::new(Mutex::new(None)) }; KEYS];
    let value = |key: usize| values[key].lock().expect("neither side panics");
    let changed = ArrayQueue::new(KEYS);
    let stop = CachePadded::new(AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            machine::pin(1);
            loop {
                match changed.pop() {
                    Some(key) => {
                        let update = value(key).take();
                        seen.note(update.expect("a changed key has a value"));
                    }
                    None if stop.load(Relaxed) => break,
                    None if pause => spin_loop(),
                    None => {}
                }
            }
        });
        let put = |update: u64| {
            let key = update as usize % KEYS;
            let was_clean = value(key).replace(update).is_none();
            if was_clean {
                changed.push(key).expect("the ring has room for every key");
            }
        };
        let result = seen.flood(put, span);
        stop.store(true, Relaxed);
        result
    })
}
