use std::thread;
use std::time::Duration;

use ringpool::policy::{Block, Compose, Discard};
use ringpool::{Admission, Reason};

use crate::common::wait_until;
use crate::rig::Rig;

#[test]
fn it_waits_until_there_is_room() {
    let rig = Rig::full(Block::up_to(Duration::MAX));
    thread::scope(|scope| {
        let blocked = scope.spawn(|| rig.submit(2));
        wait_until("it is blocked", || rig.pool.stats().saturated == 1);
        rig.latch.open();
        assert_eq!(blocked.join().unwrap(), Ok(Admission::Accepted));
    });
    rig.finish();
    assert_eq!(rig.ran.items(), [0, 1, 2]);
    assert_eq!(rig.figure("block", "admitted"), 1);
}

#[test]
fn a_shutdown_ends_the_wait_and_the_next_policy_is_not_asked() {
    let rig = Rig::full(Block::up_to(Duration::MAX).or(Discard));
    thread::scope(|scope| {
        let blocked = scope.spawn(|| rig.submit(2));
        wait_until("it is blocked", || rig.pool.stats().saturated == 1);
        rig.pool.shutdown();
        assert_eq!(blocked.join().unwrap(), Err((2, Reason::Closing)));
    });
    assert_eq!(rig.figure("block", "timed_out"), 0);
    assert_eq!(rig.finish().discarded, 0);
}
