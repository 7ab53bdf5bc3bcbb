//! Which stored task runs next.

use std::time::{Duration, Instant};

use ringpool::policy::Backoff;
use ringpool::spill::store::{Arrival, Outcome, Record, Store};
use ringpool::spill::{DeadLetter, KeyState, Mode, Usage};
use ringpool::{Options, Pool};

use crate::backend::{Backend, Shortcuts, append, assert_nothing_to_claim, claim, settle};
use crate::common::{Latch, Log, PATIENCE};
use crate::rig::{Order, Rig, order, spill, wait_until_done};

on_both_stores!(
    failing_tasks_leave_room_for_healthy_ones,
    urgent_retries_leave_room_for_first_attempts,
    an_urgent_task_passes_the_backlog,
    a_priority_outlasts_a_retry_and_a_restart,
    a_record_can_arrive_delayed_or_dead,
);

fn with_priority(key: &str, priority: u8) -> Record {
    let mut record = Record::new(key, key);
    record.priority = priority;
    record
}

const AT_ONCE: Outcome = Outcome::Retry {
    attempts: 1,
    after: Duration::ZERO,
};

fn failing_tasks_leave_room_for_healthy_ones(backend: &impl Backend) {
    let spill = spill(backend.open())
        .mode(Mode::Always)
        .max_attempts(u32::MAX)
        .backoff(Backoff::fixed(Duration::from_millis(1)));
    let rig = Rig::start(spill, false, |order, _| match order.id {
        ..600 => Err("no".into()),
        _ => Ok(()),
    });
    rig.store(0..610);
    (600..610).for_each(|id| wait_until_done(&rig.handle, &id.to_string()));
}

fn urgent_retries_leave_room_for_first_attempts(backend: &impl Backend) {
    let store = &mut backend.open();
    store
        .append(&[with_priority("failing", 1), with_priority("healthy", 0)])
        .unwrap();
    let claims_healthy = |_| {
        let [delivery] = &store.claim(1, usize::MAX).unwrap().deliveries[..] else {
            panic!("one should be due");
        };
        settle(store, delivery, AT_ONCE);
        delivery.record.key == "healthy"
    };
    assert!((0..3).any(claims_healthy));
}

fn an_urgent_task_passes_the_backlog(backend: &impl Backend) {
    let spill = spill(backend.open()).mode(Mode::Always);
    let (handle, ran, start) = (spill.handle(), Log::new(), Latch::default());
    let (log, latch, store) = (ran.clone(), start.clone(), handle.clone());
    let pool = Pool::single("orders", 1).priorities(2).policy(spill);
    let pool = pool.build_with(move |_| {
        let (log, latch, store) = (log.clone(), latch.clone(), store.clone());
        move |order: Order| {
            latch.wait();
            // Slower than the store, as a handler with a backlog is.
            if let Some(last) = log.items().last().filter(|_| log.len() < 20) {
                wait_until_done(&store, &format!("{last}"));
            }
            log.push(order.id);
        }
    });
    let pool = pool.unwrap();
    (0..1000).for_each(|id| _ = pool.submit(order(id)).unwrap());
    handle.wait_durable(PATIENCE).unwrap();
    pool.submit_with(order(1000), Options::new().priority(1))
        .unwrap();
    handle.wait_durable(PATIENCE).unwrap();
    start.open();
    wait_until_done(&handle, "1000");
    let place = ran.items().iter().position(|&id| id == 1000).unwrap();
    assert!(place < 10, "{place} ran before it");
}

fn a_priority_outlasts_a_retry_and_a_restart(backend: &impl Backend) {
    let mut store = backend.open();
    let records = [("low", 0), ("middle", 9), ("high", 255), ("later", 9)];
    store
        .append(&records.map(|(key, priority)| with_priority(key, priority)))
        .unwrap();
    let [high] = claim(&mut store, ["high"]);
    settle(&mut store, &high, AT_ONCE);
    drop(store);

    let claimed = claim(&mut backend.open(), ["high", "middle", "later", "low"]);
    assert_eq!(
        claimed.map(|delivery| delivery.record.priority),
        [255, 9, 9, 0]
    );
}

fn a_record_can_arrive_delayed_or_dead(backend: &impl Backend) {
    let store = &mut backend.open();
    let (mut delayed, mut dead) = (with_priority("delayed", 2), Record::new("dead", "body"));
    delayed.arrival = Arrival::After(Duration::from_millis(200));
    dead.arrival = Arrival::Dead {
        attempts: 1,
        error: "bad\nrow 1".into(),
    };
    let start = Instant::now();
    assert_eq!(store.append(&[delayed, dead]).unwrap(), [true, true]);
    assert_eq!(append(store, &["delayed", "dead"]), [false, false]);
    assert_eq!(store.usage().unwrap(), Usage::new(1, 1, 11));
    let letter = DeadLetter::new("dead", 1, "bad\nrow 1");
    assert_eq!(store.state("dead").unwrap(), KeyState::Dead(letter));

    let [delayed] = claim(store, ["delayed"]);
    assert!(start.elapsed() >= Duration::from_millis(199));
    assert_eq!((delayed.attempts, delayed.record.priority), (0, 2));
    assert_nothing_to_claim(store);
    assert!(store.requeue("dead").unwrap());
    assert_eq!(claim(store, ["dead"])[0].record.body, b"body");
}
