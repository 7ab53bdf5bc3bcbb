//! A task has one ending, on which its hook, its handle and the counters agree, wherever it waited.

use ringpool::{AfterPanic, Builder, JoinError, Loss, State};

use crate::recorder::{HOUR, lost_as};
use crate::scene::{Act, LEVEL, Order, Place, Scene, everywhere};

#[test]
fn completed() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        scene.play();
        assert_eq!([scene.outcome(1), scene.outcome(2)], [Ok(1), Ok(2)]);
        assert_eq!(scene.counted(), [("completed", 2)]);
        assert_eq!((scene.lost.len(), scene.losses()), (0, vec![]));
    });
}

#[test]
fn drained_by_a_remote() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        assert_eq!(scene.pool.remote().drain(), 2);
        scene.assert_lost(Loss::Drained, "drained");

        let mut scene = Scene::of(cell);
        assert_eq!(scene.pool.remote().close_level(LEVEL), 2);
        scene.assert_lost(Loss::Drained, "drained");
    });
}

#[test]
fn a_shutdown_runs_all_but_a_delayed_task() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        scene.pool.shutdown();
        if cell.place == Place::Delayed {
            scene.assert_lost(Loss::Closing, "abandoned");
        } else {
            assert!(scene.pool.await_termination(HOUR));
            assert_eq!(scene.begun(), [1, 2]);
            assert_eq!(scene.counted(), [("completed", 2)]);
        }
        assert_eq!(scene.pool.state(), State::Terminated);
    });
}

#[test]
fn closed_while_paused() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        scene.pool.pause();
        scene.pool.shutdown();
        let is_deferred = cell.place == Place::RetryLater;
        scene.assert_lost(
            Loss::Closing,
            if is_deferred {
                "deferred_lost"
            } else {
                "abandoned"
            },
        );
        assert_eq!(scene.pool.state(), State::Terminated);
    });
}

#[test]
fn panicked() {
    everywhere(|cell| {
        let mut scene = Scene::of(cell);
        scene.act(Act::PanicOn(1));
        scene.play();
        let outcomes = [scene.outcome(1), scene.outcome(2)];
        assert_eq!(outcomes, [Err(JoinError::Panicked), Ok(2)]);
        assert_eq!(scene.counted(), [("completed", 1), ("panicked", 1)]);
        // A handler has used the task up, but a sink only borrowed it.
        let lost = Vec::from_iter(cell.is_sink.then_some((1, Loss::Undeliverable)));
        assert_eq!(scene.lost.items(), lost);
        assert_eq!(scene.losses().len(), lost.len());
    });
}

#[test]
fn a_panic_that_stops_the_pool() {
    everywhere(|cell| {
        let stops = |builder: Builder<Order>| builder.after_panic(AfterPanic::Stop);
        let mut scene = Scene::with(cell, stops, None);
        // So that both tasks are in the queue or the batch when the first begins.
        scene.pause_for(HOUR);
        scene.act(Act::PanicOn(1));
        scene.play();
        assert_eq!(scene.pool.stop_cause(), Some("planned"));
        let closing = Err(JoinError::Lost(Loss::Closing));
        let (first, lost, counted) = match cell.is_sink {
            true => (closing, vec![1, 2], vec![("abandoned", 2)]),
            false => (
                Err(JoinError::Panicked),
                vec![2],
                vec![("panicked", 1), ("abandoned", 1)],
            ),
        };
        assert_eq!([scene.outcome(1), scene.outcome(2)], [first, closing]);
        assert_eq!(scene.losses(), [(Loss::Closing, lost.len() as u64)]);
        assert_eq!(scene.lost.items(), lost_as(Loss::Closing, lost));
        assert_eq!(scene.counted(), counted);
    });
}
