//! `submit_from`, on a feed and on the shared queue.

use ringpool::policy::Discard;
use ringpool::{Loss, Pool, Reason};

use crate::recorder::*;

#[test]
fn a_feed_takes_what_fits_at_every_offset_of_its_ring() {
    let rig = Rig::driven(single(1));
    let mut feed = rig.feed(7).unwrap();
    assert_eq!(feed.submit_from(&mut Vec::new()), Ok(()));
    for first in (0..70).step_by(7) {
        let mut send = |tasks| rig.counted_from(tasks, |tasks| feed.submit_from(tasks));
        assert_eq!(send(first..first + 2), (Ok(()), vec![]));
        let rest = vec![first + 7, first + 8];
        assert_eq!(send(first + 2..first + 9), (Err(Reason::Saturated), rest));
        assert!(rig.flush(HOUR));
    }
    assert_eq!(rig.stats().saturated, 10);
    assert_eq!(rig.finish(), Vec::from_iter(0..70));
}

#[test]
fn each_kind_of_queue_takes_what_fits_and_never_asks_the_policy() {
    for builder in [
        single(3),
        single(3).sample_latency(2),
        single(3).priorities(2),
        single(3).max_wait(HOUR),
        single(3).max_capacity(9),
        single(4).priorities(2).reserve(1, 1),
        single(9).max_bytes(3, |_| 1),
        single(3).conflate(9, |&task| Some(task as usize)),
    ] {
        println!("{builder:?}");
        let rig = Rig::busy(builder.policy(Discard));
        let outcome = rig.counted_from(1..6, |tasks| rig.submitter().submit_from(tasks));
        assert_eq!(outcome, (Err(Reason::Saturated), vec![4, 5]));
        assert_eq!(rig.stats().saturated, 1);
        assert!(rig.flush(HOUR));
        assert_eq!(rig.stats().completed, 4);
        assert_eq!(rig.finish(), [0, 1, 2, 3]);
    }
}

#[test]
fn it_starts_workers_and_wakes_as_many_as_it_has_tasks_for() {
    let sized = |core, max, capacity| Pool::builder("test").core(core).max(max).capacity(capacity);
    for (builder, tasks) in [
        (sized(4, 4, 8), 4),
        (sized(4, 4, 0), 4),
        (sized(4, 4, 8).lazy_start(true), 4),
        (sized(1, 4, 8).eager_growth(true), 4),
        (sized(0, 4, 2), 6),
    ] {
        println!("{builder:?}");
        let rig = Rig::driven(builder);
        let (outcome, _) = rig.counted_from(0..tasks, |tasks| rig.submit_from(tasks));
        rig.driver.run_until_idle();
        assert_eq!((outcome, rig.stats().running), (Ok(()), 4));
        rig.finish();
    }
}

#[test]
fn a_batch_of_several_passes_keeps_its_order() {
    let rig = Rig::driven(single(5000));
    let (outcome, _) = rig.counted_from(0..3000, |tasks| rig.submit_from(tasks));
    assert_eq!((outcome, rig.finish()), (Ok(()), Vec::from_iter(0..3000)));
}

#[test]
fn it_stops_at_a_screened_task_and_at_a_closed_pool() {
    let rig = Rig::driven(single(8).policy(EvenOnly));
    let mut feed = rig.feed(8).unwrap();
    for (closed, reason, rest) in [
        (false, Reason::Backlog, vec![5, 6]),
        (true, Reason::Closing, vec![2, 4, 5, 6]),
    ] {
        if closed {
            rig.shutdown();
        }
        let shared = rig.counted_from([2, 4, 5, 6], |tasks| rig.submit_from(tasks));
        let fed = rig.counted_from([2, 4, 5, 6], |tasks| feed.submit_from(tasks));
        assert_eq!((&shared, &fed), (&(Err(reason), rest), &shared));
    }
    assert_eq!(rig.finish().len(), 4);
}

#[test]
fn its_tasks_expire_and_make_room_like_any_other() {
    let rig = Rig::busy(single(2).max_wait(600 * MS));
    let submit = |tasks| rig.counted_from(tasks, |tasks| rig.submit_from(tasks)).0;
    assert_eq!(submit(1..3), Ok(()));
    rig.driver.advance(700 * MS);
    assert_eq!(submit(3..5), Ok(()));
    assert_eq!(rig.lost.items(), lost_as(Loss::Expired, [1, 2]));
    assert_eq!(rig.finish(), [0, 3]);
}
