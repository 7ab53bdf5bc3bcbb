//! What the build refuses, and what it says.

use std::panic::catch_unwind;
use std::sync::Arc;

use ringpool::{Driver, Event, Pipeline, PipelineBuilder, Publisher, Stage, Wait};

use crate::common::Log;
use crate::idle;

fn with(stages: impl IntoIterator<Item = Stage<u64>>) -> PipelineBuilder<u64> {
    let builder = Pipeline::slots("test", 8, || 0);
    stages.into_iter().fold(builder, PipelineBuilder::stage)
}

#[track_caller]
fn refusal(builder: PipelineBuilder<u64>) -> String {
    builder.build().unwrap_err().to_string()
}

fn editor(name: &str) -> Stage<u64> {
    Stage::editing(name, |_: &mut u64| {})
}

#[test]
fn a_size_that_cannot_work_is_named() {
    for capacity in [0, (1 << 31) + 1, usize::MAX] {
        let builder = Pipeline::slots("test", capacity, || -> u64 { unreachable!() });
        let expected = format!("invalid `capacity` ({capacity}): it must be from 1 to 2147483648");
        assert_eq!(refusal(builder.stage(idle("a"))), expected);
    }
    for bytes in [0, 15, usize::MAX] {
        let builder = Pipeline::bytes("test", bytes).stage(Stage::new("a", |_: &[u8]| {}));
        assert_eq!(builder.build().unwrap_err().setting(), "bytes");
    }
}

#[test]
fn a_ring_larger_than_any_memory_is_an_error() {
    let builder = Pipeline::slots("test", 1 << 31, || -> [u64; 1 << 14] { unreachable!() });
    let error = builder.build().unwrap_err().to_string();
    assert!(error.contains("not enough memory"), "{error}");
}

#[test]
fn names_must_exist_and_differ() {
    assert!(refusal(with([])).contains("at least one stage"));
    assert_eq!(
        refusal(with([idle("a"), idle("b").after(["a", "c"])])),
        r#"invalid `stage` ("b"): it is `after` "c", but no stage has that name"#
    );
    assert!(refusal(with([idle("a"), idle("a")])).contains(r#"("a"): two stages"#));
    assert!(refusal(with([idle("a\0")])).contains("NUL"));
    assert!(refusal(with([idle("a").on_thread("\0")])).contains("NUL"));
}

#[test]
fn a_cycle_is_spelt_out_without_the_stages_that_hang_from_it() {
    let stages = [
        idle("tail").after(["b"]),
        idle("head"),
        idle("a").after(["head", "b"]),
        idle("b").after(["a"]),
    ];
    let error = refusal(with(stages));
    assert!(
        error.ends_with(r#"cycle: "b" after "a" after "b""#),
        "{error}"
    );
    assert!(refusal(with([idle("a").after(["a"])])).ends_with(r#""a" after "a""#));
}

#[test]
fn an_editing_stage_must_be_ordered_even_on_a_shared_thread() {
    let error = refusal(with([editor("a").on_thread("t"), idle("b").on_thread("t")]));
    assert!(
        error.contains(r#"("a"): it edits events that "b""#),
        "{error}"
    );
}

#[test]
fn random_graphs_build_exactly_when_they_are_free_of_cycles_and_races() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut outcomes = [0; 2];
    for _ in 0..2000 {
        let count = rng.usize(1..6);
        let edits: Vec<bool> = (0..count).map(|_| rng.u8(..4) == 0).collect();
        let mut follows = vec![vec![false; count]; count];
        let stages = Vec::from_iter((0..count).map(|a| {
            (0..count).for_each(|b| follows[a][b] = rng.u8(..20) < if b > a { 12 } else { 1 });
            let after = (0..count).filter(|&b| follows[a][b]).map(|b| b.to_string());
            (if edits[a] { editor } else { idle })(&a.to_string()).after(after)
        }));
        let pairs = || (0..count).flat_map(|a| (0..count).map(move |b| (a, b)));
        for via in 0..count {
            pairs().for_each(|(a, b)| follows[a][b] |= follows[a][via] && follows[via][b]);
        }
        let is_sound = pairs().all(|(a, b)| match a == b {
            true => !follows[a][a],
            false => !edits[a] || follows[a][b] || follows[b][a],
        });
        let built = with(stages).driver(&Driver::new()).build();
        assert_eq!(built.is_ok(), is_sound, "{edits:?} {follows:?}");
        outcomes[usize::from(is_sound)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}

#[test]
fn settings_that_conflict_are_named() {
    let on = |name| idle(name).on_thread("t");
    let (driver, other) = (Driver::real_time(), Driver::real_time());
    let cases = [
        ("pin", with([on("a").pin(0), on("b").pin(1)])),
        ("pin", with([idle("a").pin(usize::MAX)])),
        ("pin", with([idle("a").pin(0)]).driver(&driver)),
        ("pin", with([on("a").pin(0), on("b").driver(&driver)])),
        (
            "wait",
            with([on("a").wait(Wait::Park), on("b").wait(Wait::Spin)]),
        ),
        ("driver", with([idle("a").driver(&other)]).driver(&driver)),
        (
            "driver",
            with([idle("a").driver(&Driver::new()), idle("b")]),
        ),
        ("sample_latency", with([idle("a")]).sample_latency(0)),
    ];
    for (setting, builder) in cases {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

#[test]
fn a_factory_that_panics_fails_the_build_and_leaves_nothing_behind() {
    let alive = Arc::new(());
    let held = Arc::clone(&alive);
    let other = Stage::new("book", move |_: &u64| _ = &held);
    let journal = Stage::new_with("journal", || -> fn(&u64, _) { panic!("no disk") });
    assert_eq!(
        refusal(with([other.after(["journal"]), journal])),
        r#"invalid `stage` ("journal"): it failed to start: no disk"#
    );
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn an_init_that_panics_drops_the_values_made_so_far() {
    let alive = Arc::new(());
    let init = || match Arc::strong_count(&alive) {
        4 => panic!("the fourth"),
        _ => Arc::clone(&alive),
    };
    assert!(catch_unwind(|| drop(Pipeline::slots("test", 8, init))).is_err());
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn one_function_can_build_either_kind_of_pipeline() {
    fn metered<T: Event + ?Sized>(
        builder: PipelineBuilder<T>,
        sizes: &Log<usize>,
    ) -> (Pipeline, Publisher<T>) {
        let sizes = sizes.clone();
        let meter = Stage::new("meter", move |event: &T| sizes.push(size_of_val(event)));
        builder.stage(meter).build().unwrap()
    }
    let sizes = Log::new();
    let (slots, mut publisher) = metered(Pipeline::slots("slots", 8, || 0_u64), &sizes);
    publisher.try_publish(|_| {}).unwrap();
    drop(slots);
    let (records, mut publisher) = metered(Pipeline::bytes("records", 64), &sizes);
    publisher.try_write(3, |_| 3).unwrap();
    drop(records);
    assert_eq!(sizes.items(), [8, 3]);
}
