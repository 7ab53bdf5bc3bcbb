//! A handler's life: a set-up that fails, the idle hook, its end, and its state coming back.

use std::error::Error;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ringpool::{
    AfterPanic, Driver, Exit, Finished, Handler, Idle, Lanes, Loss, Pool, Submitter, Wait,
};

use crate::common::{Latch, Log, wait_until};
use crate::recorder::*;

fn refuse<W>(_: &W) -> io::Result<Recorder> {
    Err(io::ErrorKind::AddrInUse.into())
}

#[test]
fn a_factorys_error_is_the_source_of_the_builds() {
    let driven = single(4).driver(&Driver::new());
    for error in [
        single(4).workers(3).try_build_with(refuse).unwrap_err(),
        driven.try_build_with(refuse).unwrap_err(),
        (Lanes::builder("test", 2).capacity(4).try_build_with(refuse)).unwrap_err(),
    ] {
        let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(source.kind(), io::ErrorKind::AddrInUse);
        assert!(error.to_string().contains(&source.to_string()), "{error}");
    }
}

#[test]
fn a_factory_that_keeps_failing_is_retried_with_a_back_off_until_it_works() {
    for (core, max) in [(1, 1), (0, 1), (0, 4)] {
        let (driver, handler, lost) = (Driver::new(), Recorder::new(), Log::new());
        let (is_down, make) = (Arc::new(AtomicBool::new(true)), handler.factory());
        let (down, losses) = (Arc::clone(&is_down), lost.clone());
        let builder = single(16).core(core).max(max).lazy_start(true);
        let builder = builder.on_loss(move |task, why| losses.push((task, why)));
        let pool = builder.driver(&driver).try_build_with(move |worker| {
            let handler = make(worker);
            (!down.load(SeqCst)).then_some(handler).ok_or("it is down")
        });
        let pool = pool.unwrap();
        let submit = |task| {
            driver.advance(MS);
            pool.submit(task).is_ok()
        };
        let accepted = (0..3000).filter(|&task| submit(task)).count();
        let tries = handler.count(Call::Factory);
        assert!((10..30).contains(&tries), "{tries} tries of {core}/{max}");

        is_down.store(false, SeqCst);
        assert!(pool.flush(2 * SECOND) && submit(3000) && pool.flush(2 * SECOND));
        assert_eq!(handler.ran().last(), Some(&3000));
        assert!(lost.items().iter().all(|lost| lost.1 == Loss::NoWorker));
        assert_eq!(handler.ran().len() + lost.len(), accepted + 1);
    }
}

#[test]
fn a_flush_ends_while_the_factory_fails_and_tasks_keep_coming() {
    let own = Arc::new(OnceLock::<Submitter<u32>>::new());
    let again = Arc::downgrade(&own);
    let builder = single(4).lazy_start(true).on_loss(move |task, _| {
        if let Some(again) = again.upgrade() {
            _ = again.get().unwrap().try_submit(task + 1);
        }
    });
    let factory = |_: &_| Err::<fn(u32), _>("it is down");
    let pool = builder.driver(&Driver::new()).try_build_with(factory);
    let pool = pool.unwrap();
    own.set(pool.submitter()).unwrap();
    pool.submit(0).unwrap();
    assert!(pool.flush(10 * SECOND));
    assert!(pool.stats().abandoned > 0);
}

struct Position(u32, Option<Exit>);

impl Handler<u32> for Position {
    fn handle(&mut self, shares: u32) {
        assert_ne!(shares, POISON);
        self.0 += shares;
    }

    fn on_exit(&mut self, why: Exit) {
        self.1 = Some(why);
    }
}

#[test]
fn an_owned_handler_comes_back_with_its_state_and_why_it_ended() {
    for (middle, expected) in [(2, (106, Exit::Shutdown)), (POISON, (101, Exit::Panicked))] {
        let finished = Finished::new();
        let builder = Pool::builder("test").capacity(4).driver(&Driver::new());
        let pool = builder.build_with_handler(finished.track(Position(100, None)));
        let pool = pool.unwrap();
        pool.submit_from(&mut vec![1, middle, 3]).unwrap();
        assert_names(pool.resize(1, 2), &["`build_with_handler`"]);
        drop(pool);
        let ended = Vec::from_iter(finished.take().iter().map(|p| (p.0, p.1.unwrap())));
        assert_eq!(ended, [expected]);
    }
}

#[test]
fn an_owned_handler_refuses_what_would_need_a_second_and_still_comes_back() {
    let finished = Finished::new();
    for (builder, name) in [
        (single(4).max(2), "`max`"),
        (single(4).core(0), "`core`"),
        (single(4).after_panic(AfterPanic::Replace), "`after_panic`"),
    ] {
        let built = builder.build_with_handler(finished.track(Position(7, None)));
        assert_names(built, &[name, "`build_with_handler`"]);
        assert_eq!(finished.take()[0].0, 7);
    }
}

#[test]
fn a_handler_is_told_once_why_it_ends() {
    let rig = Rig::driven(single(0).max(3).keep_alive(10 * SECOND));
    let exits = |why| rig.handler.count(Call::Exit(why));
    rig.fill([1, 2, 3]);
    rig.driver.advance(SECOND);
    rig.resize(1, 2).unwrap();
    rig.driver.run_until_idle();
    assert_eq!(exits(Exit::Retired), 1);
    rig.driver.advance(10 * SECOND);
    rig.fill([POISON]);
    rig.finish();
    let all = [Exit::Retired, Exit::Panicked, Exit::Shutdown].map(exits);
    assert_eq!((all, rig.handler.count(Call::Factory)), ([2, 1, 1], 4));
}

#[test]
fn the_idle_hook_runs_only_when_there_is_no_task_and_not_in_a_pause() {
    let driver = Driver::new();
    let handler = Recorder::on(&driver).idling(|| Idle::MaySleep);
    let rig = Rig::stepped(single(4), &driver, handler);
    let before = rig.handler.calls.len();
    rig.fill([1, 2]);
    driver.advance(HOUR);
    let expected = [
        Call::Handle(1),
        Call::Handle(2),
        Call::EndOfBatch,
        Call::Idle,
    ];
    assert_eq!(rig.handler.calls.items()[before..], expected);
    rig.pause();
    driver.advance(HOUR);
    assert_eq!(rig.handler.calls.items()[before..], expected);
}

#[test]
fn an_unused_idle_hook_is_asked_once() {
    let rig = Rig::driven(single(4));
    for task in 0..3 {
        rig.fill([task]);
        rig.driver.advance(HOUR);
    }
    assert_eq!(rig.handler.count(Call::Idle), 1);
}

#[test]
fn the_idle_hooks_answer_keeps_a_worker_awake_and_alive() {
    let polls = Arc::new(AtomicU32::new(0));
    let count = Arc::clone(&polls);
    let handler = Recorder::new().idling(move || match count.fetch_add(1, SeqCst) {
        ..5000 => Idle::StayAwake,
        _ => Idle::MaySleep,
    });
    let builder = single(4)
        .core(0)
        .keep_alive(Duration::ZERO)
        .wait(Wait::Park);
    let rig = Rig::threaded(builder, handler);
    rig.fill([1]);
    let has_retired = || rig.handler.count(Call::Exit(Exit::Retired)) == 1;
    wait_until("it retires", has_retired);
    assert!(polls.load(SeqCst) > 5000);
}

#[test]
fn a_worker_that_stays_awake_takes_tasks_and_shuts_down() {
    let driver = Driver::new();
    let handler = Recorder::on(&driver).idling(|| Idle::StayAwake);
    let rig = Rig::stepped(single(4), &driver, handler);
    let before = rig.handler.count(Call::Idle);
    driver.run_until_idle();
    assert!(rig.handler.count(Call::Idle) > before);
    rig.fill([1]);
    assert!(rig.flush(HOUR));
    assert_eq!(rig.finish(), [1]);
}

#[test]
fn a_hang_in_any_method_shows_though_no_task_is_running() {
    for method in [Call::EndOfBatch, Call::Tick, Call::Idle] {
        let latch = Latch::default();
        let hold = latch.clone();
        let handler = Recorder::new().doing(move |call| {
            if call == method {
                hold.wait();
            }
        });
        let rig = Rig::threaded(single(4).tick_every(MS), handler);
        if method == Call::EndOfBatch {
            rig.fill([1]);
        }
        wait_until("it hangs", || rig.handler.count(method) == 1);
        let worker = rig.remote().workers()[0];
        assert!(worker.in_call && !worker.busy && rig.stats().running == 0);
        latch.open();
        wait_until("it goes on", || {
            rig.remote().workers()[0].calls > worker.calls
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn top_tells_the_workers_of_a_pool_with_a_long_name_apart() {
    let names = Log::new();
    let log = names.clone();
    let handler = Recorder::new().doing(move |call| {
        if call == Call::Factory {
            let shown = std::fs::read_to_string("/proc/thread-self/comm").unwrap();
            log.push((std::thread::current().name().unwrap().to_owned(), shown));
        }
    });
    let _rig = Rig::threaded(Pool::fixed("market-data-feed", 4, 4), handler);
    for index in 0..4 {
        let shown = format!("market-data-f-{index}\n");
        assert!(
            names
                .items()
                .contains(&(format!("market-data-feed-{index}"), shown))
        );
    }
}
