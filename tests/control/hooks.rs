//! Pools that are dropped in a panic, or submitted to and dropped from `on_loss`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::thread;

use ringpool::policy::DiscardOldest;
use ringpool::{Builder, Driver, Pool, Reason, State, Submitter};

use crate::common::{Log, wait_until};
use crate::recorder::*;

fn drop_in_a_panic<T>(owned: T) {
    let unwind = move || {
        let _owned = owned;
        panic!("main fails");
    };
    catch_unwind(AssertUnwindSafe(unwind)).unwrap_err();
}

#[test]
fn a_pool_that_is_dropped_in_a_panic_finishes_its_queue() {
    let driver = Driver::new();
    let clock = driver.clone();
    let handler = Recorder::new().doing(move |_| clock.spend(MS));
    let rig = Rig::stepped(single(1000), &driver, handler.clone());
    rig.fill(0..1000);
    drop_in_a_panic(rig);
    assert_eq!(handler.ran().len(), 1000);
}

#[test]
fn on_threads_too() {
    let handler = Recorder::new().doing(|_| thread::sleep(MS));
    let rig = Rig::threaded(single(20), handler.clone());
    rig.fill(0..20);
    drop_in_a_panic(rig);
    assert_eq!(handler.ran().len(), 20);
}

#[test]
fn it_waits_for_two_seconds_at_most_however_many_lanes_there_are() {
    let driver = Driver::new();
    let lanes = ringpool::Lanes::builder("test", 3)
        .capacity(9)
        .driver(&driver);
    let lanes = lanes.build_with(Recorder::on(&driver).factory()).unwrap();
    for lane in 0..3 {
        lanes.lane_at(lane).submit_from(&mut vec![1; 9]).unwrap();
    }
    drop_in_a_panic(lanes);
    assert_eq!(driver.elapsed(), 2 * SECOND);
    driver.advance(HOUR);
}

fn evicting(builder: Builder<u32>) -> Pool<u32, DiscardOldest> {
    let pool = builder.policy(DiscardOldest);
    let pool = pool.build_with(Recorder::new().factory()).unwrap();
    pool.pause();
    pool.submit(1).unwrap();
    pool
}

#[test]
fn a_pool_can_be_dropped_from_the_on_loss_of_a_pool_that_its_own_submits_to() {
    let owner = Arc::new(Mutex::new(None));
    let last = Arc::clone(&owner);
    let b = evicting(single(1).on_loss(move |_, _| {
        let a = last.lock().unwrap().take();
        drop(a);
    }));
    let to_b = b.submitter();
    let a = evicting(single(1).on_loss(move |task, _| _ = to_b.submit(task)));
    let (to_a, remote) = (a.submitter(), a.remote());
    *owner.lock().unwrap() = Some(a);
    let submit = thread::spawn(move || to_a.submit(2).is_ok());
    wait_until("the submit returns", || submit.is_finished());
    wait_until("it has terminated", || remote.state() == State::Terminated);
}

#[test]
fn an_on_loss_that_submits_again_is_refused_before_the_stack_overflows() {
    for builder in [single(1), single(1).conflate(1, |_| Some(0))] {
        let own = Arc::new(OnceLock::<Submitter<u32, DiscardOldest>>::new());
        let answers = Log::new();
        let (again, log) = (Arc::downgrade(&own), answers.clone());
        let pool = evicting(builder.on_loss(move |task, _| {
            if let Some(again) = again.upgrade() {
                log.push(again.get().unwrap().submit(task).err().map(|e| e.reason()));
            }
        }));
        own.set(pool.submitter()).unwrap();
        pool.submit(2).unwrap();
        let answers = answers.items();
        assert_eq!((answers.len(), answers[0]), (16, Some(Reason::Saturated)));
    }
}

#[test]
fn a_future_that_is_polled_that_deep_is_refused_and_not_left_without_a_waker() {
    let own = Arc::new(OnceLock::<Submitter<u32, DiscardOldest>>::new());
    let answers = Log::new();
    let (again, log) = (Arc::downgrade(&own), answers.clone());
    let on_loss = move |task, _| {
        if let Some(again) = again.upgrade() {
            let mut future = again.get().unwrap().submit_async(task);
            let polled = Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop()));
            log.push(polled.map_err(|refused| refused.reason()));
            future.into_inner();
        }
    };
    let pool = evicting(single(1).conflate(1, |_| Some(0)).on_loss(on_loss));
    own.set(pool.submitter()).unwrap();
    pool.submit(2).unwrap();
    assert_eq!(answers.items()[0], Poll::Ready(Err(Reason::Saturated)));
}
