//! What the operating system sees: threads, CPUs and wake-ups.

#![allow(unsafe_code, reason = "these tests set the process's own limits")]

use std::time::Duration;
use std::{fs, thread};

use core_affinity::CoreId;
use ringpool::{Admission, Builder, Job, Reason};

use crate::common::{Log, PATIENCE, alone, wait_until};
use crate::rig::*;

/// A number from the status file of `task`, a path under /proc.
fn status(task: &str, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{task}/status")).unwrap();
    let line = text
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn this_thread() -> String {
    fs::read_link("/proc/thread-self")
        .unwrap()
        .display()
        .to_string()
}

fn allowed_cpus() -> Vec<usize> {
    let cores = core_affinity::get_core_ids().unwrap();
    cores.into_iter().map(|core| core.id).collect()
}

fn pin_this_thread(id: usize) {
    assert!(core_affinity::set_for_current(CoreId { id }));
}

/// Starts a pool, and returns each worker's index, stated CPU and real CPUs as its factory saw them.
fn placements(builder: Builder<()>, then: impl FnOnce(&ringpool::Pool<()>)) -> Vec<Placement> {
    let seen = Log::new();
    let log = seen.clone();
    let pool = builder.build_with(move |worker| {
        log.push((worker.index(), worker.cpu(), allowed_cpus()));
        drop
    });
    then(&pool.unwrap());
    sorted(seen.items())
}

type Placement = (usize, Option<usize>, Vec<usize>);

#[test]
fn workers_are_pinned_in_turn_before_their_factory_runs() {
    let before = allowed_cpus();
    let pins = [before[before.len() - 1], before[0]];
    let expected = (0..3).map(|i| (i, Some(pins[i % 2]), vec![pins[i % 2]]));
    assert_eq!(
        placements(sized(3, 3, 1).pin(pins), |_| {}),
        Vec::from_iter(expected)
    );
    assert_eq!(allowed_cpus(), before);
}

#[test]
fn a_cpu_outside_the_builders_mask_is_tried() {
    let cpus = allowed_cpus();
    let last = cpus[cpus.len() - 1];
    pin_this_thread(cpus[0]);
    assert_eq!(
        placements(sized(1, 1, 1).pin([last]), |_| {}),
        [(0, Some(last), vec![last])]
    );
}

#[test]
fn a_worker_does_not_inherit_the_pin_of_the_submitter_that_starts_it() {
    let cpus = allowed_cpus();
    let seen = placements(sized(0, 1, 1), |pool| {
        pin_this_thread(cpus[0]);
        pool.submit(()).unwrap();
    });
    assert_eq!(seen, [(0, None, cpus)]);
}

#[test]
fn no_thread_outlives_a_failed_build_or_a_dropped_pool() {
    alone(|| {
        let before = status("self", "Threads");
        // The kernel counts a thread out a moment after it can be joined.
        let all_gone = || wait_until("no thread is left", || status("self", "Threads") == before);
        for id in [999, 1024, usize::MAX] {
            for lazy in [false, true] {
                let builder = sized(1, 2, 1).lazy_start(lazy).pin([allowed_cpus()[0], id]);
                let text = builder.build().unwrap_err().to_string();
                assert!(
                    text.contains("pin") && text.contains(&id.to_string()),
                    "{text}"
                );
                all_gone();
            }
        }
        let broken = sized(4, 4, 1).build_with(|_| -> fn(()) { panic!("no handler") });
        broken.unwrap_err();
        all_gone();

        let rig = Rig::holding(sized(1, 8, 0).keep_alive(MS), 0..8);
        assert_eq!(status("self", "Threads"), before + 8);
        rig.release(8);
        wait_until("the spares exit", || {
            status("self", "Threads") == before + 1
        });
        let _submitter = rig.submitter();
        drop(rig);
        all_gone();
    });
}

const STACK: usize = 1 << 30;

/// Leaves address space for this many more stacks of [`STACK`] bytes.
fn allow_stacks(stacks: u64) {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a live `rlimit`.
    let read = unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut limit) };
    limit.rlim_cur = status("self", "VmSize") * 1024 + (2 * stacks + 1) * STACK as u64 / 2;
    // SAFETY: as above.
    let written = unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const limit) };
    assert_eq!((read, written), (0, 0));
}

#[test]
fn a_build_that_runs_out_of_threads_ends_those_that_started() {
    alone(|| {
        let before = status("self", "Threads");
        allow_stacks(2);
        let error = sized::<Job>(4, 4, 1).stack_size(STACK).build().unwrap_err();
        assert!(error.to_string().contains("thread"), "{error}");
        wait_until("no thread is left", || status("self", "Threads") == before);
    });
}

#[test]
fn a_task_queues_if_its_thread_fails_and_a_worker_is_alive() {
    alone(|| {
        for builder in kinds(2, 4, 2) {
            allow_stacks(1);
            let rig = Rig::holding(builder.lazy_start(true).stack_size(STACK), 0..3);
            assert_eq!(rig.offer(3), Err((3, Reason::Saturated)));
            rig.resize(3, 4).unwrap();
            let s = rig.stats();
            assert_eq!((s.workers, s.largest_workers, s.queued), (1, 1, 2));
            allow_stacks(1);
            assert_eq!(rig.offer(4), Ok(Admission::Accepted));
            assert_eq!(rig.stats().workers, 2);
            assert_eq!(sorted(rig.finish().ran), [0, 1, 2, 4]);
        }
    });
}

/// How long `task` has been on a CPU, and how many times it has been put on one.
fn usage(task: &str) -> (Duration, u64) {
    let text = fs::read_to_string(format!("/proc/{task}/stat")).unwrap();
    let fields = text.rsplit_once(") ").unwrap().1.split(' ');
    let ticks: u32 = fields
        .skip(11)
        .take(2)
        .map(|n| n.parse::<u32>().unwrap())
        .sum();
    let switches = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
    (
        ticks * 10 * MS,
        switches.map(|field| status(task, field)).iter().sum(),
    )
}

#[test]
fn an_idle_pool_uses_no_cpu_and_never_wakes() {
    let threads = Log::new();
    let busy_once = |builder: Builder<()>| {
        let log = threads.clone();
        let pool = builder.build_with(move |_| {
            log.push(this_thread());
            drop
        });
        let pool = pool.unwrap();
        pool.submit(()).unwrap();
        assert!(pool.flush(PATIENCE));
        pool
    };
    let spare = sized(0, 1, 1).keep_alive(HOUR);
    let builders = kinds(2, 2, 4).chain([sized(2, 2, 0), spare, sized(1, 1, 4).shed(MS, MS)]);
    let pools = Vec::from_iter(builders.map(busy_once));
    pools[1].pause();
    pools[1].submit(()).unwrap();
    let _feed = pools[6].feed(4).unwrap();
    let is_quiet_for = |span| {
        let read = || Vec::from_iter(threads.items().iter().map(|task| usage(task)));
        let before = read();
        thread::sleep(span);
        read() == before
    };
    let sleeps = |task| {
        let status = fs::read_to_string(format!("/proc/{task}/status"));
        status.unwrap().contains("(sleeping)")
    };
    wait_until("the workers have gone to sleep", || {
        threads.items().into_iter().all(sleeps) && is_quiet_for(20 * MS)
    });
    assert!(is_quiet_for(2000 * MS), "a worker was on a CPU");
}

#[test]
fn a_producer_and_its_worker_on_one_cpu_do_not_spin_through_time_slices() {
    const ROUNDS: u32 = 500;
    let cpu = allowed_cpus()[0];
    pin_this_thread(cpu);
    for capacity in [0, 1] {
        let pool = sized(1, 1, capacity).pin([cpu]).build().unwrap();
        let threads = [
            this_thread(),
            pool.spawn(this_thread).unwrap().join().unwrap(),
        ];
        let spent = || threads.iter().map(|task| usage(task).0).sum::<Duration>();
        let before = spent();
        for n in 0..ROUNDS {
            let (job, handle) = Job::with_handle(move || n);
            pool.submit_timeout(job, PATIENCE).unwrap();
            assert_eq!(handle.join(), Ok(n));
        }
        // CPU time, which other load does not add to. A time slice is at least 0.75 ms.
        let each = (spent() - before) / ROUNDS;
        assert!(each < Duration::from_micros(750), "{each:?} for each task");
    }
}
