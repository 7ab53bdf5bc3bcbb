use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, fence};
use std::thread::{self, Thread};
use std::time::Instant;

/// Wakes the writer. While it is awake, ringing costs one load.
///
/// The writer says that it will sleep and then looks for work; a ringer publishes work and then
/// looks for a sleeper. All four steps are `SeqCst` (a push to a crossbeam queue is), so one of
/// the two sees the other.
#[derive(Debug, Default)]
pub(super) struct Bell {
    asleep: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Bell {
    #[inline]
    pub(super) fn ring(&self) {
        if self.asleep.load(SeqCst)
            && self.asleep.swap(false, SeqCst)
            && let Some(thread) = self.thread.get()
        {
            thread.unpark();
        }
    }

    /// Makes the calling thread the one that this bell wakes.
    pub(super) fn adopt(&self) {
        self.thread.get_or_init(thread::current);
    }

    pub(super) fn wakes_this_thread(&self) -> bool {
        self.thread.get().map(Thread::id) == Some(thread::current().id())
    }

    /// May return early. Only the thread that called `adopt` may call this.
    pub(super) fn sleep(&self, until: Option<Instant>, has_work: impl FnOnce() -> bool) {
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
