//! Lives of one program under a seeded mix of kills, store errors, sink failures and bad tasks. In
//! the end each confirmed task was delivered, or is a dead letter.
//!
//! `RINGPOOL_SEED` and `RINGPOOL_LIVES` choose another or a longer run. The seed fixes the mix, but
//! not the timing. A new kind of trouble is a field of [`Life`] or a variant of [`Nature`].

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, process, thread};

use fastrand::Rng;
use ringpool::policy::Backoff;
use ringpool::spill::store::Store;
use ringpool::spill::{Encoding, Mode, Spill, fallible};
use ringpool::{Admission, Batch, Failure, Loss, Options, Pool};
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::child::{Child, Journal, this_binary};
use crate::common::{PATIENCE, wait_until};
use crate::flaky::{Fault, Flaky};

with_children_on_both_stores!(each_confirmed_task_is_delivered_or_dead => live);

/// What the parent tells a child.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Life {
    seed: u64,
    /// It submits ids from here on until it is killed. With `None` it drains the store and exits.
    first_id: Option<u32>,
    /// The share of store calls that fail.
    store_errors: f64,
    /// The share of calls that find the sink down. With `None` the pool has handlers, not sinks.
    sink_errors: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Nature {
    Good,
    FailsAtTimes,
    AlwaysFails,
    EndsTheProcess,
}

fn nature(id: u32) -> Nature {
    match id {
        7 => Nature::EndsTheProcess,
        _ if id % 23 == 3 => Nature::AlwaysFails,
        _ if id % 5 == 1 => Nature::FailsAtTimes,
        _ => Nature::Good,
    }
}

fn deliver(id: u32, random: &mut Rng) -> Result<(), &'static str> {
    thread::sleep(Duration::from_micros(random.u64(..2000)));
    match nature(id) {
        Nature::EndsTheProcess => process::exit(70),
        Nature::AlwaysFails => return Err("bad task"),
        Nature::FailsAtTimes if random.bool() => return Err("bad luck"),
        _ => Journal("delivered".into()).add(id),
    }
    Ok(())
}

/// Takes the batch up to its first task that fails.
fn write(ids: &[u32], sink_errors: f64, random: &mut Rng) -> Result<(), Failure> {
    if random.f64() < sink_errors {
        return Err(Failure::retry("the sink is down"));
    }
    ids.iter().try_for_each(|&id| {
        deliver(id, random).map_err(|error| match nature(id) {
            Nature::AlwaysFails => Failure::permanent(error),
            _ => Failure::retry(error),
        })
    })
}

fn live(store: Box<dyn Store>) {
    let life: Life = serde_json::from_slice(&fs::read("life").unwrap()).unwrap();
    let mut random = Rng::with_seed(life.seed);
    let mut faults = random.fork();
    let store = Flaky::new(store, move |_| {
        let fault = if faults.bool() {
            Fault::Refused
        } else {
            Fault::ReplyLost
        };
        (faults.f64() < life.store_errors).then_some(fault)
    });
    let spill = if random.bool() {
        Spill::new(store, |id: &u32| *id)
    } else {
        Spill::keyless(store)
    };
    let spill = spill
        .mode(
            random
                .choice([Mode::Overflow, Mode::Ordered, Mode::Always])
                .unwrap(),
        )
        .encoding(
            random
                .choice([Encoding::Postcard, Encoding::MessagePack])
                .unwrap(),
        )
        .in_flight(random.usize(4..32))
        .max_attempts(3)
        .backoff(Backoff::fixed(Duration::from_millis(5)));
    let handle = spill.handle();
    let pool = Pool::fixed("chaos", 3, 2)
        .priorities(2)
        .delays(true)
        .policy(spill);
    let pool = match life.sink_errors {
        None => pool.build_with(move |worker| {
            let mut random = Rng::with_seed(life.seed + worker.index() as u64);
            fallible(move |id| deliver(id, &mut random))
        }),
        Some(errors) => {
            let pause = Duration::from_millis(2);
            let batch = Batch::new(random.usize(1..8))
                .linger(pause)
                .backoff(Backoff::fixed(pause));
            // A spill whose store is failing cannot make a dead letter of an accepted task.
            let pool = pool.on_loss(|id, why| {
                if why == Loss::Undeliverable {
                    Journal("undeliverable".into()).add(id);
                }
            });
            pool.build_batched(batch, move |worker| {
                let mut random = Rng::with_seed(life.seed + worker.index() as u64);
                move |ids: &[u32]| write(ids, errors, &mut random)
            })
        }
    };
    let pool = pool.unwrap();

    let Some(first_id) = life.first_id else {
        return wait_until("the store is drained", || {
            handle.usage().unwrap().pending == 0
        });
    };
    for group in (first_id..).step_by(16) {
        // A flush of a batched pool leaves each accepted task delivered or on its way to the store.
        let flushes = life.sink_errors.is_some() && random.bool();
        let spills = |&id: &u32| {
            let options = Options::new().priority(random.u8(..2));
            pool.submit_with(id, options)
                .is_ok_and(|how| flushes || how == Admission::Deferred)
        };
        let spilled: Vec<u32> = (group..group + 16).filter(spills).collect();
        assert!(!flushes || pool.flush(PATIENCE));
        handle.wait_durable(PATIENCE).unwrap();
        spilled
            .into_iter()
            .for_each(|id| Journal("confirmed".into()).add(id));
        thread::sleep(Duration::from_millis(4));
    }
}

fn start(life: Life, place: &str, directory: &Path) -> Child {
    fs::write(directory.join("life"), serde_json::to_vec(&life).unwrap()).unwrap();
    Child::spawn(this_binary(), place, directory)
}

fn each_confirmed_task_is_delivered_or_dead(backend: &impl Backend, place: &str) {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = Rng::with_seed(setting("RINGPOOL_SEED", 14).into());
    let directory = tempfile::tempdir().unwrap();
    let [confirmed, delivered] =
        ["confirmed", "delivered"].map(|name| Journal(directory.path().join(name)));

    for number in 0..setting("RINGPOOL_LIVES", 20_u32) {
        let life = Life {
            seed: random.u64(..1 << 60),
            first_id: Some(number * 100_000),
            store_errors: random.choice([0.0, 0.05, 0.3]).unwrap(),
            sink_errors: random
                .choice([None, None, None, Some(0.0), Some(0.3), Some(0.9)])
                .unwrap(),
        };
        let before = confirmed.read().len();
        let mut child = start(life, place, directory.path());
        // The others are killed while they start.
        if random.u8(..4) > 0 {
            wait_until("the child confirms a task or ends", || {
                confirmed.read().len() > before || child.0.try_wait().unwrap().is_some()
            });
        }
        thread::sleep(Duration::from_micros(random.u64(..60_000)));
    }
    let owed = &confirmed.read() - &delivered.read();
    assert!(
        owed.iter().any(|&id| nature(id) == Nature::Good),
        "the kills should leave work undone"
    );
    let drains = |_| {
        start(Life::default(), place, directory.path())
            .ending()
            .success()
    };
    assert!((0..5).any(drains), "the store should drain");

    let mut store = backend.open();
    let (mut dead, mut last) = (BTreeSet::new(), None);
    while let mut page = store.list_dead(last.as_ref(), 100).unwrap()
        && !page.is_empty()
    {
        dead.extend(page.iter().map(|entry| entry.decode::<u32>().unwrap()));
        last = page.pop();
    }
    let reported = Journal(directory.path().join("undeliverable")).read();
    assert!(reported.iter().all(|&id| nature(id) == Nature::AlwaysFails));
    let lost = &(&confirmed.read() - &delivered.read()) - &(&dead | &reported);
    assert_eq!(
        lost,
        BTreeSet::new(),
        "confirmed, and neither delivered nor dead"
    );
    assert!(dead.iter().any(|&id| nature(id) == Nature::AlwaysFails));
    let good = dead.iter().filter(|&&id| nature(id) == Nature::Good);
    assert!(
        good.count() * 20 < confirmed.read().len(),
        "kills should seldom be blamed on a good task: {dead:?}"
    );
}
