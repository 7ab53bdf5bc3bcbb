use std::sync::Arc;
use std::time::Duration;

use ringpool::policy::Sample;
use ringpool::{Job, Lanes, Options, Reason};

use crate::common::Log;

#[test]
fn a_bad_setting_is_named() {
    let lanes = |count| Lanes::builder("bad", count).capacity(1);
    let errors = [
        (lanes(0).build().unwrap_err(), "`lanes` (0)"),
        (lanes(4097).build().unwrap_err(), "`lanes` (4097)"),
        (lanes(usize::MAX).pin(0..).build().unwrap_err(), "`lanes`"),
        (Lanes::builder("bad", 2).build().unwrap_err(), "`capacity`"),
        (lanes(2).pin([]).build().unwrap_err(), "`pin` ([])"),
        (
            lanes(2).policy(Sample::one_in(0)).build().unwrap_err(),
            "`sample.one_in`",
        ),
    ];
    for (error, expected) in errors {
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_failed_build_leaves_no_lane_behind() {
    let token = Arc::new(());
    let captured = Arc::clone(&token);
    let built = Lanes::builder("half", 3)
        .capacity(1)
        .build_with(move |lane| {
            assert!(lane.index() < 2, "no handler for this lane");
            let captured = Arc::clone(&captured);
            move |()| _ = &captured
        });
    assert_eq!(
        built.unwrap_err().to_string(),
        "invalid `factory` (for lane 2): it panicked: no handler for this lane"
    );
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn nothing_that_is_lent_out_can_reorder_a_lane() {
    let lanes = Lanes::builder("strict", 1).capacity(4).build().unwrap();
    let error = lanes.remotes()[0].resize(2, 2).unwrap_err();
    assert!(error.to_string().contains("exactly 1 worker"), "{error}");
    assert_eq!(lanes.stats().max, 1);
    let urgent = lanes
        .lane("key")
        .submit_with(Job::new(|| {}), Options::new().priority(1));
    let delayed = lanes
        .lane("key")
        .submit_after(Job::new(|| {}), Duration::from_secs(1));
    for refused in [urgent, delayed] {
        assert_eq!(refused.unwrap_err().reason(), Reason::Unsupported);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn each_lane_runs_on_its_own_cpu() {
    let allowed = || {
        Vec::from_iter(
            core_affinity::get_core_ids()
                .unwrap()
                .iter()
                .map(|cpu| cpu.id),
        )
    };
    let cpus = Vec::from_iter(allowed().into_iter().rev().take(2));
    let told = Log::new();
    let tell = told.clone();
    let lanes = Lanes::builder("pinned", 3)
        .capacity(1)
        .pin(cpus.clone())
        .build_with(move |worker| {
            tell.push((worker.index(), worker.cpu()));
            Job::run
        })
        .unwrap();
    for lane in 0..3 {
        let mask = lanes
            .lane(crate::key_of(&lanes, lane))
            .spawn(allowed)
            .unwrap()
            .join();
        let cpu = cpus[lane % cpus.len()];
        assert_eq!(mask, Ok(vec![cpu]));
        assert_eq!(told.items()[lane], (lane, Some(cpu)));
    }
}
