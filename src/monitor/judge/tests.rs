//! Drives the decisions with made-up samples, one for each second.

use super::*;
use crate::Stats;
use crate::monitor::sample::Call;

const SECOND: Duration = Duration::from_secs(1);

/// A pool that exists only as its samples.
struct Model {
    judge: Judge,
    now: Sample,
    takes_sizes: bool,
}

impl Model {
    fn new(size: usize, watch: Watch) -> Self {
        let now = Sample {
            stats: Stats {
                workers: size,
                core: size,
                max: size,
                capacity: Some(100),
                ..Stats::default()
            },
            ..Sample::default()
        };
        Self {
            judge: Judge::new(watch, now.clone()),
            now,
            takes_sizes: true,
        }
    }

    fn tick(&mut self, change: impl FnOnce(&mut Sample)) -> Vec<Event> {
        self.now.at += SECOND;
        self.now.wait = None;
        change(&mut self.now);
        self.now.occupied = self.now.stats.running;
        let events = self.judge.step(self.now.clone(), |_| self.takes_sizes);
        for event in &events {
            if let Event::Resized { to, .. } = *event {
                let stats = &mut self.now.stats;
                (stats.workers, stats.core, stats.max) = (to, to, to);
            }
        }
        events
    }

    fn idle(&mut self, seconds: usize) -> Vec<Event> {
        (0..seconds).flat_map(|_| self.tick(|_| ())).collect()
    }

    fn submit(&mut self, submits: u64, saturated: u64) -> Vec<Event> {
        self.tick(|now| {
            now.stats.submitted += submits;
            now.stats.accepted += submits - saturated;
            now.stats.saturated += saturated;
        })
    }

    /// Offers a number of one-second tasks in each second, and returns every new size.
    fn load(&mut self, arrivals: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let events = arrivals.into_iter().flat_map(|arrivals| {
            self.tick(|Sample { stats, .. }| {
                let work = stats.queued + arrivals;
                stats.completed += stats.running as u64;
                stats.running = work.min(stats.max);
                stats.queued = (work - stats.running).min(stats.capacity.unwrap());
                stats.saturated += (work - stats.running - stats.queued) as u64;
                stats.submitted += arrivals as u64;
            })
        });
        let sizes = events.map(|event| match event {
            Event::Resized { to, .. } => to,
            other => panic!("{other:?} was not asked for"),
        });
        sizes.collect()
    }
}

fn steady(arrivals: usize, seconds: usize) -> impl Iterator<Item = usize> + Clone {
    std::iter::repeat_n(arrivals, seconds)
}

fn stuck(worker: usize, seconds: u32) -> Trouble {
    let elapsed = SECOND * seconds;
    Trouble::Stuck {
        worker,
        elapsed,
        in_task: true,
    }
}

/// Calls, by worker and number.
fn calls(is_task: bool, calls: &[(usize, u64)]) -> Vec<Call> {
    let call = |&(worker, number)| Call {
        worker,
        number,
        is_task,
    };
    calls.iter().map(call).collect()
}

#[test]
fn saturation_is_reported_once_and_recovers_after_the_calm() {
    let mut pool = Model::new(1, Watch::new().saturation(0.1).recover_after(3 * SECOND));
    assert_eq!(pool.submit(100, 10), [], "at the threshold is not past it");
    let trouble = Trouble::Saturated { share: 0.25 };
    assert_eq!(pool.submit(100, 25), [Event::Trouble(trouble)]);
    assert_eq!(pool.submit(100, 90), []);
    assert_eq!(pool.idle(2), []);
    assert_eq!(pool.idle(1), [Event::Recovered(trouble)]);
    assert_eq!(pool.submit(100, 25), [Event::Trouble(trouble)]);
}

#[test]
fn a_load_that_hovers_at_the_threshold_is_one_trouble() {
    let mut pool = Model::new(1, Watch::new().saturation(0.1));
    let events = (0..1000).flat_map(|i| pool.submit(100, [11, 9, 0, 9][i % 4]));
    assert_eq!(events.count(), 1);
}

#[test]
fn a_full_pool_with_blocked_submitters_does_not_recover() {
    let mut pool = Model::new(1, Watch::new().saturation(0.5));
    let events = pool.tick(|now| {
        (now.stats.running, now.stats.queued) = (1, 100);
        now.stats.saturated = 3;
    });
    let trouble = Trouble::Saturated { share: 1.0 };
    assert_eq!(events, [Event::Trouble(trouble)]);
    assert_eq!(pool.idle(100), []);
    pool.now.stats.queued = 0;
    assert_eq!(pool.idle(10), [Event::Recovered(trouble)]);
}

#[test]
fn a_pool_behind_an_open_breaker_does_not_recover() {
    let mut pool = Model::new(1, Watch::new().saturation(0.1));
    let trouble = Trouble::Saturated { share: 0.5 };
    assert_eq!(pool.submit(100, 50), [Event::Trouble(trouble)]);
    for _ in 0..100 {
        let events = pool.tick(|now| {
            now.stats.submitted += 100;
            now.stats.rejected += 100;
        });
        assert_eq!(events, []);
    }
    let events: Vec<_> = (0..10).flat_map(|_| pool.submit(100, 0)).collect();
    assert_eq!(events, [Event::Recovered(trouble)]);
}

#[test]
fn a_long_wait_is_reported_and_recovers() {
    let mut pool = Model::new(1, Watch::new().wait(0.99, SECOND));
    assert_eq!(pool.tick(|now| now.wait = Some(SECOND)), []);
    let wait = 2 * SECOND;
    let trouble = Trouble::LongWait { wait };
    let events = pool.tick(|now| now.wait = Some(wait));
    assert_eq!(events, [Event::Trouble(trouble)]);
    assert_eq!(pool.idle(9), []);
    assert_eq!(pool.idle(1), [Event::Recovered(trouble)]);
}

#[test]
fn a_queue_that_stands_still_is_a_long_wait_though_none_is_recorded() {
    let mut pool = Model::new(2, Watch::new().wait(0.99, 5 * SECOND));
    (pool.now.stats.running, pool.now.stats.queued) = (1, 1);
    assert_eq!(pool.idle(100), [], "a worker is free, so it is not yet due");
    pool.now.stats.running = 2;
    assert_eq!(pool.idle(6), []);
    let wait = 6 * SECOND;
    assert_eq!(pool.idle(100), [Event::Trouble(Trouble::LongWait { wait })]);
}

#[test]
fn a_slow_backlog_does_not_recover_between_its_tasks() {
    let watch = Watch::new().wait(0.5, 60 * SECOND).recover_after(SECOND);
    let mut pool = Model::new(1, watch);
    (pool.now.stats.running, pool.now.stats.queued) = (1, 50);
    let mut events = Vec::new();
    for _ in 0..10 {
        events.extend(pool.tick(|now| {
            now.stats.completed += 1;
            now.wait = Some(100 * SECOND);
        }));
        events.extend(pool.idle(20));
    }
    assert!(matches!(events[..], [Event::Trouble(_)]), "{events:?}");
}

#[test]
fn only_a_worker_that_stays_in_one_task_is_stuck() {
    let mut pool = Model::new(2, Watch::new().stuck(3 * SECOND));
    for task in 0..10 {
        let events = pool.tick(|now| now.calls = calls(true, &[(0, task), (1, 7)]));
        let expected = (task == 3).then_some(Event::Trouble(stuck(1, 3)));
        assert_eq!(events, Vec::from_iter(expected), "at {task}");
    }
    let events = pool.tick(|now| now.calls = calls(true, &[(1, 8)]));
    assert_eq!(events, [Event::Recovered(stuck(1, 3))]);
    assert_eq!(pool.idle(3), [Event::Trouble(stuck(1, 3))]);
    let events = pool.tick(|now| now.calls.clear());
    assert_eq!(events, [Event::Recovered(stuck(1, 3))]);
}

#[test]
fn termination_ends_every_open_trouble() {
    let watch = Watch::new().saturation(0.0).wait(1.0, SECOND);
    let mut pool = Model::new(1, watch.stuck(Duration::ZERO));
    let raised = pool.tick(|now| {
        now.stats.saturated = 1;
        now.wait = Some(Duration::MAX);
        now.calls = calls(true, &[(0, 1)]);
    });
    let wait = Duration::MAX;
    let share = 1.0;
    let troubles = [
        Trouble::Saturated { share },
        Trouble::LongWait { wait },
        stuck(0, 0),
    ];
    assert_eq!(raised, troubles.map(Event::Trouble));
    assert_eq!(pool.judge.finish(), troubles.map(Event::Recovered));
}

#[test]
fn the_size_climbs_to_the_upper_bound_and_falls_to_the_lower() {
    let mut pool = Model::new(2, Watch::new().scale(2..=16));
    assert_eq!(pool.load(steady(1000, 100)), [3, 5, 8, 12, 16]);
    assert_eq!(pool.load(steady(0, 60)), []);
    assert_eq!(pool.load(steady(0, 1000)), [12, 9, 7, 6, 5, 4, 3, 2]);
}

#[test]
fn one_burst_does_not_grow_the_pool() {
    let mut pool = Model::new(4, Watch::new().scale(4..=16));
    assert_eq!(pool.load(steady(500, 1).chain(steady(0, 100))), []);
}

#[test]
fn a_backlog_that_drains_too_slowly_for_the_wait_limit_grows_the_pool() {
    let mut pool = Model::new(4, Watch::new().scale(4..=16).wait(0.99, SECOND));
    for queued in [50, 49] {
        pool.tick(|now| {
            (now.stats.running, now.stats.queued) = (4, queued);
            now.wait = Some(2 * SECOND);
        });
    }
    assert_eq!(pool.now.stats.max, 6);
}

#[test]
fn a_size_set_from_outside_is_kept_within_the_bounds() {
    let mut pool = Model::new(64, Watch::new().scale(2..=16));
    assert_eq!(pool.idle(1), [Event::Resized { from: 64, to: 16 }]);
    (pool.now.stats.core, pool.now.stats.max) = (1, 1);
    assert_eq!(pool.idle(1), [Event::Resized { from: 1, to: 2 }]);
    (pool.now.stats.core, pool.now.stats.max) = (9, 9);
    assert_eq!(pool.idle(1), []);
    pool.now.stats.core = 3;
    assert_eq!(pool.idle(1), [Event::Resized { from: 9, to: 9 }]);
}

#[test]
fn a_pool_does_not_grow_against_its_rate_limit_or_a_sink_that_is_down() {
    let resizes = |throttled: Duration, sinks_down| {
        let mut pool = Model::new(2, Watch::new().scale(2..=8));
        let full = |Sample { stats, .. }: &mut Sample| {
            stats.saturated += 10;
            stats.throttled += throttled;
            stats.sinks_down = sinks_down;
        };
        (0..4).flat_map(|_| pool.tick(full)).count()
    };
    assert_eq!(resizes(SECOND / 10, 0), 2);
    assert_eq!(resizes(SECOND, 0), 0);
    assert_eq!(resizes(Duration::ZERO, 1), 0);
}

#[test]
fn a_closing_pool_is_not_resized() {
    let mut pool = Model::new(2, Watch::new().scale(1..=16));
    pool.now.closing = true;
    assert_eq!(pool.load(steady(1000, 100)), []);
}

#[test]
fn every_steady_load_settles_on_a_size_that_carries_it() {
    for start in [1, 7, 256] {
        for arrivals in 0..=100 {
            let mut pool = Model::new(start, Watch::new().scale(1..=256));
            pool.load(steady(arrivals, 1500));
            assert_eq!(pool.load(steady(arrivals, 2000)), [], "{arrivals}/s");
            let size = pool.now.stats.max;
            assert!((arrivals..=2 * arrivals + 1).contains(&size), "{size}");
        }
    }
}

#[test]
fn a_noisy_load_settles() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mean = rng.usize(1..50);
        let mut noise = std::iter::repeat_with(|| rng.usize(0..=2 * mean));
        let mut pool = Model::new(1, Watch::new().scale(1..=256));
        let sizes = pool.load(noise.by_ref().take(10_000));
        assert!(sizes.is_sorted(), "mean {mean} went both ways: {sizes:?}");
    }
}

#[test]
fn a_load_that_keeps_coming_back_keeps_its_workers_until_it_stops() {
    for gap in [90, 300, 1500] {
        let cycle = steady(30, 30).chain(steady(0, gap));
        let cycles = |n| std::iter::repeat_n(cycle.clone(), n).flatten();
        let mut pool = Model::new(1, Watch::new().scale(1..=32));
        pool.load(cycles(8));
        assert_eq!(pool.load(cycles(20)), [], "with gaps of {gap} s");
        assert_eq!(pool.load(steady(0, 4000)).last(), Some(&1));

        pool.load(steady(30, 30));
        assert_ne!(pool.load(steady(0, 130)), [], "the patience was kept");
    }
}

#[test]
fn the_longest_durations_mean_never() {
    let never = Duration::MAX;
    let watch = Watch::new().wait(1.0, never).stuck(never);
    let mut pool = Model::new(1, watch.shrink_after(never).scale(1..=2));
    pool.now.calls = calls(true, &[(0, 1)]);
    assert_eq!(pool.load(steady(9, 9).chain(steady(0, 9000))), [2]);

    let mut pool = Model::new(1, Watch::new().saturation(0.0).recover_after(never));
    assert_eq!(pool.submit(1, 1).len(), 1);
    assert_eq!(pool.idle(9000), []);
}

#[test]
fn with_no_wait_to_shrink_a_busy_pool_still_keeps_its_workers() {
    let mut pool = Model::new(4, Watch::new().scale(1..=4).shrink_after(Duration::ZERO));
    assert_eq!(pool.load(steady(2, 100)), []);
    assert_eq!(pool.load(steady(0, 3)), [3, 2, 1]);
}

#[test]
fn a_hang_between_tasks_stalls_the_queue_and_a_busy_idle_hook_does_not() {
    let mut pool = Model::new(1, Watch::new().wait(0.99, 5 * SECOND).stuck(3 * SECOND));
    pool.now.stats.queued = 1;
    for number in 0..100 {
        assert_eq!(
            pool.tick(|now| now.calls = calls(false, &[(0, number)])),
            []
        );
    }
    let hang = Trouble::Stuck {
        worker: 0,
        elapsed: 3 * SECOND,
        in_task: false,
    };
    let troubles = [hang, Trouble::LongWait { wait: 6 * SECOND }];
    assert_eq!(pool.idle(100), troubles.map(Event::Trouble));
}

#[test]
fn a_pause_is_no_stall_and_no_reason_to_resize() {
    let mut pool = Model::new(4, Watch::new().wait(0.99, SECOND).scale(1..=16));
    let stats = &mut pool.now.stats;
    (stats.paused, stats.running, stats.queued) = (true, 4, 100);
    assert_eq!(pool.idle(100), [], "its last tasks are still running");
    pool.now.stats.running = 0;
    assert!((0..100).all(|_| pool.submit(10, 10).is_empty()));
    assert_eq!(pool.idle(1000), []);

    (pool.now.stats.paused, pool.now.stats.queued) = (false, 0);
    assert_eq!(pool.idle(60), [], "the pause was not a calm");
    assert_eq!(pool.idle(1), [Event::Resized { from: 4, to: 3 }]);
}

#[test]
fn a_pool_that_is_full_below_its_capacity_does_not_recover() {
    for (feed_queued, paused) in [(0, false), (8, false), (0, true)] {
        let mut pool = Model::new(1, Watch::new().saturation(0.5));
        let stats = &mut pool.now.stats;
        (stats.queued, stats.feed_queued) = (8, feed_queued);
        (stats.paused, stats.running) = (paused, usize::from(!paused));
        assert_eq!(pool.submit(1, 1).len(), 1);
        assert_eq!(pool.idle(100), []);
        pool.now.stats.queued = 7;
        assert!(matches!(pool.idle(10)[..], [Event::Recovered(_)]));
    }
}

#[test]
fn tasks_in_feeds_do_not_fill_the_shared_queue() {
    let mut pool = Model::new(1, Watch::new().saturation(0.5));
    assert_eq!(pool.submit(1, 1).len(), 1);
    let stats = &mut pool.now.stats;
    (stats.running, stats.queued, stats.feed_queued) = (1, 500, 500);
    assert!(matches!(pool.idle(10)[..], [Event::Recovered(_)]));
}

#[test]
fn a_refused_size_is_not_reported_and_is_asked_for_again() {
    let mut pool = Model::new(1, Watch::new().scale(1..=2));
    pool.takes_sizes = false;
    assert_eq!(pool.load(steady(1000, 100)), []);
    pool.takes_sizes = true;
    assert_eq!(pool.load(steady(1000, 1)), [2]);
}
