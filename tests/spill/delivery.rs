//! The policy in a real pool, on both stores.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use ringpool::policy::Backoff;
use ringpool::spill::store::{Record, Store};
use ringpool::spill::{DeadLetter, KeyState, Mode};
use ringpool::{Admission, Handler, Loss, Options, Pool, Reason};

use crate::backend::Backend;
use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::rig::{Order, Rig, order, spill, wait_until_done};

on_both_stores!(
    overflow_is_stored_then_replayed,
    shutdown_leaves_stored_tasks_for_the_next_start,
    shutdown_now_returns_a_replayed_task_and_keeps_it_stored,
    a_task_is_not_acknowledged_by_those_that_overtake_it,
    a_pending_or_done_key_is_not_run_again,
    a_key_runs_again_after_its_window,
    a_retry_succeeds,
    exhausted_retries_end_in_the_dead_letters,
    a_record_that_does_not_decode_holds_nothing_up,
    ordered_mode_keeps_new_tasks_behind_stored_ones,
    the_quota_counts_what_was_there_before_a_restart,
    a_task_over_the_size_limit_comes_back,
    options_are_stored_with_the_task,
    delayed_tasks_hold_nothing_up,
    a_batch_is_acknowledged_only_once_it_is_written,
    racing_submitters_and_shutdown_lose_nothing,
);

fn overflow_is_stored_then_replayed(backend: &impl Backend) {
    let rig = Rig::paused(spill(backend.open()).in_flight(16));
    rig.saturate();
    rig.store(2..100);
    assert_eq!(rig.state(99), KeyState::Pending { attempts: 0 });
    assert_eq!(
        rig.state(1),
        KeyState::Unknown,
        "an accepted task never reaches the store"
    );
    assert_eq!((rig.figure("pending"), rig.figure("staged")), (98, 0));

    rig.resume();
    rig.await_drained();
    rig.finish();
    assert_eq!(rig.started(), Vec::from_iter(0..100));
    assert_eq!(rig.state(99), KeyState::Done);
    let stats = rig.pool.stats();
    assert_eq!(
        (
            stats.accepted,
            stats.deferred,
            stats.replayed,
            stats.completed
        ),
        (2, 98, 98, 100)
    );
    let figures =
        ["stored", "completed", "pending", "quota_used_bytes"].map(|name| rig.figure(name));
    assert_eq!(figures, [98, 98, 0, 0]);
}

fn shutdown_leaves_stored_tasks_for_the_next_start(backend: &impl Backend) {
    let rig = Rig::paused(spill(backend.open()));
    rig.saturate();
    rig.store(2..20);
    // Nothing waits for these, so the shutdown must store them.
    for id in 20..50 {
        rig.pool.submit(order(id)).unwrap();
    }
    rig.finish();
    rig.assert_refuses(order(50), Reason::Closing);
    assert_eq!(rig.started(), [0, 1]);
    assert_eq!(rig.seen(|seen| seen.losses.clone()), []);
    drop(rig);

    let rig = Rig::new(spill(backend.open()));
    rig.await_drained();
    assert_eq!(rig.started(), Vec::from_iter(2..50));
}

fn shutdown_now_returns_a_replayed_task_and_keeps_it_stored(backend: &impl Backend) {
    let rig = Rig::paused(spill(backend.open()).mode(Mode::Always));
    rig.store(0..3);
    wait_until("the pool is full", || {
        rig.started() == [0] && rig.pool.stats().queued == 1
    });
    assert_eq!(rig.pool.shutdown_now(), [order(1)]);
    rig.finish();
    let pending = KeyState::Pending { attempts: 0 };
    assert_eq!(
        [0, 1, 2].map(|id| rig.state(id)),
        [KeyState::Done, pending.clone(), pending]
    );
}

fn a_task_is_not_acknowledged_by_those_that_overtake_it(backend: &impl Backend) {
    let spill = spill(backend.open()).mode(Mode::Always);
    let handle = spill.handle();
    let release = Latch::default();
    let held = release.clone();
    let pool = Pool::builder("orders")
        .workers(2)
        .capacity(4)
        .policy(spill)
        .build_with(move |_| {
            let held = held.clone();
            move |order: Order| {
                if order.id == 0 {
                    held.wait();
                }
            }
        });
    let pool = pool.unwrap();
    for id in 0..20 {
        pool.submit(order(id)).unwrap();
    }
    wait_until_done(&handle, "19");
    assert_eq!(
        handle.state("0").unwrap(),
        KeyState::Pending { attempts: 0 }
    );
    release.open();
    wait_until_done(&handle, "0");
}

fn a_pending_or_done_key_is_not_run_again(backend: &impl Backend) {
    let rig = Rig::paused(spill(backend.open()).mode(Mode::Always));
    rig.store([7, 7]);
    rig.store([7]);
    rig.resume();
    rig.await_drained();
    rig.store([7]);
    rig.finish();
    assert_eq!(rig.started(), [7]);
    assert_eq!(
        rig.seen(|seen| seen.losses.clone()),
        [(7, Loss::Duplicate); 3]
    );
    assert_eq!(
        (rig.figure("duplicates"), rig.pool.stats().deferred_lost),
        (3, 3)
    );
}

fn a_key_runs_again_after_its_window(backend: &impl Backend) {
    let rig = Rig::new(
        spill(backend.open())
            .mode(Mode::Always)
            .remember(Duration::from_millis(20)),
    );
    for _ in 0..2 {
        rig.store([7]);
        wait_until("the key is forgotten", || rig.state(7) == KeyState::Unknown);
    }
    assert_eq!(rig.started(), [7, 7]);
}

fn a_retry_succeeds(backend: &impl Backend) {
    let pause = Duration::from_millis(100);
    let spill = spill(backend.open())
        .mode(Mode::Always)
        .backoff(Backoff::exponential(2 * pause, Duration::MAX));
    let rig = Rig::start(spill, false, |_, attempt| match attempt {
        1 => Err("the bank is busy".into()),
        2 => panic!("the bank hung up"),
        _ => Ok(()),
    });
    let start = Instant::now();
    rig.store([7]);
    rig.await_drained();
    assert!(
        start.elapsed() >= pause * 3 - Duration::from_millis(2),
        "it waits at least 100 ms, then 200"
    );
    rig.finish();
    assert_eq!((rig.started(), rig.state(7)), (vec![7; 3], KeyState::Done));
    assert_eq!(rig.seen(|seen| seen.alerts.clone()), []);
    assert_eq!((rig.figure("retries"), rig.figure("completed")), (2, 1));
}

fn exhausted_retries_end_in_the_dead_letters(backend: &impl Backend) {
    let spill = spill(backend.open()).mode(Mode::Always).max_attempts(3);
    let rig = Rig::start(spill, false, |order, attempt| match (order.id, attempt) {
        (7, ..=3) => Err(format!("declined {attempt}")),
        _ => Ok(()),
    });
    rig.store([6, 7, 8]);
    let letter = DeadLetter::new("7", 3, "declined 3");
    wait_until("the alert fires", || {
        rig.seen(|seen| !seen.alerts.is_empty())
    });
    assert_eq!(
        rig.handle.dead_letters(None, 10).unwrap(),
        std::slice::from_ref(&letter)
    );
    assert_eq!(rig.state(7), KeyState::Dead(letter.clone()));

    assert!(rig.handle.requeue("7").unwrap());
    rig.await_drained();
    rig.finish();
    let mut started = rig.started();
    started.sort_unstable();
    assert_eq!(
        (started, rig.state(7)),
        (vec![6, 7, 7, 7, 7, 8], KeyState::Done)
    );
    assert_eq!(rig.seen(|seen| seen.alerts.clone()), [letter]);
    assert_eq!(
        (rig.figure("dead_lettered"), rig.figure("dead_letters")),
        (1, 0)
    );
}

fn a_record_that_does_not_decode_holds_nothing_up(backend: &impl Backend) {
    let body = |version: u8, encoding: &[u8]| [&[version][..], &[0; 17], encoding].concat();
    let cases = [
        ("a", Vec::new(), "too few"),
        ("b", body(4, &[5, 0]), "version 4"),
        ("c", body(1, &[5]), "does not decode as spill::rig::Order"),
        ("d", body(1, &[5, 0, 9, 9]), "2 bytes are left over"),
        (
            "e",
            body(1, &[5, 0xff, 0xff, 0xff, 0xff, 0x0f]),
            "does not decode",
        ),
    ];
    let mut store = backend.open();
    let records = cases.clone().map(|(key, body, _)| Record::new(key, body));
    store.append(&records).unwrap();
    store.append(&[Record::new("5", body(1, &[5, 0]))]).unwrap();

    let rig = Rig::new(spill(store));
    rig.await_drained();
    rig.finish();
    assert_eq!(rig.started(), [5]);
    let letters = rig.handle.dead_letters(None, 10).unwrap();
    assert_eq!(letters, rig.seen(|seen| seen.alerts.clone()));
    assert_eq!(letters.len(), cases.len());
    for (letter, (key, _, words)) in letters.iter().zip(cases) {
        assert!(
            letter.key == key && letter.error.contains(words),
            "{letter:?}"
        );
    }
}

fn ordered_mode_keeps_new_tasks_behind_stored_ones(backend: &impl Backend) {
    let ordered = || spill(backend.open()).mode(Mode::Ordered).in_flight(8);
    let rig = Rig::paused(ordered());
    rig.saturate();
    rig.store(2..40);
    rig.finish();
    drop(rig);

    // The ring is empty now, yet the first submit must already go behind the store.
    let rig = Rig::paused(ordered());
    assert_eq!(
        rig.pool.try_submit(order(40)).unwrap_err().reason(),
        Reason::Backlog
    );
    rig.store([40]);
    rig.resume();
    for id in 41..300 {
        rig.pool.submit(order(id)).unwrap();
        thread::yield_now();
    }
    wait_until("the ring takes tasks directly again", || {
        rig.pool.try_submit(order(300)).is_ok()
    });
    rig.finish();
    assert_eq!(rig.started(), Vec::from_iter(2..=300));
}

fn the_quota_counts_what_was_there_before_a_restart(backend: &impl Backend) {
    // A small order encodes as two bytes.
    let small = || {
        spill(backend.open())
            .mode(Mode::Always)
            .quota(10 * (2 + 64))
    };
    let rig = Rig::paused(small());
    rig.store(0..10);
    rig.assert_refuses(order(10), Reason::SpillFull);
    rig.finish();
    let room = 10 - rig.handle.usage().unwrap().pending as u32;
    assert!(room <= 2, "only what was in the pool can have run");
    drop(rig);

    let rig = Rig::paused(small());
    for id in 10..10 + room {
        rig.store([id]);
    }
    rig.assert_refuses(order(20), Reason::SpillFull);
    assert_eq!(
        (rig.figure("refused"), rig.figure("quota_used_bytes")),
        (1, 660)
    );
    rig.resume();
    wait_until("there is room again", || rig.pool.submit(order(20)).is_ok());
    wait_until_done(&rig.handle, "20");
}

fn a_task_over_the_size_limit_comes_back(backend: &impl Backend) {
    let rig = Rig::new(spill(backend.open()).mode(Mode::Always).max_task_size(100));
    // The id and the note's length take a byte each.
    let sized = |bytes: usize| Order {
        id: 1,
        note: "x".repeat(bytes - 2),
    };
    rig.assert_refuses(sized(101), Reason::TooLarge);
    assert_eq!(rig.pool.submit(sized(100)).unwrap(), Admission::Deferred);
    wait_until_done(&rig.handle, "1");
}

fn options_are_stored_with_the_task(backend: &impl Backend) {
    let (ran, runs) = mpsc::channel();
    let spill = spill(backend.open()).mode(Mode::Always);
    let handle = spill.handle();
    let builder = Pool::builder("timed")
        .workers(1)
        .capacity(8)
        .deadlines(true)
        .delays(true);
    let pool = builder.policy(spill).build_with(move |_| {
        let ran = ran.clone();
        move |order: Order| ran.send((order.id, Instant::now())).unwrap()
    });
    let pool = pool.unwrap();

    let start = Instant::now() + Duration::from_millis(300);
    pool.submit_with(order(1), Options::new().deadline(Instant::now()))
        .unwrap();
    pool.submit_with(
        order(2),
        Options::new().at(start).deadline(start + PATIENCE),
    )
    .unwrap();
    let (id, at) = runs.recv_timeout(PATIENCE).unwrap();
    assert!(id == 2 && at >= start);

    let expired = DeadLetter::new("1", 0, "its deadline passed before it could run");
    wait_until("it is a dead letter", || {
        handle.state("1").unwrap() == KeyState::Dead(expired.clone())
    });
    assert!(handle.requeue("1").unwrap());
    assert_eq!(runs.recv_timeout(PATIENCE).unwrap().0, 1);
}

fn delayed_tasks_hold_nothing_up(backend: &impl Backend) {
    let ran = Log::new();
    let log = ran.clone();
    let spill = spill(backend.open()).mode(Mode::Always).in_flight(2);
    let handle = spill.handle();
    let builder = Pool::builder("timed").workers(1).capacity(8).delays(true);
    let pool = builder.policy(spill).build_with(move |_| {
        let log = log.clone();
        move |order: Order| log.push(order.id)
    });
    let pool = pool.unwrap();
    for id in 0..5 {
        pool.submit_after(order(id), Duration::MAX).unwrap();
    }
    pool.submit(order(5)).unwrap();
    wait_until("the undelayed order runs", || ran.items() == [5]);
    drop(pool);
    assert_eq!(handle.usage().unwrap().pending, 5);
    assert_eq!(
        handle.state("0").unwrap(),
        KeyState::Pending { attempts: 0 }
    );
}

/// Buffers orders. Its write waits for the latch, and the first one fails.
#[derive(Clone)]
struct Shipper {
    buffer: Vec<u32>,
    writes: Log<Vec<u32>>,
    latch: Latch,
}

impl Handler<Order> for Shipper {
    fn handle(&mut self, order: Order) {
        self.buffer.push(order.id);
    }

    fn end_of_batch(&mut self) {
        self.writes.push(std::mem::take(&mut self.buffer));
        assert!(self.writes.len() > 1, "the collector is down");
        self.latch.wait();
    }
}

fn a_batch_is_acknowledged_only_once_it_is_written(backend: &impl Backend) {
    let (writes, latch) = (Log::new(), Latch::default());
    let shipper = Shipper {
        buffer: Vec::new(),
        writes: writes.clone(),
        latch: latch.clone(),
    };
    let spill = spill(backend.open()).mode(Mode::Always);
    let handle = spill.handle();
    let builder = Pool::builder("logs").workers(1).capacity(8).policy(spill);
    let pool = builder.build_with(move |_| shipper.clone()).unwrap();
    pool.submit(order(1)).unwrap();
    wait_until("the second write begins", || writes.items() == [[1], [1]]);

    // The writer settles before it commits again, so an early acknowledgement would show by now.
    for id in [2, 3] {
        pool.submit(order(id)).unwrap();
        handle.wait_durable(PATIENCE).unwrap();
    }
    assert_eq!(
        handle.state("1").unwrap(),
        KeyState::Pending { attempts: 1 }
    );
    latch.open();
    wait_until_done(&handle, "1");
}

fn racing_submitters_and_shutdown_lose_nothing(backend: &impl Backend) {
    let rig = Rig::new(spill(backend.open()).staging(16));
    let next = AtomicU32::new(0);
    let submit_until_closed = || {
        let mut taken = Vec::new();
        loop {
            let id = next.fetch_add(1, Relaxed);
            match rig
                .pool
                .submit(order(id))
                .map_err(|refusal| refusal.reason())
            {
                Ok(_) => taken.push(id),
                Err(Reason::SpillFull) => rig.handle.wait_durable(PATIENCE).unwrap(),
                Err(Reason::Closing) => return taken,
                Err(other) => panic!("refused as {other}"),
            }
        }
    };
    let mut taken = thread::scope(|scope| {
        let submitters = [(); 3].map(|()| scope.spawn(submit_until_closed));
        wait_until("many have spilled", || rig.pool.stats().deferred > 300);
        rig.finish();
        submitters
            .map(|submitter| submitter.join().unwrap())
            .concat()
    });
    let mut ran = rig.started();
    drop(rig);

    let rig = Rig::new(spill(backend.open()));
    rig.await_drained();
    ran.extend(rig.started());
    ran.sort_unstable();
    taken.sort_unstable();
    assert_eq!(ran, taken, "a clean shutdown runs each task exactly once");
}
