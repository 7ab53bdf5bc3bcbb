//! Stages on threads: order, sleep and placement.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;

use ringpool::{Pipeline, Stage, Wait};

use crate::common::{Log, PATIENCE};
use crate::{handled, idle};

#[derive(Default)]
struct Tick {
    raw: u64,
    decoded: u64,
    readers: AtomicU8,
}

fn reader(name: &str, readers_before: std::ops::Range<u8>) -> Stage<Tick> {
    let mut expected = 0..;
    Stage::new(name, move |tick: &Tick| {
        assert_eq!(Some(tick.decoded), expected.next());
        assert!(readers_before.contains(&tick.readers.fetch_add(1, Relaxed)));
    })
}

#[test]
fn the_diamond_keeps_its_order_on_any_threads_with_any_wait() {
    let layouts = [
        ["a", "b", "c", "d"],
        ["a"; 4],
        ["a", "b", "a", "a"],
        ["a", "b", "b", "a"],
    ];
    for [decode, journal, book, strategy] in layouts {
        for (wait, capacity, events) in [
            (Wait::Park, 1, 50),
            (Wait::Park, 37, 1000),
            (Wait::default(), 1000, 20_000),
            (Wait::Yield, 300, 1000),
            (Wait::Spin, 4096, 5000),
        ] {
            let events = if cfg!(miri) { 10 } else { events };
            let decoder = Stage::editing("decode", |tick: &mut Tick| {
                (tick.decoded, tick.readers) = (!tick.raw, 0.into());
            });
            let (pipeline, mut publisher) = Pipeline::slots("test", capacity, Tick::default)
                .stage(decoder.on_thread(decode))
                .stage(reader("journal", 0..2).after(["decode"]).on_thread(journal))
                .stage(reader("book", 0..2).after(["decode"]).on_thread(book))
                .stage(
                    reader("strategy", 2..3)
                        .after(["journal", "book"])
                        .on_thread(strategy),
                )
                .wait(wait)
                .build()
                .unwrap();
            for event in 0..events {
                publisher
                    .publish_timeout(PATIENCE, |tick| tick.raw = !event)
                    .unwrap();
            }
            assert!(pipeline.flush(PATIENCE), "{:?}", pipeline.stop_cause());
            assert_eq!(handled(&pipeline), [events; 4]);
        }
    }
}

#[test]
fn no_wake_up_is_lost_though_the_stages_park_on_their_own_too() {
    let (done, dones) = mpsc::channel();
    let last = Stage::new("last", move |event: &u64| {
        thread::park_timeout(std::time::Duration::ZERO);
        done.send(*event).unwrap();
    });
    let (_pipeline, mut publisher) = Pipeline::slots("test", 1024, || 0)
        .stage(idle("first"))
        .stage(last.after(["first"]))
        .wait(Wait::Park)
        .build()
        .unwrap();
    for round in 0..if cfg!(miri) { 5 } else { 500 } {
        // A burst lets the publisher drop its fence.
        let burst = if round % 10 == 9 { 600 } else { 1 };
        for _ in 0..burst {
            publisher
                .publish_timeout(PATIENCE, |slot| *slot = round)
                .unwrap();
        }
        (0..burst).for_each(|_| assert_eq!(dones.recv_timeout(PATIENCE), Ok(round)));
    }
}

#[test]
fn threads_are_named_after_the_stage_unless_it_names_one() {
    let names = Log::new();
    let stage = |name: &'static str| {
        let names = names.clone();
        Stage::new_with(name, move || {
            names.push(format!("{name} on {}", thread::current().name().unwrap()));
            |_: &u64, _| {}
        })
    };
    let _built = Pipeline::slots("md", 8, || 0)
        .stage(stage("a"))
        .stage(stage("b").on_thread("hot"))
        .stage(stage("c").on_thread("hot"))
        .build()
        .unwrap();
    let mut names = names.items();
    names.sort();
    assert_eq!(names, ["a on md-a", "b on md-hot", "c on md-hot"]);
}

#[cfg(all(target_os = "linux", not(miri)))]
#[test]
fn a_stage_is_pinned_and_sleeps_when_idle_unless_told_to_poll() {
    let cpu = core_affinity::get_core_ids().unwrap().pop().unwrap();
    let (path, paths) = mpsc::channel();
    let stage = Stage::new_with("a", move || {
        assert_eq!(core_affinity::get_core_ids().unwrap(), [cpu]);
        path.send(std::fs::canonicalize("/proc/thread-self/status").unwrap())
            .unwrap();
        |_: &u64, _| {}
    });
    let stage = stage.pin(cpu.id).wait(Wait::default());
    let builder = Pipeline::slots("test", 8, || 0)
        .stage(stage)
        .wait(Wait::Spin);
    let (pipeline, mut publisher) = builder.build().unwrap();
    publisher.try_publish(|_| {}).unwrap();
    assert!(pipeline.flush(PATIENCE));
    let path = paths.recv().unwrap();
    let sleeps = || {
        std::fs::read_to_string(&path)
            .unwrap()
            .contains("S (sleeping)")
    };
    crate::common::wait_until("it sleeps", sleeps);
}
