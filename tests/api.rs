//! What the public handles and enums offer beyond submitting.

use std::cell::Cell;
use std::panic::{RefUnwindSafe, UnwindSafe, catch_unwind};

use ringpool::policy::{CallerRuns, Figure, FigureKind, Policy};
use ringpool::{Batch, JoinHandle, Lanes, Loss, Pool, Reason, Remote, State, Submitter};

use common::{Latch, Log, PATIENCE, assert_ledger};

const _: () = {
    /// Neither `UnwindSafe` nor `RefUnwindSafe`.
    type Task = &'static mut Cell<u8>;
    type Boxed = Box<dyn Policy<Task>>;

    const fn unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}
    unwind_safe::<Pool<Task, Boxed>>();
    unwind_safe::<Submitter<Task, Boxed>>();
    unwind_safe::<Lanes<Task, Boxed>>();
    unwind_safe::<Remote>();
    unwind_safe::<JoinHandle<Task>>();
};

#[test]
fn a_spawn_that_panics_in_the_caller_leaves_the_pool_whole() {
    let pool = Pool::single("api", 0).policy(CallerRuns).build().unwrap();
    let latch = Latch::default();
    let held = latch.clone();
    pool.execute(move || held.wait()).unwrap();
    let caught = catch_unwind(|| pool.spawn(|| panic!("in the caller")).is_ok());
    latch.open();
    assert_eq!(caught.unwrap_err().downcast_ref(), Some(&"in the caller"));
    assert_eq!(pool.spawn(|| 7).unwrap().join(), Ok(7));
    let remote = pool.remote();
    drop(pool);
    assert_ledger(&remote.stats());
}

#[test]
fn a_submitter_gives_a_remote_for_its_pool() {
    let pool = Pool::single("api", 1).build().unwrap();
    let remote = pool.submitter().remote();
    remote.resize(1, 3).unwrap();
    assert_eq!((remote.name(), pool.stats().max), ("api", 3));
    drop(pool);
    assert_eq!(remote.state(), State::Terminated);
}

#[test]
fn a_submitter_is_a_kill_switch_for_another_thread() {
    let ran = Log::new();
    let log = ran.clone();
    let pool = Pool::single("api", 8).build_with(move |_| {
        let log = log.clone();
        move |order: u32| log.push(order)
    });
    let pool = pool.unwrap();
    let switch = pool.submitter();
    std::thread::spawn(move || {
        switch.submit(1).unwrap();
        assert!(switch.flush(PATIENCE));
        switch.pause();
        switch.submit(2).unwrap();
        assert_eq!(switch.drain(), [2]);
        switch.submit(3).unwrap();
        assert_eq!(switch.shutdown_now(), [3]);
        assert!(switch.await_termination(PATIENCE));
    })
    .join()
    .unwrap();
    assert_eq!((ran.items(), pool.state()), (vec![1], State::Terminated));
}

#[test]
fn a_batched_pool_refuses_any_max_batch() {
    for tasks in [1, 1023, 1024] {
        let sink = |_: &_| |_: &[u32]| Ok(());
        let pool = Pool::single("api", 1).max_batch(tasks);
        let lanes = Lanes::builder("api", 2).capacity(1).max_batch(tasks);
        let errors = [
            pool.build_batched(Batch::new(8), sink).unwrap_err(),
            lanes.build_batched(Batch::new(8), sink).unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.setting(), "max_batch");
        }
    }
}

/// The builder's own mask stands in for the container's, which a test cannot change.
#[test]
#[cfg(target_os = "linux")]
fn a_worker_that_starts_after_its_container_gains_cpus_may_use_them() {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    let all = sched_getaffinity(None).unwrap();
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).unwrap();
    let pool = Pool::cached("api", 1).build().unwrap();
    sched_setaffinity(None, &all).unwrap();
    let workers = pool.spawn(|| sched_getaffinity(None).unwrap()).unwrap();
    assert_eq!(workers.join(), Ok(all));
}

#[test]
fn a_lanes_submitter_gives_a_remote_that_cannot_resize_it() {
    let lanes = Lanes::builder("api", 1).capacity(1).build().unwrap();
    let error = lanes.lane("key").remote().resize(2, 2).unwrap_err();
    assert_eq!((error.setting(), lanes.stats().max), ("max", 1));
}

#[test]
fn reasons_and_losses_have_constant_texts() {
    const TEXTS: [&str; 2] = [Reason::Saturated.as_str(), Loss::NoWorker.as_str()];
    assert_eq!(TEXTS, ["capacity-saturated", "no-worker"]);
}

#[test]
fn a_figure_has_the_kind_of_its_constructor() {
    assert_eq!(Figure::counter("a", "b", "", 0).kind, FigureKind::Counter);
    assert_eq!(Figure::gauge("a", "b", "", 0).kind, FigureKind::Gauge);
}
