//! The cost of an accepted submit, a refused one and a hand-off, for catching regressions.
//! `benches/peers` holds the comparison with other crates.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use criterion::Criterion;
use crossbeam_utils::CachePadded;
use ringpool::{Executor, Job, Pool, Wait};

const CAPACITY: u64 = 4096;

/// A type of task to measure.
trait Task: Send + Sized + 'static {
    const NAME: &str;

    fn new(value: u64) -> Self;
}

impl Task for u64 {
    const NAME: &str = "u64";

    fn new(value: u64) -> Self {
        value
    }
}

impl Task for Job {
    const NAME: &str = "closure";

    fn new(value: u64) -> Self {
        let words = [value; 3];
        Job::new(move || {
            black_box(words);
        })
    }
}

/// A pool whose worker stays in its first task until this is dropped.
struct Busy<T: Task> {
    // Dropped before the pool, which waits for the worker.
    _release: mpsc::Sender<()>,
    pool: Pool<T>,
}

impl<T: Task> Busy<T> {
    fn new() -> Self {
        let (entered, inside) = mpsc::channel();
        let builder = Pool::builder("bench")
            .workers(1)
            .capacity(CAPACITY as usize);
        let pool = builder.build_with(move |_| {
            let mut entered = Some(entered.clone());
            move |_: T| {
                if let Some(entered) = entered.take() {
                    let (release, released) = mpsc::channel();
                    entered.send(release).unwrap();
                    released.recv().unwrap_err();
                }
            }
        });
        let pool = pool.unwrap();
        pool.submit(T::new(0)).unwrap();
        let _release = inside.recv().unwrap();
        Self { _release, pool }
    }

    fn submit(&self, count: u64) -> Duration {
        let start = Instant::now();
        for value in 0..count {
            self.pool.submit(T::new(value)).unwrap();
        }
        start.elapsed()
    }
}

fn submit<T: Task>(criterion: &mut Criterion) {
    criterion.bench_function(&format!("submit/{}", T::NAME), |bencher| {
        bencher.iter_custom(|count| {
            let firsts = (0..count).step_by(CAPACITY as usize);
            let fill = |first| Busy::<T>::new().submit(CAPACITY.min(count - first));
            firsts.map(fill).sum()
        });
    });
}

fn refuse<T: Task>(criterion: &mut Criterion) {
    criterion.bench_function(&format!("refuse/{}", T::NAME), |bencher| {
        let busy = Busy::<T>::new();
        busy.submit(CAPACITY);
        bencher.iter(|| busy.pool.submit(T::new(black_box(0))).unwrap_err());
    });
}

/// Submits a closure and spins until it has run.
fn hand_off(criterion: &mut Criterion) {
    for (name, wait) in [("spin", Wait::Spin), ("park", Wait::Park)] {
        criterion.bench_function(&format!("hand-off/{name}"), |bencher| {
            let builder = Pool::builder("bench")
                .workers(1)
                .capacity(CAPACITY as usize);
            let pool: Executor = builder.wait(wait).build().unwrap();
            static LAST: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));
            bencher.iter(|| {
                let next = LAST.load(Ordering::Relaxed) + 1;
                pool.execute(move || LAST.store(next, Ordering::Relaxed))
                    .unwrap();
                while LAST.load(Ordering::Relaxed) != next {
                    spin_loop();
                }
            });
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    submit::<u64>(&mut criterion);
    submit::<Job>(&mut criterion);
    refuse::<u64>(&mut criterion);
    refuse::<Job>(&mut criterion);
    hand_off(&mut criterion);
    criterion.final_summary();
}
