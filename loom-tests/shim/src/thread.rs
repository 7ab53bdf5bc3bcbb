//! Threads that park as `std`'s do, and that can fail to start.
//!
//! Loom's own `unpark` orders memory even for a thread that never parks, and wakes one that waits
//! for a mutex. So it is called only on a thread that is known to be parked.

use std::cell::{Cell, OnceCell};
use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::{model, time};

const STACK_WORDS: usize = 32 << 10;

#[derive(Debug, Default)]
struct Parker {
    token: loom::sync::atomic::AtomicBool,
    parked: Mutex<Option<loom::thread::Thread>>,
}

#[derive(Clone, Debug)]
pub struct Thread(Arc<Parker>);

loom::thread_local! {
    static CURRENT: OnceCell<Thread> = OnceCell::new();
    /// How far the model had got when this thread last yielded.
    static YIELDED_AT: Cell<Option<u64>> = Cell::new(None);
}

impl Thread {
    pub fn unpark(&self) {
        self.0.token.swap(true, Release);
        model::note_progress();
        self.resume();
    }

    /// Ends a park without a token, as a timeout does.
    pub(crate) fn resume(&self) {
        if let Some(thread) = self.0.parked.lock().unwrap().take() {
            thread.unpark();
        }
    }
}

pub fn current() -> Thread {
    CURRENT.with(|own| own.get().expect("`spawn` has set it").clone())
}

fn park_if(should_wait: impl FnOnce() -> bool) {
    let Thread(parker) = current();
    if !parker.token.swap(false, Acquire) && should_wait() {
        *parker.parked.lock().unwrap() = Some(loom::thread::current());
        loom::thread::park();
        parker.token.swap(false, Acquire);
    }
}

/// It never returns spuriously, so a lost wake-up is a deadlock.
pub fn park() {
    park_if(|| true);
}

/// Times out only when [`time::advance`] passes the deadline.
pub fn park_timeout(timeout: Duration) {
    let deadline = time::last_reading().saturating_add(timeout);
    time::look();
    park_if(|| time::set_alarm(deadline));
    time::clear_alarm();
}

pub fn yield_now() {
    model::note_yield(|progress| YIELDED_AT.with(|at| at.replace(Some(progress))));
    loom::thread::yield_now();
}

/// Does nothing: loom's would give way to another thread, and so hide the races that follow a poll.
pub fn spin_loop() {}

/// Does nothing: a delay is only one more schedule.
pub fn spin_for(_: Duration) {}

/// Does nothing, likewise.
pub fn offer_cpu() {}

#[derive(Debug, Default)]
pub struct Backoff(());

impl Backoff {
    pub fn new() -> Self {
        Self(())
    }

    pub fn snooze(&self) {
        yield_now();
    }

    pub fn is_completed(&self) -> bool {
        false
    }
}

#[derive(Debug)]
pub struct JoinHandle<R>(loom::thread::JoinHandle<R>, Thread);

impl<R> JoinHandle<R> {
    pub fn join(self) -> std::thread::Result<R> {
        self.0.join()
    }

    pub fn thread(&self) -> &Thread {
        &self.1
    }
}

pub fn spawn<R: Send + 'static>(body: impl FnOnce() -> R + Send + 'static) -> JoinHandle<R> {
    let builder = loom::thread::Builder::new().stack_size(STACK_WORDS);
    let thread = Thread(Arc::default());
    let own = thread.clone();
    let spawned = builder.spawn(move || {
        CURRENT.with(|current| _ = current.set(own));
        body()
    });
    JoinHandle(spawned.expect("loom never refuses a thread"), thread)
}

#[derive(Debug, Default)]
pub struct Builder(());

impl Builder {
    pub fn new() -> Self {
        Self(())
    }

    pub fn name(self, _: String) -> Self {
        self
    }

    pub fn stack_size(self, _: usize) -> Self {
        self
    }

    /// Fails as often as [`model::refuse_threads`] has asked.
    pub fn spawn(self, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        if model::refuses_thread() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(spawn(body))
    }
}
