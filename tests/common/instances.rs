//! Compiles the engine for the two task types that most tests use.
//!
//! An unoptimised crate links to the instances of generic code that its dependencies already have.
//! So what is named here is compiled once, and not in each test binary. Any other task type adds
//! some 4,000 functions to each binary that uses it, so a test should have a reason for one.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use ringpool::policy::{Abort, Block, Discard, DiscardOldest, Policy};
use ringpool::{Batch, Job, Lanes, Options, Pool};

/// Nothing calls this. It is compiled because it is public.
pub fn compile() {
    pools(|| 0_u32);
    pools(|| Job::new(|| {}));
    _ = Pool::single("", 1).build_batched(Batch::new(1), |_| |_: &[u32]| Ok(()));
    _ = Pool::single("", 1).build().map(|pool| pool.spawn(|| {}));
    _ = Lanes::builder("", 1).build();
}

fn pools<T: Send + 'static>(task: fn() -> T) {
    pool(task, Abort);
    pool(task, Block::up_to(Duration::ZERO));
    pool(task, Discard);
    pool(task, DiscardOldest);
    pool(task, Box::new(Abort) as Box<dyn Policy<T>>);
}

fn pool<T: Send + 'static>(task: fn() -> T, policy: impl Policy<T>) {
    let builder = Pool::single("", 1).policy(policy);
    let pool = builder.build_with(|_| drop).unwrap();
    _ = pool.submit(task());
    _ = pool.submit_with(task(), Options::new());
    _ = pool.try_submit(task());
    _ = pool.submit_timeout(task(), Duration::ZERO);
    _ = pool.submit_from(&mut vec![task()]);
    _ = pin!(pool.submit_async(task())).poll(&mut Context::from_waker(Waker::noop()));
    let mut feed = pool.feed(1).unwrap();
    _ = feed.try_submit(task());
    _ = feed.submit_timeout(task(), Duration::ZERO);
    _ = feed.submit_from(&mut vec![task()]);
    _ = (pool.drain(), pool.shutdown_now());
}
