//! Pools and a pipeline that, between them, export every metric there is.

use std::any::Any;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use ringpool::policy::{
    Backoff, Block, Breaker, Compose, Degrade, Discard, Forward, Retry, RetryLater, Route, Sample,
};
use ringpool::prometheus::Metrics;
use ringpool::spill::{Mode, RedbStore, Spill};
use ringpool::{Job, Pool, Reason};

use crate::common::{PATIENCE, wait_until};
use crate::exposition::Scrape;
use crate::ledger::metrics_of;

pub(crate) struct Fleet {
    pub(crate) metrics: Metrics,
    _held: Box<dyn Any>,
}

impl Fleet {
    pub(crate) fn new() -> Self {
        let breaker = || Breaker::new(0.5, Duration::from_millis(1), Duration::MAX);
        let builder = Pool::single("jammed", 4).record_latency(true);
        let jammed = builder.policy(breaker()).build().unwrap();
        let (release, hang) = mpsc::channel::<()>();
        jammed.execute(move || _ = hang.recv()).unwrap();
        wait_until("it starts", || jammed.remote().workers()[0].busy);
        wait_until("the breaker opens", || {
            let refusal = jammed.execute(|| ()).err();
            refusal.is_some_and(|refusal| refusal.reason() == Reason::BreakerOpen)
        });

        let backoff = || Backoff::fixed(Duration::ZERO);
        let chain = breaker()
            .or(breaker())
            .or(Block::up_to(Duration::ZERO))
            .or(Retry::new(1, backoff()))
            .or(RetryLater::new(1, backoff(), 1))
            .or(Forward::to(&jammed))
            .or(Route::when(|_: &Job| true, Discard))
            .or(Degrade::to(0))
            .or(Sample::one_in(2));
        let chained = Pool::single("chained", 4).max_bytes(100, |_| 1);
        let chained = chained.rate_limit(100, Duration::from_secs(1));
        let chained = chained.policy(chain).build().unwrap();

        let directory = tempfile::tempdir().unwrap();
        let store = RedbStore::open(directory.path().join("spill.redb")).unwrap();
        let spill = Spill::new(store, |id: &u32| *id).mode(Mode::Always);
        let (store, (resume, pause)) = (spill.handle(), mpsc::channel::<()>());
        let pause = Arc::new(Mutex::new(pause));
        let spilling = Pool::builder("spilling")
            .workers(1)
            .capacity(64)
            .policy(spill);
        let spilling = spilling.build_with(move |_| {
            let pause = Arc::clone(&pause);
            move |_: u32| _ = pause.lock().unwrap().recv()
        });
        let spilling = spilling.unwrap();
        (0..3).for_each(|id| _ = spilling.submit(id).unwrap());
        store.wait_durable(PATIENCE).unwrap();

        let metrics = metrics_of([jammed.remote(), chained.remote(), spilling.remote()]);
        let (pipeline, _) = crate::pipelines::jammed("md");
        metrics.add_pipeline(pipeline.remote()).unwrap();

        Self {
            metrics,
            // In the order of their drops: the workers must be let go first.
            _held: Box::new((
                release, resume, chained, jammed, spilling, store, directory, pipeline,
            )),
        }
    }
}

#[test]
fn breaker_state_and_spill_backlog_are_exported() {
    let fleet = Fleet::new();
    let get = |name, pool| Scrape::of(&fleet.metrics).get(name, pool, &[("nth", "1")]);
    assert_eq!(get("policy_breaker_state", "jammed"), Some(2.0));
    assert_eq!(get("policy_breaker_opened_total", "jammed"), Some(1.0));
    assert_eq!(get("policy_breaker_state", "chained"), Some(0.0));
    assert_eq!(get("policy_breaker_state", "spilling"), None);
    wait_until("the backlog shows", || {
        get("policy_spill_pending", "spilling") == Some(3.0)
    });
}
