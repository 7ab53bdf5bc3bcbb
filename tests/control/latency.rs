//! `sample_latency`.

use std::time::Duration;

use crate::recorder::*;

#[track_caller]
fn assert_near(measured: Option<Duration>, expected: Duration) {
    assert!(
        measured.unwrap().abs_diff(expected) <= expected / 50,
        "{measured:?}"
    );
}

#[test]
fn one_task_in_so_many_is_recorded_by_every_kind_of_queue_and_submit() {
    let kinds = || {
        [
            single(4),
            single(4).record_latency(true),
            single(4).priorities(2),
            single(4).deadlines(true),
            single(4).max_wait(HOUR),
            single(4).conflate(1, |_| Some(0)),
        ]
    };
    for is_batch in [false, true] {
        for builder in kinds() {
            println!("{builder:?}");
            let rig = Rig::busy(builder.sample_latency(8));
            for _ in 0..800 {
                match is_batch {
                    true => rig.submit_from(&mut vec![1]).unwrap(),
                    false => rig.fill([1]),
                }
                rig.driver.advance(SECOND);
            }
            let latency = rig.latency();
            assert!((95..=105).contains(&latency.wait().count()), "{latency:?}");
            assert_near(latency.wait().max(), SECOND);
            assert_near(latency.wait().quantile(0.5), SECOND);
            assert_near(latency.run().mean(), SECOND);
        }
    }
}

#[test]
fn tasks_that_go_straight_to_a_worker_are_sampled_too() {
    for (one_in, expected) in [(1, 800..=800), (8, 95..=105), (u32::MAX, 0..=1)] {
        let rig = Rig::driven(single(0).sample_latency(one_in));
        (0..800).for_each(|task| rig.wait(task, HOUR).unwrap());
        rig.finish();
        let count = rig.latency().run().count();
        assert!(expected.contains(&count), "{count} of one in {one_in}");
    }
}

#[test]
fn refused_submits_do_not_change_the_share() {
    for refusals in [1, 7] {
        let rig = Rig::busy(single(1).sample_latency(8));
        for _ in 0..800 {
            rig.fill([1]);
            (0..refusals).for_each(|_| _ = rig.offer(2).unwrap_err());
            rig.driver.advance(SECOND);
        }
        let count = rig.latency().wait().count();
        assert!((80..=120).contains(&count), "{count}");
    }
}
