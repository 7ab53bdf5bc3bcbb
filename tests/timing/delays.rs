//! Tasks that wait for their time.

use std::time::Duration;

use ringpool::Loss;

use crate::recorder::*;

fn delay(rig: &Rig, task: u32, span: Duration) {
    let submitted = rig.counted(task, |task| rig.submit_after(task, span));
    submitted.unwrap();
}

#[test]
fn a_sooner_task_wakes_a_worker_that_sleeps_for_a_later_one() {
    let rig = Rig::driven(single(4).delays(true));
    delay(&rig, 0, HOUR);
    rig.driver.run_until_idle();
    delay(&rig, 1, 5 * MS);
    rig.driver.advance(4 * MS);
    assert_eq!(rig.ran(), []);
    rig.driver.advance(MS);
    assert_eq!(rig.ran(), [1]);
    rig.fill([2]);
    assert!(!rig.flush(HOUR / 2));
    assert_eq!(rig.finish(), [1, 2]);
}

#[test]
fn shutdown_runs_what_is_due_and_reports_the_rest() {
    let rig = Rig::busy(single(4).delays(true));
    delay(&rig, 1, 2 * MS);
    delay(&rig, 2, MS);
    rig.driver.advance(MS);
    assert_eq!(rig.finish(), [0, 2]);
    assert_eq!(rig.lost.items(), [(1, Loss::Closing)]);
}

#[test]
fn shutdown_does_not_wait_for_a_worker_asleep_until_a_later_task() {
    for core in [0, 2] {
        let builder = single(4).core(core).max(2).keep_alive(Duration::ZERO);
        let rig = Rig::driven(builder.delays(true));
        delay(&rig, 0, HOUR);
        rig.driver.advance(MS);
        rig.finish();
        assert_eq!(rig.lost.items(), [(0, Loss::Closing)]);
        assert_eq!(rig.driver.elapsed(), MS);
    }
}

#[test]
fn the_delay_is_not_queue_wait() {
    let rig = Rig::busy(single(1).delays(true).record_latency(true));
    delay(&rig, 1, 900 * MS);
    assert!(rig.flush(HOUR));
    assert_eq!(rig.latency().wait().sum(), 100 * MS);
}
