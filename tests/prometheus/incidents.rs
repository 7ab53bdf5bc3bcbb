//! Each alert in the incident that it is for: real pools and pipelines, scraped by a real Prometheus.
//! A minute of the rules takes a second here.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use ringpool::policy::{Breaker, Policy};
use ringpool::prometheus::Metrics;
use ringpool::spill::store::Store;
use ringpool::spill::{Mode, RedbStore, RedisStore, Spill};
use ringpool::{AfterPanic, Batch, Builder, Failure, Options, Pipeline, Pool, Stage};

use crate::common::wait_until;
use crate::ops::{ALERTS, alert_names};
use crate::redis_server;
use crate::server::{Exporter, Prometheus};

const MS: Duration = Duration::from_millis(1);
/// Longer than any rule's window and `for` together, so an alert that has not fired never will.
const LONGEST_RULE: Duration = Duration::from_secs(26);

/// Ends every hang and outage, so that the pools can be dropped.
static IS_OVER: AtomicBool = AtomicBool::new(false);

struct EndOnDrop;

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        IS_OVER.store(true, Relaxed);
    }
}

/// A task that takes this many milliseconds.
fn work(millis: u32) {
    let start = Instant::now();
    while start.elapsed() < MS * millis && !IS_OVER.load(Relaxed) {
        thread::sleep((MS * millis).min(MS * 50));
    }
}

const HANG: u32 = u32::MAX;

struct Incident {
    name: String,
    export: Box<dyn Fn(&Metrics) + Send>,
    /// Exactly the alerts that it fires, without their `Ringpool`.
    fires: &'static [&'static str],
    /// Called about every 10 ms, with a count from 0.
    load: Box<dyn FnMut(u32) + Send>,
}

fn incident<T: Send + 'static, P: Policy<T>>(
    pool: Pool<T, P>,
    fires: &'static [&'static str],
    mut load: impl FnMut(&Pool<T, P>, u32) + Send + 'static,
) -> Incident {
    let remote = pool.remote();
    Incident {
        name: remote.name().to_owned(),
        export: Box::new(move |metrics| metrics.add(remote.clone()).unwrap()),
        fires,
        load: Box::new(move |n| load(&pool, n)),
    }
}

/// Its tasks are for [`work`].
fn working<P: Policy<u32>>(builder: Builder<u32, P>) -> Pool<u32, P> {
    builder.build_with(|_| work).unwrap()
}

fn paused<P: Policy<u32>>(builder: Builder<u32, P>) -> Pool<u32, P> {
    working(builder.start_paused(true))
}

fn with_sink<P: Policy<u32>>(
    builder: Builder<u32, P>,
    batch: Batch,
    sink: fn(&[u32]) -> Result<(), Failure>,
) -> Pool<u32, P> {
    builder.build_batched(batch, move |_| sink).unwrap()
}

fn steadily<P: Policy<u32>>(task: u32) -> impl Fn(&Pool<u32, P>, u32) {
    move |pool, _| drop(pool.submit(task))
}

fn at_first<P: Policy<u32>>(tasks: Vec<u32>) -> impl FnMut(&Pool<u32, P>, u32) {
    let mut tasks = tasks.into_iter();
    move |pool, _| tasks.by_ref().for_each(|task| drop(pool.submit(task)))
}

fn overloads() -> Vec<Incident> {
    let breaker = Breaker::new(0.5, MS * 100, Duration::MAX).min_submits(2);
    let fed = paused(Pool::single("full feed", 10));
    let mut feed = fed.feed(10).unwrap();
    let mut requests = VecDeque::new();
    vec![
        incident(working(Pool::single("healthy", 4096)), &[], steadily(0)),
        incident(
            working(Pool::cached("overloaded", 1)),
            &["Saturated"],
            steadily(200),
        ),
        incident(
            working(Pool::cached("breaking", 1).policy(breaker)),
            &["BreakerOpen"],
            steadily(1000),
        ),
        incident(
            paused(Pool::single("full", 10)),
            &["QueueNearlyFull"],
            at_first(vec![0; 9]),
        ),
        incident(
            paused(Pool::single("heavy", 10).max_bytes(100, |_| 45)),
            &["QueueBytesNearlyFull"],
            at_first(vec![0; 2]),
        ),
        incident(fed, &["FeedsNearlyFull"], move |_, n| {
            if n < 9 {
                feed.try_submit(0).unwrap();
            }
        }),
        incident(
            working(Pool::single("slow", 4096).record_latency(true)),
            &["LongWait"],
            |pool, _| {
                (pool.stats().queued..15).for_each(|_| drop(pool.submit(100)));
            },
        ),
        incident(
            working(Pool::single("expiring", 4096).deadlines(true)),
            &["LosingTasks"],
            |pool, _| {
                drop(pool.submit_with(0, Options::new().deadline(Instant::now())));
            },
        ),
        incident(
            paused(Pool::single("conflating", 10).conflate(1, |_| Some(0))),
            &[],
            steadily(0),
        ),
        incident(
            Pool::single("timing out", 4096).build().unwrap(),
            &["Cancelling"],
            move |pool, _| {
                requests.push_front(pool.spawn(|| work(200)).unwrap().cancel_on_drop());
                requests.truncate(3);
            },
        ),
    ]
}

fn faults() -> Vec<Incident> {
    let panicking = |builder: Builder<u32>, action| {
        let builder = builder.after_panic(action);
        builder
            .build_with(|_| |_| resume_unwind(Box::new(())))
            .unwrap()
    };
    let slow_sink = |tasks: &[u32]| {
        tasks.iter().copied().for_each(work);
        Ok(())
    };
    let lingering = Batch::new(500).linger(MS * 100);
    vec![
        incident(
            panicking(Pool::single("panicking", 4096), AfterPanic::Replace),
            &["Panicking"],
            steadily(0),
        ),
        incident(
            panicking(Pool::single("stopped", 8), AfterPanic::Stop),
            &["Panicking", "Stopped"],
            at_first(vec![0]),
        ),
        incident(
            working(Pool::single("hung", 8)),
            &["Stalled", "WorkerStuck"],
            at_first(vec![HANG]),
        ),
        incident(
            working(Pool::fixed("one of four", 4, 4096)),
            &["WorkerStuck"],
            |pool, n| {
                drop(pool.submit(if n == 0 { HANG } else { 0 }));
            },
        ),
        incident(
            with_sink(Pool::single("hung sink", 4096), lingering, slow_sink),
            &["Stalled", "WorkerStuck"],
            at_first(vec![HANG; 500]),
        ),
        incident(
            with_sink(
                Pool::fixed("one sink of four", 4, 4096),
                lingering,
                slow_sink,
            ),
            &["WorkerStuck"],
            at_first([vec![HANG], vec![0; 499]].concat()),
        ),
    ]
}

fn sinks() -> Vec<Incident> {
    static HAS_REFUSED: AtomicBool = AtomicBool::new(false);
    let busy_once = |_: &[u32]| match HAS_REFUSED.swap(true, Relaxed) {
        false => Err(Failure::retry_after(MS * 500, "429")),
        true => Ok(()),
    };
    let batch = Batch::new(500);
    vec![
        incident(
            with_sink(Pool::single("one 429", 65_536), batch, busy_once),
            &[],
            steadily(0),
        ),
        incident(
            with_sink(Pool::single("down", 65_536), batch, down),
            &["SinkDown"],
            steadily(0),
        ),
        incident(
            with_sink(
                Pool::single("giving up", 65_536),
                batch.retry_for(MS * 500),
                down,
            ),
            &["LosingTasks", "SinkDown"],
            steadily(0),
        ),
        incident(
            working(Pool::single("throttled", 65_536).rate_limit(1, MS * 200)),
            &["Throttled"],
            |pool, _| (pool.stats().queued..10).for_each(|_| drop(pool.submit(0))),
        ),
    ]
}

fn down(_: &[u32]) -> Result<(), Failure> {
    match IS_OVER.load(Relaxed) {
        false => Err(Failure::retry("503")),
        true => Ok(()),
    }
}

fn spilling(name: &str, store: impl Store, quota: u64) -> Builder<u32, Spill<u32>> {
    let spill = Spill::keyless(store).mode(Mode::Always).quota(quota);
    Pool::single(name, 65_536).policy(spill)
}

fn spills(folder: &std::path::Path) -> Vec<Incident> {
    let on_file = |name, quota| spilling(name, RedbStore::open(folder.join(name)).unwrap(), quota);
    let on_redis = |name| {
        let server = redis_server::Server::start();
        let store = RedisStore::open(&server.url(), name).unwrap();
        (working(spilling(name, store, 1 << 30)), server)
    };
    let ((on_dying, mut dying), (on_evicting, evicting)) =
        (on_redis("dying"), on_redis("evicting"));
    let (on_emptied, emptied) = on_redis("emptied");
    let refusing = |_: &[u32]| Err(Failure::permanent("400"));
    vec![
        incident(
            paused(on_file("growing", 1 << 30)),
            &["SpillBacklogGrowing"],
            steadily(0),
        ),
        incident(
            paused(on_file("at-quota", 4096)),
            &["Saturated", "SpillQuotaNearlyFull", "SpillRefusing"],
            |pool, _| (0..20).for_each(|_| drop(pool.submit(0))),
        ),
        incident(
            with_sink(on_file("bad-row", 1 << 30), Batch::new(1), refusing),
            &["SpillDeadLetters"],
            at_first(vec![0]),
        ),
        incident(
            with_sink(on_file("down-spilled", 1 << 30), Batch::new(500), down),
            &["SinkDown", "SpillBacklogGrowing"],
            steadily(0),
        ),
        incident(on_dying, &["SpillStoreFailing"], move |_, n| {
            if n == 0 {
                dying.kill();
            }
        }),
        incident(on_emptied, &["SpillStoreLostTasks"], move |_, n| {
            if n == 0 {
                emptied.run::<()>(&["FLUSHALL"]);
            }
        }),
        incident(on_evicting, &["SpillStoreUnsafe"], move |_, n| {
            if n == 0 {
                let set = [
                    "CONFIG",
                    "SET",
                    "maxmemory",
                    "1gb",
                    "maxmemory-policy",
                    "allkeys-lru",
                ];
                evicting.run::<()>(&set);
            }
        }),
    ]
}

/// A pipeline whose middle stage does `handle`, and which is sent an event every 10 ms.
fn pipeline(
    name: &str,
    capacity: usize,
    fires: &'static [&'static str],
    handle: fn(&()),
) -> Incident {
    let mut builder = Pipeline::slots(name, capacity, || ())
        .stage(Stage::new("first", |(): &()| {}))
        .stage(Stage::new("middle", handle).after(["first"]))
        .stage(Stage::new("last", |(): &()| {}).after(["middle"]));
    // Histograms are most of a scrape's work, and a scrape has only 500 ms here.
    if fires.contains(&"StageLongWait") {
        builder = builder.sample_latency(1);
    }
    let (pipeline, mut publisher) = builder.build().unwrap();
    Incident {
        name: name.to_owned(),
        export: Box::new(move |metrics| metrics.add_pipeline(pipeline.remote()).unwrap()),
        fires,
        load: Box::new(move |_| _ = publisher.try_publish(|()| {})),
    }
}

fn pipelines() -> Vec<Incident> {
    let stuck = &["StageStuck", "PipelineNearlyFull", "PipelineRefusing"];
    let stopped = &["PipelineStopped", "PipelineRefusing"];
    vec![
        pipeline("healthy pipeline", 4096, &[], |()| {}),
        pipeline("stuck stage", 8, stuck, |()| work(HANG)),
        pipeline("slow stage", 1 << 16, &["StageLongWait"], |()| work(30)),
        pipeline("failed stage", 4096, stopped, |()| {
            resume_unwind(Box::new(()))
        }),
    ]
}

/// The shipped rules, with seconds for minutes.
fn hurried_rules() -> String {
    let hurry = |line: &str| match line.strip_suffix('m') {
        Some(line) if line.contains("for: ") => format!("{line}s\n"),
        _ => line.replace("m]", "s]").replace(" * 60", "") + "\n",
    };
    ALERTS.lines().map(hurry).collect()
}

#[test]
#[ignore = "needs Prometheus and Redis servers: run .ci/prometheus"]
fn each_incident_fires_its_own_alerts_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let all = [
        overloads(),
        faults(),
        sinks(),
        spills(folder.path()),
        pipelines(),
    ];
    let mut incidents = Vec::from_iter(all.into_iter().flatten());
    let expected = BTreeSet::from_iter(incidents.iter().flat_map(|incident| {
        (incident.fires.iter()).map(|alert| (incident.name.clone(), format!("Ringpool{alert}")))
    }));
    let covered = BTreeSet::from_iter(expected.iter().map(|(_, alert)| alert.as_str()));
    assert_eq!(covered, BTreeSet::from_iter(alert_names()));

    let rules = folder.path().join("rules.yml");
    fs::write(&rules, hurried_rules()).unwrap();
    let metrics = Metrics::new();
    incidents.iter().for_each(|it| (it.export)(&metrics));
    let exporter = Exporter::start(metrics);
    let server = Prometheus::scraping(&exporter, &["text"], &rules, "500ms");
    wait_until("the quiet pools have been scraped", || {
        !server.query("up == 1").is_empty()
    });

    let fired = || {
        let ever = server.query("max_over_time(ALERTS{alertstate='firing'}[1h])");
        BTreeSet::from_iter(ever.iter().map(|series| {
            let label = |name| series["metric"][name].as_str().map(str::to_owned);
            let alert = label("alertname").unwrap();
            if ["RingpoolStageStuck", "RingpoolPipelineStopped"].contains(&&*alert) {
                assert_eq!(label("stage").as_deref(), Some("middle"), "{alert}");
            }
            (label("pool").or(label("pipeline")).unwrap(), alert)
        }))
    };
    let fired = thread::scope(|scope| {
        let _end = EndOnDrop;
        scope.spawn(|| {
            for n in (0..).take_while(|_| !IS_OVER.load(Relaxed)) {
                incidents.iter_mut().for_each(|incident| (incident.load)(n));
                thread::sleep(MS * 10);
            }
        });
        let start = Instant::now();
        thread::sleep(LONGEST_RULE);
        while !fired().is_superset(&expected) && start.elapsed() < 3 * LONGEST_RULE {
            thread::sleep(MS * 1000);
        }
        fired()
    });
    let faults = BTreeMap::from_iter(fired.symmetric_difference(&expected).map(|alert| {
        (
            alert,
            if fired.contains(alert) {
                "fired"
            } else {
                "did not fire"
            },
        )
    }));
    assert!(faults.is_empty(), "{faults:#?}");
}
