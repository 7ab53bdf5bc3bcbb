//! A store that stalls, fails or panics, user code that panics, and bad settings.

use std::sync::atomic::{AtomicIsize, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use ringpool::policy::{Compose, Discard};
use ringpool::spill::store::{Record, Store};
use ringpool::spill::{DeadLetter, Error, ErrorKind, KeyState, Mode, Spill, fallible};
use ringpool::{Admission, Loss, Pool, Reason, Submitter};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::backend::{Backend, File};
use crate::common::{PATIENCE, wait_until};
use crate::flaky::{self, Call, Flaky};
use crate::rig::{Order, Rig, order, spill, wait_until_done};

type Fault = fn() -> Result<(), Error>;

const NONE: Fault = || Ok(());
const DOWN: Fault = || Err(Error::new(ErrorKind::Unavailable, "the cable is out"));

/// A rig whose store runs a fault before each write. Holding the lock stalls it.
fn faulty(file: &File, configure: fn(Spill<Order>) -> Spill<Order>) -> (Rig, Arc<Mutex<Fault>>) {
    let fault = Arc::new(Mutex::new(NONE));
    let current = Arc::clone(&fault);
    let store = Flaky::new(file.open(), move |call| {
        let fault = (call != Call::Claim).then(|| *current.lock().unwrap())?;
        fault().err().map(flaky::Fault::Fails)
    });
    let spill = spill(store).mode(Mode::Always);
    (Rig::paused(configure(spill)), fault)
}

#[test]
fn a_stalled_store_fills_the_staging_ring_and_never_blocks_a_submit() {
    let file = File::new();
    let (rig, fault) = faulty(&file, |spill| spill.staging(4));
    let stall = fault.lock().unwrap();
    let mut taken = 0;
    wait_until("the ring is full behind a stalled group", || {
        taken += u32::from(rig.pool.submit(order(taken)).is_ok());
        taken > 4 && rig.figure("staged") == 4 && rig.figure("refused") > 0
    });
    for timeout in [Duration::ZERO, Duration::from_millis(20)] {
        assert_eq!(
            rig.handle.wait_durable(timeout).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
    }
    drop(stall);
    rig.handle.wait_durable(Duration::MAX).unwrap();
    assert_eq!(rig.handle.usage().unwrap().pending, u64::from(taken));
}

#[test]
fn a_failing_store_keeps_staged_tasks_and_hands_new_ones_back() {
    let cases: [(Fault, _, _); 3] = [
        (DOWN, Reason::SpillFailed, "the cable is out"),
        (
            || Err(Error::new(ErrorKind::Full, "no space")),
            Reason::SpillFull,
            "no space",
        ),
        (|| panic!("a bug"), Reason::SpillFailed, "panicked: a bug"),
    ];
    for (failure, reason, words) in cases {
        let file = File::new();
        let (rig, fault) = faulty(&file, |spill| spill);
        *fault.lock().unwrap() = failure;
        rig.pool.submit(order(1)).unwrap();
        wait_until("the failure shows", || rig.figure("store_failing") == 1);
        rig.assert_refuses(order(2), reason);
        assert!(
            rig.handle
                .store_error()
                .unwrap()
                .to_string()
                .contains(words)
        );
        let error = rig.handle.wait_durable(Duration::ZERO).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");

        *fault.lock().unwrap() = NONE;
        rig.resume();
        wait_until("it recovers", || rig.pool.submit(order(2)).is_ok());
        wait_until("both run", || rig.started() == [1, 2]);
    }
}

#[test]
fn a_failed_acknowledgement_is_repeated_without_running_the_task_again() {
    let file = File::new();
    let (rig, fault) = faulty(&file, |spill| spill);
    rig.store([1]);
    *fault.lock().unwrap() = DOWN;
    rig.resume();
    wait_until("it has failed twice", || rig.figure("store_errors") >= 2);
    *fault.lock().unwrap() = NONE;
    rig.await_drained();
    assert_eq!(rig.started(), [1]);
}

#[test]
fn closing_on_a_dead_store_reports_what_was_staged() {
    let file = File::new();
    let (rig, fault) = faulty(&file, |spill| spill);
    rig.store([1]);
    let mut stall = fault.lock().unwrap();
    rig.pool.submit(order(2)).unwrap();
    rig.pool.submit(order(3)).unwrap();
    *stall = DOWN;
    drop(stall);

    rig.finish();
    assert_eq!(
        rig.seen(|seen| seen.losses.clone()),
        [(2, Loss::SpillFailed), (3, Loss::SpillFailed)]
    );
    let error = rig.handle.wait_durable(Duration::MAX).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Lost && error.to_string().contains("cable"),
        "{error}"
    );
    assert_eq!(rig.state(1), KeyState::Pending { attempts: 0 });
}

/// A task that panics in one chosen place, and counts how many of it are alive.
#[derive(Debug)]
struct Trap(u8, AtomicU32);

static ALIVE: AtomicIsize = AtomicIsize::new(0);

impl Trap {
    const MEASURE: u8 = 0;
    const ENCODE: u8 = 1;
    const KEY: u8 = 2;
    const DECODE: u8 = 3;
    const DROP: u8 = 4;
    const NOWHERE: u8 = 5;

    fn new(place: u8) -> Self {
        ALIVE.fetch_add(1, SeqCst);
        Self(place, AtomicU32::new(0))
    }
}

impl Serialize for Trap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let pass = self.1.fetch_add(1, SeqCst);
        assert!(!matches!(
            (self.0, pass),
            (Self::MEASURE, 0) | (Self::ENCODE, 1)
        ));
        serializer.serialize_u8(self.0)
    }
}

impl<'de> Deserialize<'de> for Trap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let place = u8::deserialize(deserializer)?;
        assert!(place != Self::DECODE, "bad decoder");
        Ok(Self::new(place))
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        ALIVE.fetch_sub(1, SeqCst);
        // Only the submitted one has been serialised.
        assert!(self.0 != Self::DROP || *self.1.get_mut() == 0);
    }
}

#[test]
fn panics_in_user_code_are_contained() {
    let file = File::new();
    let key = |trap: &Trap| Some(trap.0).filter(|&place| place != Trap::KEY).unwrap();
    let mut store = file.open();
    store.append(&[Record::new("damaged", [])]).unwrap();
    let spill = Spill::new(store, key)
        .mode(Mode::Always)
        .on_dead_letter(|_| panic!("bad hook"));
    let handle = spill.handle();
    let endings = Arc::new(Mutex::new(Vec::new()));
    let (lost, ran) = (endings.clone(), endings.clone());
    let pool = Pool::builder("traps")
        .workers(1)
        .capacity(4)
        .policy(spill)
        .on_loss(move |trap: Trap, why| lost.lock().unwrap().push((trap.0, Err(why))))
        .build_with(move |_| {
            let ran = ran.clone();
            move |trap: Trap| ran.lock().unwrap().push((trap.0, Ok(())))
        })
        .unwrap();

    assert_eq!(
        pool.submit(Trap::new(Trap::MEASURE)).unwrap_err().reason(),
        Reason::SpillFailed
    );
    for place in Trap::ENCODE..=Trap::NOWHERE {
        assert_eq!(pool.submit(Trap::new(place)).unwrap(), Admission::Deferred);
    }
    let error = handle.wait_durable(PATIENCE).unwrap_err();
    assert!(
        error.to_string().contains("panicked: bad decoder"),
        "{error}"
    );
    wait_until("the store is drained", || {
        handle.usage().unwrap().pending == 0
    });
    pool.shutdown();
    assert!(pool.await_termination(PATIENCE));

    let expected = [
        (Trap::ENCODE, Err(Loss::SpillFailed)),
        (Trap::DECODE, Err(Loss::SpillFailed)),
        (Trap::KEY, Ok(())),
        (Trap::DROP, Ok(())),
        (Trap::NOWHERE, Ok(())),
    ];
    assert_eq!(*endings.lock().unwrap(), expected);
    let panics = pool
        .remote()
        .figures()
        .into_iter()
        .find(|figure| figure.name == "hook_panics");
    assert_eq!(
        panics.unwrap().value,
        3,
        "the key, the destructor and the hook"
    );
    assert_eq!(ALIVE.load(SeqCst), 0);
}

#[test]
fn a_long_error_is_cut_between_characters() {
    let file = File::new();
    let spill = spill(file.open()).mode(Mode::Always).max_attempts(1);
    let rig = Rig::start(spill, false, |_, _| Err("单".repeat(10_000)));
    rig.store([1]);
    rig.await_drained();
    assert_eq!(
        rig.state(1),
        KeyState::Dead(DeadLetter::new("1", 1, "单".repeat(4096 / 3)))
    );
}

#[test]
fn removing_a_dead_letter_frees_its_key_and_quota() {
    let file = File::new();
    let spill = spill(file.open())
        .mode(Mode::Always)
        .max_attempts(1)
        .quota(100);
    let rig = Rig::start(spill, false, |_, attempt| {
        (attempt > 1).then_some(()).ok_or_else(|| "no".into())
    });
    rig.store([1]);
    rig.await_drained();
    rig.assert_refuses(order(1), Reason::SpillFull);
    assert!(rig.handle.remove_dead_letter("1").unwrap());
    rig.store([1]);
    wait_until_done(&rig.handle, "1");
}

#[test]
fn a_failure_does_not_rerun_the_rest_of_its_batch() {
    let file = File::new();
    let spill = spill(file.open()).mode(Mode::Always).max_attempts(1);
    let handle = spill.handle();
    let pool = Pool::builder("orders")
        .workers(1)
        .capacity(64)
        .policy(spill);
    let pool = pool.build_with(|_| {
        fallible(|order: Order| if order.id % 5 == 4 { Err("no") } else { Ok(()) })
    });
    let pool = pool.unwrap();
    for id in 0..200 {
        pool.submit(order(id)).unwrap();
    }
    handle.wait_durable(PATIENCE).unwrap();
    wait_until("the store is drained", || {
        handle.usage().unwrap().pending == 0
    });
    assert_eq!(
        (pool.stats().replayed, handle.usage().unwrap().dead),
        (200, 40)
    );
}

#[test]
fn the_next_policy_gets_what_the_spill_hands_back() {
    let file = File::new();
    let spill = spill(file.open()).mode(Mode::Always).max_task_size(2);
    let builder = Pool::builder("orders")
        .capacity(1)
        .policy(spill.or(Discard));
    let pool = builder.build_with(|_| |_: Order| {}).unwrap();
    let long = Order {
        id: 2,
        note: "too long".into(),
    };
    assert_eq!(pool.submit(order(1)).unwrap(), Admission::Deferred);
    assert_eq!(pool.submit(long).unwrap(), Admission::Discarded);
}

#[test]
fn a_hook_cannot_make_the_writer_wait_for_itself() {
    let file = File::new();
    let spill = spill(file.open()).mode(Mode::Always);
    let handle = spill.handle();
    let submitter = Arc::new(OnceLock::<Submitter<Order, Spill<Order>>>::new());
    let (again, (sender, waits)) = (Arc::downgrade(&submitter), mpsc::channel());
    let pool = Pool::builder("orders")
        .capacity(1)
        .policy(spill)
        .on_loss(move |_, _| {
            again
                .upgrade()
                .unwrap()
                .get()
                .unwrap()
                .submit(order(2))
                .unwrap();
            sender.send(handle.wait_durable(PATIENCE)).unwrap();
        })
        .build_with(|_| |_: Order| {})
        .unwrap();
    submitter.set(pool.submitter()).unwrap();
    for _ in 0..2 {
        pool.submit(order(1)).unwrap();
    }
    let error = waits.recv().unwrap().unwrap_err();
    assert!(error.to_string().contains("wait for itself"), "{error}");
}

#[test]
fn a_bad_setting_is_named_and_the_store_is_closed() {
    let file = File::new();
    type Configure = fn(Spill<Order>) -> Spill<Order>;
    let cases: [(&str, Configure); 8] = [
        ("staging", |spill| spill.staging(0)),
        ("staging", |spill| spill.staging(usize::MAX)),
        ("quota", |spill| spill.quota(0)),
        ("max_task_size", |spill| spill.max_task_size(0)),
        ("max_task_size", |spill| spill.max_task_size(usize::MAX)),
        ("in_flight", |spill| spill.in_flight(0)),
        ("in_flight", |spill| spill.in_flight(usize::MAX)),
        ("max_attempts", |spill| spill.max_attempts(0)),
    ];
    for (name, configure) in cases {
        let builder = Pool::builder("orders")
            .capacity(1)
            .policy(configure(spill(file.open())));
        assert_eq!(
            builder.build_with(|_| |_: Order| {}).unwrap_err().setting(),
            name
        );
    }
}

#[test]
fn the_store_is_closed_when_the_pool_terminates_or_fails_to_start() {
    let file = File::new();
    let builder = || {
        Pool::builder("orders")
            .capacity(1)
            .policy(spill(file.open()))
    };
    builder()
        .pin([999])
        .build_with(|_| |_: Order| {})
        .unwrap_err();

    let pool = builder().build_with(|_| |_: Order| {}).unwrap();
    pool.shutdown();
    assert!(pool.await_termination(PATIENCE));
    file.open();
}
