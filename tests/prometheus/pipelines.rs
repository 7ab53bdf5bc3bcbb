//! A pipeline's metrics.

use std::time::Duration;

use ringpool::prometheus::Metrics;
use ringpool::{Driver, Pipeline, Publisher, Stage};

use crate::exposition::Scrape;

const STUCK: &str = "a \"stuck\"\nstage";

/// A full ring of 4. One stage is done, one is in its first event, and one waits for that one.
pub(crate) fn jammed(name: &str) -> (Pipeline, Publisher<u64>) {
    let driver = Driver::new();
    let clock = driver.clone();
    let (pipeline, mut publisher) = Pipeline::slots(name, 4, || 0)
        .stage(Stage::new("done", |_: &u64| {}))
        .stage(Stage::new(STUCK, move |_: &u64| {
            clock.spend(Duration::from_secs(3600))
        }))
        .stage(Stage::new("later", |_: &u64| panic!("at last")).after([STUCK]))
        .sample_latency(1)
        .driver(&driver)
        .build()
        .unwrap();
    while publisher.try_publish(|_| {}).is_ok() {}
    driver.run_until_idle();
    (pipeline, publisher)
}

fn get(metrics: &Metrics, name: &str, label: Option<(&str, &str)>) -> Option<f64> {
    let labels = label.into_iter().chain([("pipeline", "md")]);
    let labels = labels.map(|(label, value)| (label.to_owned(), value.to_owned()));
    let key = (format!("ringpool_{name}"), labels.collect());
    Scrape::of(metrics).series.get(&key).copied()
}

#[test]
fn each_stage_has_its_own_series() {
    let ((pipeline, _publisher), metrics) = (jammed("md"), Metrics::new());
    metrics.add_pipeline(pipeline.remote()).unwrap();
    let by_stage =
        |name| ["done", STUCK, "later"].map(|it| get(&metrics, name, Some(("stage", it))).unwrap());
    assert_eq!(get(&metrics, "pipeline_published_total", None), Some(4.0));
    assert_eq!(get(&metrics, "pipeline_fill_ratio", None), Some(1.0));
    let refusals = |reason| {
        get(
            &metrics,
            "pipeline_refusals_total",
            Some(("reason", reason)),
        )
    };
    assert_eq!(
        [refusals("capacity-saturated"), refusals("task-too-large")],
        [Some(1.0), Some(0.0)]
    );
    assert_eq!(by_stage("stage_handled_total"), [4.0, 0.0, 0.0]);
    assert_eq!(by_stage("stage_lag"), [0.0, 4.0, 4.0]);
    assert_eq!(by_stage("stage_busy"), [0.0, 1.0, 0.0]);
    assert_eq!(by_stage("stage_wait_seconds_count"), [4.0, 1.0, 0.0]);

    assert!(!pipeline.flush(Duration::MAX));
    assert_eq!(by_stage("stage_failed"), [0.0, 0.0, 1.0]);
    assert_eq!(by_stage("stage_run_seconds_sum"), [0.0, 4.0 * 3600.0, 0.0]);
}

#[test]
fn a_name_is_free_once_its_pipeline_has_terminated() {
    let ((first, _), metrics) = (jammed("md"), Metrics::new());
    let builder = Pipeline::bytes("md", 64).stage(Stage::new("done", |_: &[u8]| {}));
    let (second, _) = builder.build().unwrap();
    metrics.add_pipeline(first.remote()).unwrap();
    let error = metrics.add_pipeline(second.remote()).unwrap_err();
    assert!(
        error.to_string().contains("live pipeline named \"md\""),
        "{error}"
    );

    drop(first);
    metrics.add_pipeline(second.remote()).unwrap();
    assert_eq!(get(&metrics, "pipeline_published_total", None), Some(0.0));
    assert_eq!(
        get(
            &metrics,
            "stage_wait_seconds_count",
            Some(("stage", "done"))
        ),
        None
    );
    assert_eq!(metrics.remove_pipeline("md").unwrap().name(), "md");
    assert_eq!(metrics.render(), "");
}
