//! A job that blocks its worker until told to end, and counts its runs and drops.

use std::panic::resume_unwind;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use ringpool::{Job, JoinError, JoinHandle};

#[derive(Default)]
struct Counts {
    runs: AtomicU8,
    drops: AtomicU8,
}

struct Captured(Arc<Counts>);

impl Drop for Captured {
    fn drop(&mut self) {
        self.0.drops.fetch_add(1, SeqCst);
    }
}

pub(crate) struct Task {
    counts: Arc<Counts>,
    /// Dropping it lets the job end.
    hold: Option<mpsc::Sender<()>>,
    pub(crate) handle: JoinHandle<()>,
    pub(crate) panics: bool,
    pub(crate) in_caller: bool,
    pub(crate) delayed: bool,
    /// Whether it is cancelled, refused, past its deadline or not due for an hour.
    pub(crate) barred: bool,
}

impl Task {
    /// The job does not block the thread that makes it.
    pub(crate) fn new(panics: bool) -> (Self, Job) {
        let (counts, (hold, held)) = (Arc::<Counts>::default(), mpsc::channel());
        let (captured, caller) = (Captured(Arc::clone(&counts)), thread::current().id());
        let (job, handle) = Job::with_handle(move || {
            let captured = captured;
            captured.0.runs.fetch_add(1, SeqCst);
            if thread::current().id() != caller {
                _ = held.recv();
            }
            if panics {
                // Not `panic!`, since the fuzzer's hook takes that for a finding.
                resume_unwind(Box::new(()));
            }
        });
        let task = Self {
            counts,
            hold: Some(hold),
            handle,
            panics,
            in_caller: false,
            delayed: false,
            barred: false,
        };
        (task, job)
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.counts.runs.load(SeqCst) > 0
    }

    pub(crate) fn is_running(&self) -> bool {
        self.has_begun() && !self.in_caller && self.hold.is_some()
    }

    pub(crate) fn has_left_a_worker(&self) -> bool {
        self.has_begun() && !self.in_caller && self.hold.is_none()
    }

    pub(crate) fn release(&mut self) {
        self.hold = None;
    }

    /// Checks, once the pool is gone, that the task had one ending and that its handle tells it.
    pub(crate) fn audit(self) {
        let Ok(result) = self.handle.join_timeout(Duration::ZERO) else {
            panic!("a handle never resolved");
        };
        let ran = matches!(result, Ok(()) | Err(JoinError::Panicked));
        assert_eq!(self.counts.runs.load(SeqCst), u8::from(ran), "{result:?}");
        assert_eq!(self.counts.drops.load(SeqCst), 1, "{result:?}");
        assert!(!(ran && self.barred), "a task ran that must not");
        assert_eq!(result.is_ok(), ran && !self.panics);
    }
}
