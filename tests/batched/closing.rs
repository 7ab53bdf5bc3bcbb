//! When a batch closes.

use ringpool::{Batch, Lanes, Loss, Pool};

use crate::rig::{HOUR, Rig, counts, ms, single};

#[test]
fn a_batch_closes_when_it_is_full_or_has_lingered() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(3).linger(ms(100)));
    rig.submit(&pool, 0..4);
    rig.driver.advance(ms(60));
    rig.submit(&pool, [4]);
    assert_eq!(counts(&pool.stats()), (2, 3, 0, 0));
    let worker = pool.remote().workers()[0];
    assert!(!worker.in_call && !worker.busy);
    rig.driver.advance(HOUR);
    assert_eq!(rig.calls.items(), [(0, vec![0, 1, 2]), (100, vec![3, 4])]);
    assert_eq!(counts(&pool.stats()), (0, 5, 0, 0));
}

#[test]
fn without_linger_a_batch_has_what_was_queued() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(usize::MAX));
    rig.submit(&pool, 0..5);
    rig.submit(&pool, [5]);
    assert_eq!(rig.calls.items(), [(0, vec![0, 1, 2, 3, 4]), (0, vec![5])]);
}

#[test]
fn a_stream_that_never_dries_cannot_keep_a_batch_open() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(usize::MAX));
    for task in 0..50 {
        pool.submit(task).unwrap();
        pool.submit(task).unwrap();
        rig.driver.step();
    }
    assert!(rig.calls.len() > 0);
}

#[test]
fn no_batch_of_several_passes_its_bytes() {
    let rig = Rig::new();
    let weigh = |&task: &u32| task.checked_sub(1).expect("it has a weight") as usize + 1;
    let (batch, sinks) = (Batch::new(9).linger(HOUR).max_bytes(10, weigh), rig.clone());
    let pool = rig
        .watch(single())
        .build_batched(batch, move |_| sinks.sink())
        .unwrap();
    rig.submit(&pool, [4, 6, 5, 4, 2, 30, 1, 0, 3]);
    assert!(pool.flush(ms(1)));
    let expected: [&[u32]; 7] = [&[4, 6], &[5, 4], &[2], &[30], &[1], &[0], &[3]];
    assert_eq!(rig.batches(), expected);
    assert_eq!(pool.stats().hook_panics, 1);
}

#[test]
fn flush_and_shutdown_close_every_workers_batch_at_once() {
    let rig = Rig::new();
    let builder = Pool::fixed("three", 3, 100).lazy_start(true);
    let pool = rig.build(builder, Batch::new(50).linger(HOUR));
    rig.submit(&pool, 0..9);
    assert!(pool.flush(ms(1)));
    assert_eq!((rig.written.len(), rig.times()), (9, vec![0; 3]));
    rig.submit(&pool, 9..20);
    drop(pool);
    assert_eq!((rig.written.len(), rig.driver.elapsed()), (20, ms(0)));
}

#[test]
fn a_lingering_worker_takes_tasks_at_capacity_0() {
    let rig = Rig::new();
    let pool = rig.build(Pool::single("direct", 0), Batch::new(3).linger(HOUR));
    (0..4).for_each(|task| rig.submit(&pool, [task]));
    assert!(pool.flush(ms(1)));
    assert_eq!(rig.batches(), [vec![0, 1, 2], vec![3]]);
}

#[test]
fn a_worker_sends_its_batch_before_it_retires() {
    let rig = Rig::new();
    let builder = Pool::cached("cached", 1).keep_alive(ms(10));
    let pool = rig.build(builder, Batch::new(3).linger(HOUR));
    rig.submit(&pool, [7]);
    rig.driver.advance(ms(20));
    assert_eq!(
        (rig.calls.items(), pool.stats().workers),
        (vec![(10, vec![7])], 0)
    );
}

#[test]
fn tasks_from_feeds_are_batched() {
    let rig = Rig::new();
    let pool = rig.pool(Batch::new(4).linger(HOUR));
    let mut feed = pool.feed(16).unwrap();
    feed.submit_from(&mut Vec::from_iter(0..6)).unwrap();
    assert!(pool.flush(ms(1)));
    assert_eq!(rig.batches(), [vec![0, 1, 2, 3], vec![4, 5]]);
}

#[test]
fn stale_tasks_stay_out_and_run_time_covers_linger_and_sink() {
    let rig = Rig::new();
    let builder = single().max_wait(ms(120)).record_latency(true);
    let pool = rig.build(builder, Batch::new(9).linger(ms(100)));
    let clock = rig.driver.clone();
    rig.answer(move |_| {
        clock.spend(ms(200));
        Ok(())
    });
    rig.submit(&pool, [0]);
    rig.driver.advance(ms(150));
    rig.submit(&pool, [1]);
    assert_eq!(counts(&pool.stats()), (1, 0, 0, 0));
    rig.driver.advance(HOUR);
    assert_eq!(rig.lost.items(), [(1, Loss::Expired)]);
    let latency = pool.latency();
    let run = latency.run();
    assert_eq!(run.count(), 1);
    assert!((ms(295)..ms(305)).contains(&run.max().unwrap()), "{run:?}");
}

#[test]
fn lanes_keep_their_order_through_an_outage() {
    let rig = Rig::new();
    let (sinks, builder) = (rig.clone(), Lanes::builder("lanes", 2).capacity(64));
    let lanes = builder
        .driver(&rig.driver)
        .build_batched(Batch::new(4), move |_| sinks.sink());
    let lanes = lanes.unwrap();
    rig.go_down();
    (0..40).for_each(|task| _ = lanes.submit(task % 5, task).unwrap());
    rig.driver.advance(ms(5000));
    rig.come_up();
    assert!(lanes.flush(HOUR));
    for key in 0..5 {
        let written = rig
            .written
            .items()
            .into_iter()
            .filter(|task| task % 5 == key);
        assert!(written.eq((key..40).step_by(5)));
    }
}

#[test]
fn the_build_names_a_setting_that_a_sink_cannot_use() {
    let sink = |_: &[u32]| Ok(());
    for (builder, batch, setting) in [
        (single(), Batch::new(0), "batch"),
        (single().tick_every(HOUR), Batch::new(1), "tick_every"),
        (single().max_batch(7), Batch::new(1), "max_batch"),
        #[cfg(feature = "tracing")]
        (
            single().propagate_spans(true),
            Batch::new(1),
            "propagate_spans",
        ),
    ] {
        let error = builder.build_batched(batch, move |_| sink).unwrap_err();
        assert_eq!(error.setting(), setting);
    }
    let weightless = Batch::new(1).max_bytes(0, |_: &u32| 1);
    let error = single()
        .build_batched(weightless, move |_| sink)
        .unwrap_err();
    assert_eq!(error.setting(), "batch.max_bytes");
}
