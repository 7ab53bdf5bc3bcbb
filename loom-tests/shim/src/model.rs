//! Running a model, and choosing which part of it is explored.

use std::cell::{Cell, RefCell};
use std::io::{Write, stderr};
use std::panic::{self, PanicHookInfo};
use std::sync::{Arc, LazyLock, Once};
use std::time::Instant;
use std::{env, process};

use crate::{barrier, thread, time};

/// Past this many yields, an execution is one in which spinning threads starve another.
const MOST_YIELDS: u32 = 24;

/// How many loads in one execution may miss the newest store. One is enough for two threads to
/// miss each other, and each further one multiplies the executions.
static MOST_STALE_LOADS: LazyLock<u32> = LazyLock::new(|| {
    env::var("LOOM_MAX_STALE_LOADS").map_or(1, |most| {
        most.parse().expect("`LOOM_MAX_STALE_LOADS` is a number")
    })
});

#[derive(Default)]
struct Execution {
    is_explored: bool,
    /// Counts the steps that another thread could notice.
    progress: u64,
    yields: u32,
    /// Yields by a thread that had nothing new to see, since the last progress.
    idle_yields: u32,
    stale_loads: u32,
    refusals: usize,
    threads_started: usize,
}

std::thread_local! {
    static EXECUTION: RefCell<Execution> = RefCell::default();
    static EXECUTIONS: Cell<u64> = const { Cell::new(0) };
}

/// Runs `model` under every schedule with up to `preemptions`, or `LOOM_MAX_PREEMPTIONS` if that
/// is set. Only the part between [`begin`] and [`end`] is varied.
///
/// Any panic ends the process. The pool would contain one on a worker, and loom cannot unwind a
/// pool's destructor.
pub fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    // Once, and first: loom's coroutines add a hook that passes on all but their own panics.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| panic::set_hook(Box::new(fail)));
    let model = Arc::new(model);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 20_000;
    builder.expect_explicit_explore = true;
    EXECUTIONS.set(0);
    let start = Instant::now();
    builder.check(move || {
        EXECUTIONS.set(EXECUTIONS.get() + 1);
        EXECUTION.take();
        time::reset();
        barrier::reset();
        // Loom's first thread has too small a stack for a pool.
        let model = Arc::clone(&model);
        thread::spawn(move || model());
    });
    assert!(EXECUTIONS.get() > 1, "the model has no race");
    println!("{} executions, {:.1?}", EXECUTIONS.get(), start.elapsed());
}

fn fail(panic: &PanicHookInfo<'_>) {
    let thread = std::thread::current();
    let name = thread.name().unwrap_or("a model");
    let count = EXECUTIONS.get();
    _ = writeln!(stderr(), "\nFAILED: {name}, execution {count}: {panic}");
    process::exit(101);
}

/// Ends the setting up. A pool built before this has its core workers parked.
pub fn begin() {
    EXECUTION.with_borrow_mut(|execution| {
        execution.is_explored = true;
        execution.yields = 0;
        execution.stale_loads = 0;
    });
    loom::explore();
}

/// Lets the rest of the execution run under one schedule.
pub fn end() {
    prune();
}

/// Finishes this execution, checks included, but tries no variation of what follows.
pub(crate) fn prune() {
    if EXECUTION.with_borrow(|execution| execution.is_explored) {
        loom::skip_branch();
    }
}

/// Makes the pool's next `count` attempts to start a thread fail.
pub fn refuse_threads(count: usize) {
    EXECUTION.with_borrow_mut(|execution| execution.refusals = count);
}

/// How many threads the pool has started.
pub fn threads_started() -> usize {
    EXECUTION.with_borrow(|execution| execution.threads_started)
}

pub(crate) fn refuses_thread() -> bool {
    EXECUTION.with_borrow_mut(|execution| {
        let refuses = execution.refusals > 0;
        execution.refusals -= usize::from(refuses);
        execution.threads_started += usize::from(!refuses);
        refuses
    })
}

pub(crate) fn note_progress() {
    EXECUTION.with_borrow_mut(|execution| {
        execution.progress += 1;
        execution.idle_yields = 0;
    });
}

pub(crate) fn note_stale_load() {
    let count = EXECUTION.with_borrow_mut(|execution| {
        execution.stale_loads += 1;
        execution.stale_loads
    });
    if count > *MOST_STALE_LOADS {
        prune();
    }
}

/// Prunes unfair schedules, of which there is no end. A real livelock still fails, on loom's limit
/// of branches. `swap` stores the progress for this thread and returns that of its last yield.
pub(crate) fn note_yield(swap: impl FnOnce(u64) -> Option<u64>) {
    let is_unfair = EXECUTION.with_borrow_mut(|execution| {
        let is_idle = swap(execution.progress) == Some(execution.progress);
        execution.yields += 1;
        execution.idle_yields += u32::from(is_idle);
        execution.yields > MOST_YIELDS || execution.idle_yields > 2
    });
    if is_unfair {
        prune();
    }
}
