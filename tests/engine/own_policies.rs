//! What a user's own policy can do, and that none can get the ledger wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use futures_executor::block_on;
use ringpool::policy::*;
use ringpool::{Admission, BuildError, Handler, Loss, Options, Reason, State};

use crate::common::{Latch, Log, PATIENCE, wait_until};
use crate::rig::*;

/// A policy made of a closure.
struct OnFull<F>(F);

fn on_full<F: for<'a> Fn(Pending<'a, Task>) -> Verdict<'a, Task>>(decide: F) -> OnFull<F> {
    OnFull(decide)
}

impl<F> Policy<Task> for OnFull<F>
where
    F: for<'a> Fn(Pending<'a, Task>) -> Verdict<'a, Task> + Send + Sync + 'static,
{
    fn on_full<'a>(&self, task: Pending<'a, Task>) -> Verdict<'a, Task> {
        self.0(task)
    }
}

impl<F> Compose for OnFull<F> {}

fn full<P: Policy<Task>>(policy: P) -> Rig<P> {
    Rig::holding(sized(1, 1, 1).policy(policy), 0..2)
}

#[test]
fn it_is_asked_on_the_submitting_thread_with_the_task_and_its_options() {
    let asked = Log::new();
    let log = asked.clone();
    let policy = on_full(move |task| {
        log.push((
            task.task().id,
            task.reason(),
            task.options(),
            thread::current().id(),
        ));
        Err(task.because(Reason::Backlog))
    });
    let rig = Rig::holding(
        sized(1, 1, 1).priorities(2).deadlines(true).policy(policy),
        0..2,
    );
    let options = Options::new().priority(1).deadline(Instant::now() + HOUR);
    assert_eq!(rig.offer_with(2, options), Err((2, Reason::Backlog)));
    rig.shutdown();
    assert_eq!(rig.offer(3), Err((3, Reason::Closing)));
    assert_eq!(
        asked.items(),
        [(2, Reason::Saturated, options, thread::current().id())]
    );
}

#[test]
fn many_offers_of_one_task_are_one_submit_and_one_saturation() {
    let rig = full(on_full(|task| {
        let again = task.offer().or_else(Pending::offer);
        again
            .or_else(|task| task.offer_after(MS))
            .or_else(|task| task.wait(MS))
    }));
    assert_eq!(rig.offer(2), Err((2, Reason::Saturated)));
    let s = rig.finish().stats;
    assert_eq!((s.submitted, s.saturated, s.rejected), (3, 1, 1));
}

#[test]
fn it_can_wait_for_room() {
    let rig = full(on_full(|task| task.wait(Duration::MAX)));
    thread::scope(|scope| {
        let waiter = scope.spawn(|| rig.submit(rig.task(2)).unwrap());
        wait_until("it waits", || rig.stats().saturated == 1);
        rig.open();
        assert_eq!(waiter.join().unwrap(), Admission::Accepted);
    });
    assert_eq!(rig.finish().ran, [0, 1, 2]);
}

#[test]
fn a_shutdown_ends_a_wait_and_the_next_policy_does_not_get_the_task() {
    let waits: [for<'a> fn(Pending<'a, Task>) -> Verdict<'a, Task>; 2] = [
        |task| task.wait(PATIENCE),
        |task| task.offer_after(PATIENCE),
    ];
    for wait in waits {
        let rig = full(on_full(wait).or(on_full(|_| panic!("it was asked"))));
        thread::scope(|scope| {
            let waiter = scope.spawn(|| without_waiting(|| rig.offer(2)));
            wait_until("it waits", || rig.stats().saturated == 1);
            rig.shutdown();
            assert_eq!(waiter.join().unwrap(), Err((2, Reason::Closing)));
        });
    }
}

#[test]
fn nothing_settles_a_task_once_the_pool_has_closed() {
    let (closed, other) = (Latch::default(), Rig::new(sized(1, 1, 1)));
    let (wait, target) = (closed.clone(), other.submitter());
    let rig = full(on_full(move |task| {
        wait.wait();
        task.run(drop)
            .or_else(|task| task.because(Reason::Saturated).discard())
            .or_else(Pending::evict_oldest)
            .or_else(|task| task.forward(&target))
            .or_else(|task| task.defer(|_| Ok(())))
    }));
    thread::scope(|scope| {
        let late = scope.spawn(|| rig.offer(2));
        wait_until("it is asked", || rig.stats().saturated == 1);
        rig.shutdown();
        closed.open();
        assert_eq!(late.join().unwrap(), Err((2, Reason::Closing)));
    });
    assert_eq!(rig.finish().lost, []);
}

#[test]
fn a_policy_that_panics_has_its_task_reported() {
    let rig = full(on_full(|_| panic!("the policy fails")));
    catch_unwind(AssertUnwindSafe(|| rig.offer(2))).unwrap_err();
    assert_eq!(rig.finish().lost, [(2, Loss::Discarded)]);
}

#[test]
fn or_passes_on_only_what_is_handed_back() {
    let evens = on_full(|task| match task.task().id % 2 {
        0 => task.run(drop),
        _ => Err(task),
    });
    let boxed: Box<dyn Policy<Task>> = Box::new(Abort.or(evens));
    let rig = full(boxed.or(Discard));
    assert_eq!(rig.offer(2), Ok(Admission::RanInCaller));
    assert_eq!(rig.offer(3), Ok(Admission::Discarded));
}

#[test]
fn a_forwarded_task_is_on_both_ledgers_and_the_targets_policy_is_not_asked() {
    let spare = Rig::new(sized(1, 1, 0).policy(Discard));
    let target = spare.submitter();
    let rig = full(on_full(move |task| task.forward(&target)));
    assert_eq!(rig.offer(2), Ok(Admission::Forwarded));
    assert_eq!(rig.offer(3), Err((3, Reason::Saturated)));
    spare.expect_submits(2);
    let end = spare.finish();
    assert_eq!(
        (end.ran, end.lost, end.stats.rejected),
        (vec![2], vec![], 1)
    );
    // The target is closing, and this pool is not.
    assert_eq!(rig.offer(4), Err((4, Reason::Saturated)));
    assert_eq!(rig.finish().stats.forwarded, 1);
}

/// Bars odd tasks. It tries to get them in all the same, and then runs them.
struct NoOdds;

impl Policy<Task> for NoOdds {
    fn screen(&self, task: &Task) -> Result<(), Reason> {
        if task.id % 2 == 1 {
            Err(Reason::BreakerOpen)
        } else {
            Ok(())
        }
    }

    fn on_full<'a>(&self, task: Pending<'a, Task>) -> Verdict<'a, Task> {
        assert_eq!(task.reason(), Reason::BreakerOpen);
        let barred = task.offer().or_else(Pending::evict_oldest);
        barred
            .or_else(|task| task.wait(PATIENCE))
            .or_else(|task| task.run(drop))
    }
}

#[test]
fn a_screen_applies_to_every_way_of_submitting() {
    let boxed: Box<dyn Policy<Task>> = Box::new(NoOdds);
    let rig = Rig::new(sized(1, 1, 8).policy(Abort.or(boxed)));
    let refused = [
        rig.try_submit(rig.task(1)).unwrap_err(),
        rig.submit_timeout(rig.task(1), PATIENCE).unwrap_err(),
        block_on(rig.submit_async(rig.task(1))).unwrap_err(),
        rig.submit_batch(&mut (0..4).map(|id| rig.task(id)))
            .1
            .unwrap(),
    ];
    assert_eq!(refused.map(refusal), [(1, Reason::BreakerOpen); 4]);
    assert_eq!(rig.offer(1), Ok(Admission::RanInCaller));
    assert_eq!(
        rig.offer_with(1, Options::new()),
        Ok(Admission::RanInCaller)
    );
    rig.shutdown();
    assert_eq!(rig.offer(1), Err((1, Reason::Closing)));
    assert_eq!(
        rig.try_submit(rig.task(1)).map_err(refusal),
        Err((1, Reason::Closing))
    );
    let end = rig.finish();
    assert_eq!((end.ran, end.stats.saturated), (vec![0], 0));
}

/// Defers up to two tasks, and leaves them and its link for the test to deal with.
struct Shelf<T> {
    tasks: Arc<Mutex<Vec<T>>>,
    link: Arc<Mutex<Option<Link<T>>>>,
    closes: Log<()>,
}

impl<T> Shelf<T> {
    /// The policy, and the test's view of it.
    fn pair() -> (Self, Self) {
        let (tasks, link, closes) = (Arc::default(), Arc::default(), Log::new());
        let view = Self {
            tasks: Arc::clone(&tasks),
            link: Arc::clone(&link),
            closes: closes.clone(),
        };
        (
            Self {
                tasks,
                link,
                closes,
            },
            view,
        )
    }

    fn take_link(&self) -> Link<T> {
        self.link.lock().unwrap().take().unwrap()
    }

    fn take_task(&self) -> T {
        self.tasks.lock().unwrap().remove(0)
    }
}

impl<T: Send + 'static> Policy<T> for Shelf<T> {
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        task.defer(|task| {
            let mut tasks = self.tasks.lock().unwrap();
            if tasks.len() == 2 {
                return Err((task, Reason::SpillFull));
            }
            tasks.push(task);
            Ok(())
        })
    }

    fn wants_receipts(&self) -> bool {
        true
    }

    fn attach(&mut self, link: &Link<T>) -> Result<(), BuildError> {
        *self.link.lock().unwrap() = Some(link.clone());
        Ok(())
    }

    fn on_close(&self) {
        self.closes.push(());
        self.link.lock().unwrap().take();
    }

    fn report(&self, figures: &mut Vec<Figure>) {
        let held = self.tasks.lock().unwrap().len() as u64;
        figures.push(Figure::gauge("shelf", "held", "Tasks on the shelf.", held));
    }
}

#[test]
fn a_deferred_task_is_replayed_or_reported_and_termination_waits_for_the_link() {
    let (policy, shelf) = Shelf::pair();
    let rig = full(Abort.or(Box::new(policy) as Box<dyn Policy<Task>>));
    let link = shelf.take_link();
    assert_eq!([rig.offer(2), rig.offer(3)], [Ok(Admission::Deferred); 2]);
    assert_eq!(rig.offer(4), Err((4, Reason::SpillFull)));
    assert_eq!(link.remote().figures()[0].value, 2);

    let replay = |task, wait| link.replay(task, Options::new(), None, wait);
    let refused = replay(shelf.take_task(), MS).unwrap_err();
    assert_eq!(refused.reason(), Reason::Saturated);
    rig.open();
    replay(refused.into_inner(), Duration::MAX).unwrap();

    rig.shutdown();
    rig.shutdown();
    wait_until("the worker has left", || rig.stats().workers == 0);
    assert!(!rig.await_termination(5 * MS));
    let refused = replay(shelf.take_task(), Duration::MAX).unwrap_err();
    assert_eq!(refused.reason(), Reason::Closing);
    link.lose(refused.into_inner(), Loss::Closing);
    drop(link);

    let Endings {
        ran,
        lost,
        stats: s,
    } = rig.finish();
    assert_eq!((ran, lost), (vec![0, 1, 2], vec![(3, Loss::Closing)]));
    assert_eq!((s.deferred, s.replayed, s.deferred_lost), (2, 1, 1));
    assert_eq!((s.submitted, s.saturated, shelf.closes.len()), (5, 3, 1));
}

#[test]
fn on_close_follows_the_last_defer() {
    for _ in 0..50 {
        let (policy, shelf) = Shelf::pair();
        let rig = full(policy);
        let at_close = thread::scope(|scope| {
            scope.spawn(|| (2..4).for_each(|id| _ = rig.offer(id)));
            thread::yield_now();
            rig.shutdown();
            wait_until("it has closed", || shelf.closes.len() == 1);
            std::mem::take(&mut *shelf.tasks.lock().unwrap()).len()
        });
        assert_eq!(rig.finish().stats.deferred, at_close as u64);
    }
}

/// Fails in `attach` or, failing that, in `on_close`.
struct Faulty(fn() -> Result<(), BuildError>);

impl Compose for Faulty {}
impl<T> Compose for Shelf<T> {}

impl<T> Policy<T> for Faulty {
    fn on_full<'a>(&self, task: Pending<'a, T>) -> Verdict<'a, T> {
        Err(task)
    }

    fn attach(&mut self, _: &Link<T>) -> Result<(), BuildError> {
        self.0()
    }

    fn on_close(&self) {
        panic!("closing fails");
    }
}

#[test]
fn a_policy_that_fails_to_attach_fails_the_build_and_the_others_are_closed() {
    let refuses = Faulty(|| Err(BuildError::new("limit", 0, "no limit given")));
    for faulty in [refuses, Faulty(|| panic!("no limit given"))] {
        let (policy, shelf) = Shelf::pair();
        let error = sized(1, 1, 1)
            .policy(policy.or(faulty))
            .build()
            .unwrap_err();
        assert!(error.to_string().contains("no limit given"), "{error}");
        assert_eq!(shelf.closes.len(), 1);
    }
}

#[test]
fn an_on_close_that_panics_does_not_hold_up_termination() {
    let (policy, shelf) = Shelf::pair();
    let pool = sized(1, 1, 1)
        .policy(Faulty(|| Ok(())).or(policy))
        .build()
        .unwrap();
    _ = pool.shutdown_now();
    assert_eq!((terminate(&pool).hook_panics, shelf.closes.len()), (1, 1));
    assert_eq!(pool.state(), State::Terminated);
}

/// What a task asks of a [`Writer`].
enum Order {
    Write,
    Hold(Latch),
    Panic,
    SpoilBatch,
}

struct Writer {
    spoiled: bool,
}

impl Handler<Order> for Writer {
    fn handle(&mut self, order: Order) {
        match order {
            Order::Write => {}
            Order::Hold(latch) => latch.wait(),
            Order::Panic => panic!("bad order"),
            Order::SpoilBatch => self.spoiled = true,
        }
    }

    fn end_of_batch(&mut self) {
        assert!(!self.spoiled, "disk full");
    }
}

/// Replays `orders` as one batch into a queue of 3, calls `then` before any runs, and returns each
/// one's ending.
fn receipts<H: Handler<Order> + 'static>(
    handler: fn() -> H,
    orders: Vec<Order>,
    then: impl FnOnce(&ringpool::Pool<Order, Or<DiscardOldest, Shelf<Order>>>),
) -> Vec<Ending> {
    let (policy, shelf) = Shelf::pair();
    let builder = sized(1, 1, 3).policy(DiscardOldest.or(policy));
    let pool = builder.build_with(move |_| handler()).unwrap();
    let (link, latch, signed) = (shelf.take_link(), Latch::default(), Log::new());
    pool.submit(Order::Hold(latch.clone())).unwrap();
    wait_until("it is held", || pool.stats().queued == 0);
    let count = orders.len();
    for (n, order) in orders.into_iter().enumerate() {
        let log = signed.clone();
        let receipt = Receipt::new(move |ending| log.push((n, ending)));
        drop(link.replay(order, Options::new(), Some(receipt), Duration::ZERO));
    }
    then(&pool);
    latch.open();
    wait_until("every receipt is signed", || signed.len() == count);
    drop(link);
    terminate(&pool);
    let mut signed = signed.items();
    signed.sort_by_key(|&(n, _)| n);
    signed.into_iter().map(|(_, ending)| ending).collect()
}

fn writer() -> Writer {
    Writer { spoiled: false }
}

#[test]
fn a_receipt_says_completed_only_if_the_batch_was_written() {
    use Ending::{Completed, Panicked, Unfinished};
    use Order::{Panic, SpoilBatch, Write};
    let (bad, full) = (
        || Panicked("bad order".into()),
        || Ending::BatchPanicked("disk full".into()),
    );
    assert_eq!(
        receipts(writer, vec![Write, Write], |_| {}),
        [Completed, Completed]
    );
    assert_eq!(
        receipts(writer, vec![Write, SpoilBatch], |_| {}),
        [full(), full()]
    );
    let endings = receipts(writer, vec![Write, Panic, Write], |_| {});
    assert_eq!(endings, [Unfinished, bad(), Completed]);

    // A closure has no batch to lose.
    let closure = || |order| writer().handle(order);
    let endings = receipts(closure, vec![Write, Panic, Write], |_| {});
    assert_eq!(endings, [Completed, bad(), Completed]);
}

#[test]
fn a_receipt_says_why_its_task_never_began() {
    use Ending::{Completed, Unfinished};
    let four = || Vec::from_iter((0..4).map(|_| Order::Write));
    let endings = receipts(writer, four(), |pool| drop(pool.submit(Order::Write)));
    assert_eq!(
        endings,
        [
            Ending::Lost(Loss::Evicted),
            Completed,
            Completed,
            Unfinished
        ]
    );
    let endings = receipts(writer, four(), |pool| drop(pool.shutdown_now()));
    assert_eq!(endings, vec![Unfinished; 4]);
}

#[test]
fn a_receipt_that_panics_is_contained() {
    let (policy, shelf) = Shelf::pair();
    let rig = Rig::new(sized(1, 1, 1).policy(policy));
    let receipt = Receipt::new(|_| panic!("the receipt fails"));
    let replayed = shelf
        .take_link()
        .replay(rig.task(0), Options::new(), Some(receipt), HOUR);
    replayed.unwrap();
    rig.expect_submits(0);
    let s = rig.finish().stats;
    assert_eq!((s.completed, s.hook_panics), (1, 1));
}
