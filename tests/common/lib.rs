//! What the integration tests share. It is a crate so that it is compiled once.
//!
//! Two files here are modules of the binaries that need them: `flaky.rs` needs the feature `spill`,
//! and `heap.rs` replaces the allocator.

#![allow(clippy::len_without_is_empty, clippy::new_without_default)]

#[cfg(debug_assertions)]
pub mod instances;
pub mod recorder;

use std::env;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ringpool::Stats;

/// How long a test waits for something that must happen. It is reached only on failure.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `condition` holds, and says whether it came to.
pub fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep(Duration::from_micros(100));
    }
    true
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "gave up waiting until {what}");
}

/// Checks that a pool at rest accounts for each task that it took in. `submitted` is defined by the
/// ledger's other equation, so check that against a count of your own.
#[track_caller]
pub fn assert_ledger(s: &Stats) {
    let taken = s.completed + s.panicked + s.failed + s.cancelled;
    let lost = s.evicted + s.expired + s.shed + s.abandoned + s.drained;
    let held = (s.queued + s.running) as u64;
    assert_eq!(s.accepted + s.replayed, taken + lost + held, "{s:#?}");
}

/// Holds tasks until it is opened. It gives way after [`PATIENCE`], so a failed test cannot hang.
#[derive(Clone, Default)]
pub struct Latch(Arc<(Mutex<bool>, Condvar)>);

impl Latch {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub fn wait(&self) {
        let (open, opened) = &*self.0;
        drop(opened.wait_timeout_while(open.lock().unwrap(), PATIENCE, |open| !*open));
    }
}

/// A list that any thread can add to.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn items(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Runs the calling test in a process of its own.
pub fn alone(test: impl FnOnce()) {
    const MARK: &str = "RINGPOOL_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]);
    let output = command.env(MARK, "1").output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(
        output.status.success() && out.contains(" 1 passed"),
        "{out}{err}"
    );
}
