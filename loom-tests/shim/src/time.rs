//! A clock that stands still until a model moves it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use loom::thread::ThreadId;

use crate::model;
use crate::thread::{self, Thread};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Default)]
struct Clock {
    elapsed: Duration,
    alarms: Vec<(ThreadId, Thread, Duration)>,
    /// Touched at each use of a clock that will move, so that loom sees the uses race.
    spot: Option<Rc<loom::sync::Condvar>>,
}

std::thread_local! {
    static CLOCK: RefCell<Clock> = RefCell::default();
}

loom::thread_local! {
    static LAST_READING: Cell<Duration> = Cell::default();
}

pub(crate) fn reset() {
    CLOCK.take();
}

/// Lets this model call [`advance`]. Each reading of the clock then costs executions.
pub fn will_advance() {
    CLOCK.with_borrow_mut(|clock| clock.spot = Some(Rc::default()));
}

pub(crate) fn look() -> Duration {
    if let Some(spot) = CLOCK.with_borrow(|clock| clock.spot.clone()) {
        spot.notify_one();
    }
    CLOCK.with_borrow(|clock| clock.elapsed)
}

pub fn now() -> Instant {
    let elapsed = look();
    LAST_READING.with(|last| last.set(elapsed));
    *ORIGIN + elapsed
}

pub fn epoch() -> Instant {
    *ORIGIN
}

pub fn rough_nanos() -> u64 {
    (now() - epoch()).as_nanos() as u64
}

/// What a timeout counts from. Otherwise a jump just before a park would put its end out of reach.
pub(crate) fn last_reading() -> Duration {
    LAST_READING.with(Cell::get)
}

/// Has this thread resumed at `deadline`, unless that has passed.
pub(crate) fn set_alarm(deadline: Duration) -> bool {
    let alarm = (loom::thread::current().id(), thread::current(), deadline);
    CLOCK.with_borrow_mut(|clock| {
        clock.alarms.push(alarm);
        deadline > clock.elapsed
    })
}

pub(crate) fn clear_alarm() {
    let own = loom::thread::current().id();
    CLOCK.with_borrow_mut(|clock| clock.alarms.retain(|alarm| alarm.0 != own));
}

pub fn advance(span: Duration) {
    look();
    model::note_progress();
    CLOCK.with_borrow_mut(|clock| {
        assert!(clock.spot.is_some(), "call `will_advance` first");
        clock.elapsed += span;
        for (_, thread, deadline) in &clock.alarms {
            if *deadline <= clock.elapsed {
                thread.resume();
            }
        }
    });
}
