//! Pool names, which are users' text.

use ringpool::{Executor, Pool};

use crate::exposition::Scrape;
use crate::ledger::metrics_of;

pub(crate) const AWKWARD: [&str; 7] = [
    "say \"hi\"",
    "C:\\pools\\",
    "two\nlines",
    "two\\nlines",
    "订单处理",
    "a\",b=\"c\"} 1",
    "tab\tand space ",
];

pub(crate) fn pool(name: &str) -> Executor {
    Pool::single(name, 8).record_latency(true).build().unwrap()
}

#[test]
fn any_names_share_one_valid_scrape() {
    let pools = AWKWARD.map(pool);
    for (tasks, pool) in pools.iter().enumerate() {
        (0..tasks).for_each(|_| drop(pool.execute(|| ())));
    }
    let scrape = Scrape::of(&metrics_of(pools.iter().map(Pool::remote)));
    for (tasks, name) in AWKWARD.into_iter().enumerate() {
        let submitted = scrape.get("tasks_submitted_total", name, &[]);
        assert_eq!(submitted, Some(tasks as f64), "{name:?}");
    }
}

#[test]
fn a_second_live_pool_with_one_name_is_refused() {
    let (first, second) = (pool("io"), pool("io"));
    first.execute(|| ()).unwrap();
    let metrics = metrics_of([first.remote()]);
    let submitted = || Scrape::of(&metrics).get("tasks_submitted_total", "io", &[]);
    for again in [&first, &second] {
        let error = metrics.add(again.remote()).unwrap_err();
        assert!(error.to_string().contains("named \"io\""), "{error}");
    }
    assert_eq!(submitted(), Some(1.0));

    drop(first);
    assert_eq!(submitted(), Some(1.0), "the final figures stay");
    metrics.add(second.remote()).unwrap();
    assert_eq!(submitted(), Some(0.0));
    assert_eq!(metrics.remove("io").unwrap().name(), "io");
    assert_eq!(submitted(), None);
}
