//! The spill beside other policies, and in a pool that weighs tasks or drops stale ones.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use ringpool::policy::{
    Backoff, Block, Compose, Link, Or, Pending, Policy, RetryLater, Route, Sample, Verdict,
};
use ringpool::spill::{ErrorKind, Handle, KeyState, Mode, Spill};
use ringpool::{Admission, BuildError, Pool, Reason, Submitter};

use crate::backend::{Backend, File};
use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::rig::{Order, order, spill, store_only};

on_both_stores!(
    a_submitter_waits_for_room_in_the_spill,
    a_task_that_the_pool_can_never_take_is_refused_or_becomes_a_dead_letter,
);

/// A quota for one small order.
fn tiny(backend: &impl Backend) -> (Spill<Order>, Handle) {
    let spill = spill(backend.open()).mode(Mode::Always).quota(2 + 64);
    let handle = spill.handle();
    (spill, handle)
}

fn held_pool<P: Policy<Order>>(policy: P, latch: &Latch) -> Pool<Order, P> {
    let latch = latch.clone();
    let pool = Pool::single("orders", 1)
        .policy(policy)
        .build_with(move |_| {
            let latch = latch.clone();
            move |_: Order| latch.wait()
        });
    pool.unwrap()
}

fn await_refusals<P: Policy<Order>>(pool: &Pool<Order, P>, count: u64) {
    wait_until("the spill has handed it on", || {
        let figures = pool.remote().figures();
        figures
            .iter()
            .any(|figure| figure.name == "refused" && figure.value == count)
    });
}

fn a_submitter_waits_for_room_in_the_spill(backend: &impl Backend) {
    let ((spill, handle), latch) = (tiny(backend), Latch::default());
    let pool = held_pool(spill.or(Block::up_to(PATIENCE)), &latch);
    pool.submit(order(0)).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            (1..20)
                .map(|id| pool.submit(order(id)).unwrap())
                .collect::<Vec<_>>()
        });
        await_refusals(&pool, 1);
        latch.open();
        assert_eq!(waiter.join().unwrap(), [Admission::Deferred; 19]);
    });
    handle.wait_durable(PATIENCE).unwrap();
    wait_until("all run", || pool.stats().completed == 20);
}

#[test]
fn code_on_the_replay_thread_does_not_wait_for_room_that_only_replay_can_make() {
    let (file, answers) = (File::new(), Log::new());
    let own = Arc::new(OnceLock::<Submitter<Order, Or<Spill<Order>, Block>>>::new());
    let (again, log) = (Arc::downgrade(&own), answers.clone());
    let weigh = move |task: &Order| {
        if task.id == 0 && thread::current().name() == Some("orders-replay") {
            let submitted = again.upgrade().unwrap().get().unwrap().submit(order(1));
            log.push(submitted.map_err(|refused| refused.reason()));
        }
        1
    };
    let policy = tiny(&file).0.or(Block::up_to(Duration::MAX));
    let builder = Pool::single("orders", 1).max_bytes(1, weigh).policy(policy);
    let pool = builder.build_with(|_| drop).unwrap();
    own.set(pool.submitter()).unwrap();
    pool.submit(order(0)).unwrap();
    wait_until("it has run", || pool.stats().completed == 1);
    assert_eq!(answers.items(), [Err(Reason::SpillFull)]);
}

#[test]
fn a_wait_for_the_spill_ends_at_its_time_limit() {
    let (file, latch, limit) = (File::new(), Latch::default(), Duration::from_millis(120));
    let pool = held_pool(tiny(&file).0.or(Block::up_to(limit)), &latch);
    pool.submit(order(0)).unwrap();
    let start = Instant::now();
    assert_eq!(
        pool.submit(order(1)).unwrap_err().reason(),
        Reason::SpillFull
    );
    assert!(start.elapsed() >= limit);
    latch.open();
}

#[test]
fn an_endless_wait_ends_at_a_shutdown_and_never_starts_for_a_task_that_cannot_fit() {
    let (file, latch) = (File::new(), Latch::default());
    let pool = held_pool(tiny(&file).0.or(Block::up_to(Duration::MAX)), &latch);
    let note = "over the whole quota".into();
    assert_eq!(
        pool.submit(Order { id: 9, note }).unwrap_err().reason(),
        Reason::SpillFull
    );

    pool.submit(order(0)).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| pool.submit(order(1)).unwrap_err().reason());
        await_refusals(&pool, 2);
        pool.shutdown();
        assert_eq!(waiter.join().unwrap(), Reason::Closing);
    });
    latch.open();
}

#[test]
fn a_worker_does_not_wait_for_the_room_that_its_own_task_takes() {
    let file = File::new();
    let submitter = Arc::new(OnceLock::<Submitter<Order, Or<Spill<Order>, Block>>>::new());
    let (again, (sender, refusals)) = (Arc::downgrade(&submitter), mpsc::channel());
    let policy = tiny(&file).0.or(Block::up_to(Duration::MAX));
    let pool = Pool::single("orders", 1)
        .policy(policy)
        .build_with(move |_| {
            let (again, sender) = (again.clone(), sender.clone());
            move |_: Order| {
                let refusal = again.upgrade().unwrap().get().unwrap().submit(order(1));
                sender.send(refusal.unwrap_err().reason()).unwrap();
            }
        });
    let pool = pool.unwrap();
    submitter.set(pool.submitter()).unwrap();
    pool.submit(order(0)).unwrap();
    assert_eq!(refusals.recv_timeout(PATIENCE), Ok(Reason::SpillFull));
}

/// Passes on only what a policy had in the first release.
struct Wrapper(Spill<Order>);

impl Compose for Wrapper {}

impl Policy<Order> for Wrapper {
    fn on_full<'a>(&self, task: Pending<'a, Order>) -> Verdict<'a, Order> {
        self.0.on_full(task)
    }
    fn screen(&self, task: &Order) -> Result<(), Reason> {
        self.0.screen(task)
    }
    fn wants_receipts(&self) -> bool {
        self.0.wants_receipts()
    }
    fn attach(&mut self, link: &Link<Order>) -> Result<(), BuildError> {
        self.0.attach(link)
    }
    fn on_close(&self) {
        self.0.on_close();
    }
}

#[test]
fn both_spills_of_a_chain_learn_of_a_task_in_memory() {
    let (files, latch) = ([File::new(), File::new()], Latch::default());
    let [(first, one), (second, other)] = files.each_ref().map(tiny);
    let later = RetryLater::new(1, Backoff::fixed(PATIENCE), 8);
    let pool = held_pool(first.or(second).or(later), &latch);
    (0..3).for_each(|id| _ = pool.submit(order(id)).unwrap());
    let answers = [one, other].map(|handle| handle.wait_durable(PATIENCE).map_err(|e| e.kind()));
    assert_eq!(answers, [Err(ErrorKind::Lost); 2]);
    latch.open();
}

#[test]
fn wait_durable_never_vouches_for_a_task_that_another_policy_deferred() {
    fn later() -> RetryLater<Order> {
        RetryLater::new(1, Backoff::fixed(PATIENCE), 8)
    }
    fn is_second(order: &Order) -> bool {
        order.id == 1
    }
    type Chain = fn(Spill<Order>) -> Box<dyn Policy<Order>>;
    let chains: [Chain; 4] = [
        |spill| Box::new(spill.or(later())),
        |spill| Box::new(Wrapper(spill).or(later())),
        |spill| Box::new(Route::when(is_second, later()).or(spill)),
        |spill| {
            Box::new(Route::when(|_: &Order| true, Sample::one_in(1).keep_by(spill)).or(later()))
        },
    ];
    for chain in chains {
        let (file, latch) = (File::new(), Latch::default());
        let (spill, handle) = tiny(&file);
        let pool = held_pool(chain(spill), &latch);
        assert_eq!(pool.submit(order(0)).unwrap(), Admission::Deferred);
        handle.wait_durable(PATIENCE).unwrap();

        assert_eq!(pool.submit(order(1)).unwrap(), Admission::Deferred);
        assert_eq!(
            handle.wait_durable(PATIENCE).unwrap_err().kind(),
            ErrorKind::Lost
        );
        assert_eq!(handle.state("1").unwrap(), KeyState::Unknown);
        latch.open();
    }
}

#[test]
fn a_second_spill_takes_what_the_first_cannot() {
    let (files, latch) = ([File::new(), File::new()], Latch::default());
    let [(first, one), (second, other)] = files.each_ref().map(tiny);
    let pool = held_pool(first.or(second), &latch);
    (0..2).for_each(|id| _ = pool.submit(order(id)).unwrap());
    for handle in [one, other] {
        handle.wait_durable(PATIENCE).unwrap();
        assert_eq!(handle.usage().unwrap().pending, 1);
    }
    latch.open();
}

fn a_task_that_the_pool_can_never_take_is_refused_or_becomes_a_dead_letter(backend: &impl Backend) {
    store_only(spill(backend.open()), [100, 101, 7].map(order));
    let spill = spill(backend.open()).mode(Mode::Always);
    let (handle, ran) = (spill.handle(), Log::new());
    let weigh = |order: &Order| {
        assert_ne!(order.id, 7, "it cannot be weighed");
        order.id as usize
    };
    let log = ran.clone();
    let builder = Pool::single("orders", 8)
        .max_bytes(100, weigh)
        .policy(spill);
    let pool = builder.build_with(move |_| {
        let log = log.clone();
        move |order: Order| log.push(order.id)
    });
    let pool = pool.unwrap();
    let refusals = [102, 7].map(|id| pool.submit(order(id)).map_err(|refused| refused.reason()));
    assert_eq!(refusals, [Reason::TooLarge, Reason::HookPanicked].map(Err));

    wait_until("the store is drained", || {
        handle.usage().unwrap().pending == 0
    });
    assert_eq!(ran.items(), [100]);
    let letters = handle.dead_letters(None, 9).unwrap();
    let letters = Vec::from_iter(letters.iter().map(|letter| (&*letter.key, &*letter.error)));
    assert_eq!(
        letters,
        [
            ("101", "it weighs more than this pool's `max_bytes`"),
            ("7", "the function given to `max_bytes` panicked on it"),
        ]
    );
}
