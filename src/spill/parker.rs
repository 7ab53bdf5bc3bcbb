use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, fence};
use std::thread::{self, Thread};
use std::time::Instant;

/// Lets the writer sleep until another thread has work for it. While it is awake, `unpark` costs
/// one load.
///
/// The writer sets `asleep` and then looks for work; the other thread publishes work and then reads
/// `asleep`. All four steps are `SeqCst` (a push to a crossbeam queue is), so one of the two sees
/// the other.
#[derive(Debug, Default)]
pub(super) struct Parker {
    asleep: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Parker {
    #[inline]
    pub(super) fn unpark(&self) {
        if self.asleep.load(SeqCst)
            && self.asleep.swap(false, SeqCst)
            && let Some(thread) = self.thread.get()
        {
            thread.unpark();
        }
    }

    /// Makes the calling thread the one that `unpark` wakes.
    pub(super) fn register(&self) {
        self.thread.get_or_init(thread::current);
    }

    pub(super) fn wakes_this_thread(&self) -> bool {
        self.thread.get().map(Thread::id) == Some(thread::current().id())
    }

    /// May return early. Only the thread that called `register` may call this.
    pub(super) fn park(&self, until: Option<Instant>, has_work: impl FnOnce() -> bool) {
        self.asleep.store(true, SeqCst);
        fence(SeqCst);
        if !has_work() {
            match until {
                Some(until) => {
                    thread::park_timeout(until.saturating_duration_since(Instant::now()))
                }
                None => thread::park(),
            }
        }
        self.asleep.store(false, SeqCst);
    }
}
