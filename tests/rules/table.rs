//! When a waiting task may begin: each rule against each place.

use std::time::Duration;

use ringpool::{Builder, Job, JoinError, Loss, Reason, State};

use crate::recorder::{HOUR, level};
use crate::scene::{Cell, DUE, LEVEL, Order, Place, Scene, everywhere, ids, secs};

/// Whether the tasks are not due yet, so that later ones pass them.
fn steps_aside(cell: Cell) -> bool {
    matches!(cell.place, Place::Delayed | Place::RetryLater)
}

#[test]
fn left_alone_a_task_begins_when_it_is_due() {
    everywhere(|cell| {
        let scene = Scene::of(cell);
        scene.play();
        assert_eq!(scene.begun_at(), [(1, scene.due()), (2, scene.due())]);
    });
}

#[test]
fn nothing_begins_in_a_pause() {
    everywhere(|cell| {
        let scene = Scene::of(cell);
        scene.pause_for(secs(100));
        scene.play();
        assert_eq!(scene.begun_at(), [(1, 100), (2, 100)]);
    });
}

#[test]
fn a_closed_level_gives_up_its_tasks_and_takes_no_more() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        assert_eq!(ids(scene.pool.close_level(LEVEL)), [1, 2]);
        assert_eq!(scene.send(3, level(LEVEL)), Err(Reason::LevelClosed));
        scene.submit(4, 0).unwrap();
        assert_eq!(scene.play(), [4]);

        scene.pool.open_level(LEVEL);
        scene.send(5, level(LEVEL)).unwrap();
        assert_eq!(scene.play(), [4, 5]);
        assert_eq!(scene.counted(), [("completed", 2), ("drained", 2)]);
    });
}

#[test]
fn closing_other_levels_leaves_a_task_where_it_is() {
    everywhere(|cell| {
        let scene = Scene::of(cell);
        for other in [0, 2, 3, u8::MAX] {
            assert_eq!(ids(scene.pool.close_level(other)), []);
        }
        scene.play();
        assert_eq!(scene.begun_at(), [(1, scene.due()), (2, scene.due())]);
    });
}

/// Under a rate limit, only a pool that seeks idle workers uses their mailboxes.
fn limited(builder: Builder<Order>) -> Builder<Order> {
    builder.rate_limit(1000, secs(60)).eager_growth(true)
}

#[test]
fn nothing_begins_above_the_rate_limit() {
    everywhere(|cell| {
        let scene = Scene::with(cell, limited, None);
        scene.pool.set_rate_limit(1, secs(60)).unwrap();
        scene.play();
        assert_eq!(scene.begun_at(), [(1, 60), (2, 120)]);
    });
}

#[test]
fn a_throttled_task_is_passed_by_an_urgent_one_and_can_be_drained() {
    everywhere(|cell| {
        let mut scene = Scene::with(cell, limited, None);
        scene.pool.set_rate_limit(1, secs(60)).unwrap();
        scene.driver.advance(secs(30));
        scene.submit(3, 2).unwrap();
        scene.driver.advance(secs(100));
        assert_eq!(ids(scene.pool.drain()), [2]);
        scene.play();
        assert_eq!(scene.begun_at(), [(3, 60), (1, 120)]);
    });
}

#[test]
fn a_drain_takes_a_task_out_and_leaves_the_pool_open() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        assert_eq!(ids(scene.pool.drain()), [1, 2]);
        assert_eq!(scene.play(), []);
        assert_eq!(scene.counted(), [("drained", 2)]);
        scene.send(3, level(LEVEL)).unwrap();
        assert_eq!((scene.play(), scene.lost.len()), (vec![3], 0));
    });
}

#[test]
fn shutdown_now_takes_a_task_out_and_waits_for_nothing_else() {
    everywhere(|cell| {
        let scene = Scene::of(cell);
        assert_eq!(ids(scene.pool.submitter().shutdown_now()), [1, 2]);
        let is_busy = matches!(cell.place, Place::Queue | Place::Feed);
        let running = secs(if is_busy { DUE } else { 0 });
        scene.driver.advance(running);
        assert_eq!(scene.pool.state(), State::Terminated);
        assert_eq!((scene.play(), scene.lost.len()), (vec![], 0));
        assert_eq!(scene.counted(), [("drained", 2)]);
    });
}

#[test]
fn a_paused_pool_can_be_drained() {
    everywhere(|cell| {
        let scene = Scene::of(cell);
        scene.pool.pause();
        scene.driver.advance(secs(100));
        assert_eq!(ids(scene.pool.drain()), [1, 2]);
        scene.pool.resume();
        assert_eq!(scene.play(), []);
    });
}

#[test]
fn a_higher_level_goes_first_and_a_lower_one_waits_for_what_is_due() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        scene.submit(3, 0).unwrap();
        scene.submit(4, 2).unwrap();
        let expected = if steps_aside(cell) {
            [4, 3, 1, 2]
        } else {
            [4, 1, 2, 3]
        };
        assert_eq!(scene.play(), expected);
    });
}

#[test]
fn priority_holds_after_a_pause() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        scene.pool.pause();
        scene.submit(3, 0).unwrap();
        (4..8).for_each(|id| scene.submit(id, 2).unwrap());
        scene.pause_for(secs(100));
        assert_eq!(scene.play(), [4, 5, 6, 7, 1, 2, 3]);
    });
}

#[test]
fn a_deadline_is_judged_when_the_task_would_begin() {
    // A feed's tasks have no options.
    let has_options = |cell: Cell| cell.place != Place::Feed;
    everywhere(|cell| {
        let in_time = Scene::<Order>::with(cell, |builder| builder, Some(secs(DUE)));
        assert_eq!(in_time.play(), [1, 2]);
        if has_options(cell) {
            let mut late = Scene::<Order>::with(cell, |builder| builder, Some(secs(DUE - 1)));
            if cell.place == Place::Mailbox {
                late.pause_for(secs(DUE));
            }
            late.assert_lost(Loss::Expired, "expired");
        }
    });
}

#[test]
fn max_wait_counts_from_the_submit_or_from_when_a_delayed_task_is_due() {
    everywhere(|cell| {
        let start = if cell.place == Place::Delayed { DUE } else { 0 };
        let waited = |seconds| {
            let scene = Scene::<Order>::with(cell, |builder| builder.max_wait(secs(15)), None);
            scene.pause_for(secs(start + seconds));
            scene
        };
        assert_eq!(waited(15).play(), [1, 2]);
        waited(16).assert_lost(Loss::Expired, "expired");
    });
}

#[test]
fn a_levels_own_max_wait_reaches_its_tasks() {
    everywhere(|cell| {
        let own_limit =
            |builder: Builder<Order>| builder.max_wait(HOUR).max_wait_for(LEVEL, secs(5));
        let mut scene = Scene::with(cell, own_limit, None);
        scene.pause_for(secs(100));
        scene.assert_lost(Loss::Expired, "expired");
    });
}

#[test]
fn a_cancelled_job_never_begins() {
    everywhere(|cell| {
        let mut scene = Scene::<Job>::with(cell, |builder| builder, None);
        let handle = scene.handle(1);
        if cell.place == Place::Retrying {
            // The sink has seen it, so `cancel` cannot promise that it never began.
            assert!(!handle.cancel());
            return assert_eq!(scene.play(), [1, 2]);
        }
        assert!(handle.cancel());
        assert_eq!((scene.play(), scene.lost.len()), (vec![2], 0));
        assert_eq!(handle.join(), Err(JoinError::Cancelled));
        assert_eq!(scene.counted(), [("completed", 1), ("cancelled", 1)]);
    });
}

#[test]
fn a_cancelled_job_is_no_loss_whatever_else_would_have_ended_it() {
    let endings: [fn(&Scene<Job>); 4] = [
        |scene| assert_eq!(scene.pool.remote().close_level(LEVEL), 1),
        |scene| scene.pause_for(secs(100)),
        |scene| assert_eq!(scene.pool.remote().drain(), 1),
        |scene| {
            scene.pool.pause();
            scene.pool.shutdown();
        },
    ];
    everywhere(|cell| {
        for end in endings
            .into_iter()
            .filter(|_| cell.place != Place::Retrying)
        {
            let mut scene = Scene::<Job>::with(cell, |builder| builder.max_wait(secs(15)), None);
            let handle = scene.handle(1);
            assert!(handle.cancel());
            end(&scene);
            assert_eq!(scene.play(), []);
            assert_eq!(handle.join(), Err(JoinError::Cancelled));
            assert_eq!(
                Vec::from_iter(scene.lost.items().iter().map(|loss| loss.0)),
                [2]
            );
            assert!(scene.counted().contains(&("cancelled", 1)));
        }
    });
}

#[test]
fn a_cancelled_job_is_not_handed_back() {
    everywhere(|cell| {
        let mut scene = Scene::<Job>::with(cell, |builder| builder, None);
        if scene.handle(1).cancel() {
            assert_eq!(ids(scene.pool.shutdown_now()), [2]);
            assert_eq!(scene.play(), []);
            assert_eq!(scene.counted(), [("cancelled", 1), ("drained", 1)]);
        }
    });
}

#[test]
fn a_later_task_of_the_same_level_and_source_begins_later() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        (3..7).for_each(|id| scene.send(id, level(LEVEL)).unwrap());
        let expected = if steps_aside(cell) {
            [3, 4, 5, 6, 1, 2]
        } else {
            [1, 2, 3, 4, 5, 6]
        };
        assert_eq!(scene.play(), expected);
    });
}

#[test]
fn flush_is_true_once_the_task_has_ended_and_no_sooner() {
    everywhere(|cell| {
        let scene = Scene::of(cell);
        // It does not wait out a linger.
        let ends = if cell.place == Place::Lingering {
            0
        } else {
            scene.due()
        };
        if ends > 0 {
            assert!(!scene.pool.flush(Duration::ZERO));
            assert!(!scene.pool.flush(secs(ends - 1)));
        }
        assert!(scene.pool.flush(HOUR));
        assert_eq!(scene.counted(), [("completed", 2)]);
        assert_eq!(scene.driver.elapsed().as_secs(), ends);
    });
}

#[test]
fn flush_is_false_while_a_pause_or_the_rate_limit_holds_the_task() {
    everywhere(|cell| {
        let scene = Scene::with(cell, limited, None);
        scene.pool.pause();
        assert!(!scene.pool.flush(secs(30)));
        scene.pool.set_rate_limit(1, secs(60)).unwrap();
        scene.pool.resume();
        assert!(!scene.pool.flush(secs(80)));
        assert!(scene.pool.flush(HOUR));
        assert_eq!(scene.begun_at(), [(1, 60), (2, 120)]);
    });
}
