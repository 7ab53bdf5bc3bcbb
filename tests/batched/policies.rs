//! What a policy of the user's own hears of a sink's failures.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringpool::policy::{
    Abort, Backoff, Compose, Ending, Link, Pending, Policy, Receipt, RetryLater, Route, Sample,
    Verdict,
};
use ringpool::{Batch, BuildError, Failure, Loss, Options};

use crate::common::{Log, PATIENCE};
use crate::rig::{HOUR, Rig, counts, ms, single};

#[derive(Clone)]
struct Keep {
    link: Arc<Mutex<Option<Link<u32>>>>,
    kept: Log<(u32, u8, Ending)>,
    endings: Log<Ending>,
}

impl Keep {
    fn new() -> Self {
        Self {
            link: Arc::default(),
            kept: Log::new(),
            endings: Log::new(),
        }
    }

    fn replay(&self, task: u32, mark: fn(Receipt) -> Receipt) {
        let endings = self.endings.clone();
        let receipt = Some(mark(Receipt::new(move |ending| endings.push(ending))));
        let link = self.link.lock().unwrap().clone().unwrap();
        link.replay(task, Options::new(), receipt, Duration::ZERO)
            .unwrap();
    }
}

impl Policy<u32> for Keep {
    fn on_full<'a>(&self, task: Pending<'a, u32>) -> Verdict<'a, u32> {
        Err(task)
    }

    fn on_failure(&self, task: u32, options: Options, ending: &Ending) -> Result<(), u32> {
        self.kept
            .push((task, options.get_priority(), ending.clone()));
        Ok(())
    }

    fn wants_receipts(&self) -> bool {
        true
    }

    fn attach(&mut self, link: &Link<u32>) -> Result<(), BuildError> {
        *self.link.lock().unwrap() = Some(link.clone());
        Ok(())
    }

    fn on_close(&self) {
        self.link.lock().unwrap().take();
    }
}

#[test]
fn failed_tasks_reach_a_policy_inside_others() {
    let (rig, keep) = (Rig::in_real_time(), Keep::new());
    let routed = Route::when(
        |&task: &u32| task == 0,
        Sample::one_in(9).keep_by(keep.clone()),
    );
    let policy: Box<dyn Policy<u32>> = Box::new(Abort.or(routed));
    let pool = rig.build(single().priorities(2).policy(policy), Batch::new(2));
    rig.go_down();
    pool.submit_with(0, Options::new().priority(1)).unwrap();
    rig.submit(&pool, [1]);
    rig.come_up();
    assert!(pool.flush(PATIENCE));
    assert_eq!(keep.kept.items(), [(0, 1, Ending::SinkDown("down".into()))]);
    assert_eq!(rig.batches(), [vec![0, 1], vec![1]]);
    assert_eq!(counts(&pool.stats()), (0, 1, 2, 1));
}

#[test]
fn a_task_that_on_failure_panics_on_is_counted_and_reported() {
    struct PanicsOnZero;

    impl Policy<u32> for PanicsOnZero {
        fn on_full<'a>(&self, task: Pending<'a, u32>) -> Verdict<'a, u32> {
            Err(task)
        }

        fn on_failure(&self, task: u32, _: Options, _: &Ending) -> Result<(), u32> {
            assert!(task != 0, "a bug");
            Err(task)
        }
    }

    let rig = Rig::new();
    let pool = rig.build(single().policy(PanicsOnZero), Batch::new(2));
    rig.go_down();
    rig.submit(&pool, [0, 1]);
    rig.come_up();
    assert!(pool.flush(PATIENCE));
    assert_eq!(rig.written.items(), [1]);
    assert_eq!(rig.panics.items(), ["a bug"]);
    let stats = pool.stats();
    assert_eq!((stats.deferred_lost, stats.hook_panics), (1, 1));
    assert_eq!(counts(&stats), (0, 1, 2, 1));
}

#[test]
fn a_retained_task_is_left_to_its_policy_and_the_worker_still_backs_off() {
    let (rig, keep) = (Rig::in_real_time(), Keep::new());
    let pool = rig.build(single().policy(keep.clone()), Batch::new(2));
    rig.go_down();
    keep.replay(0, Receipt::retained);
    assert!(pool.flush(PATIENCE));
    rig.answer(|_| Err(Failure::permanent("bad")));
    keep.replay(0, Receipt::retained);
    assert!(pool.flush(PATIENCE));
    let endings = [
        Ending::SinkDown("down".into()),
        Ending::Undeliverable("bad".into()),
    ];
    assert_eq!(keep.endings.items(), endings);
    assert_eq!((rig.lost.len(), keep.kept.len()), (0, 0));
    assert!(rig.times()[1] >= rig.times()[0] + 50);
}

#[test]
fn any_other_receipt_hears_only_the_last_ending() {
    let (rig, keep) = (Rig::in_real_time(), Keep::new());
    let pool = rig.build(
        single().policy(keep.clone()),
        Batch::new(1).retry_for(ms(1)),
    );
    rig.answer(|batch| match batch {
        [0] => Err(Failure::retry("down")),
        _ => Ok(()),
    });
    keep.replay(0, |receipt| receipt);
    keep.replay(1, |receipt| receipt);
    assert!(pool.flush(PATIENCE));
    assert_eq!(
        keep.endings.items(),
        [Ending::SinkDown("down".into()), Ending::Completed]
    );
    assert_eq!(
        (rig.lost.items(), keep.kept.len()),
        (vec![(0, Loss::SinkDown)], 0)
    );
}

#[test]
fn a_batch_with_an_awaited_task_does_not_linger() {
    let (rig, keep) = (Rig::in_real_time(), Keep::new());
    let pool = rig.build(single().policy(keep.clone()), Batch::new(9).linger(HOUR));
    rig.submit(&pool, [0]);
    keep.replay(1, Receipt::awaited);
    rig.submit(&pool, [2]);
    assert_eq!(rig.batches(), [[0, 1, 2]]);
}

#[test]
fn a_flush_moves_a_virtual_clock_while_a_task_is_deferred_and_one_worker_is_idle() {
    let rig = Rig::new();
    let later = RetryLater::new(3, Backoff::fixed(ms(500)), 8);
    let builder = single().workers(2).capacity(1).start_paused(true);
    let pool = rig.build(builder.policy(later), Batch::new(1));
    let clock = rig.driver.clone();
    rig.answer(move |_| {
        clock.spend(ms(100));
        Ok(())
    });
    rig.submit(&pool, [1, 2]);
    pool.resume();
    assert!(pool.flush(HOUR));
    assert_eq!(rig.times(), [0, 500]);
}
