//! A writer for `tracing_subscriber`'s `fmt` layer, which submits each line to a pool.
//!
//! [`non_blocking`] stands in for tracing-appender's function of that name:
//!
//! ```
//! let (writer, _pool) = ringpool::logging::non_blocking(std::io::stdout())?;
//! tracing_subscriber::fmt().with_writer(writer).init();
//! tracing::info!("written by the pool's thread");
//! # Ok::<(), ringpool::BuildError>(())
//! ```
//!
//! For a sink, a policy or a spill of your choice, build the pool and give it to [`LogWriter::new`].

mod stream;

use std::cell::Cell;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{fmt, mem};

use tracing_subscriber::fmt::MakeWriter;

pub use self::stream::non_blocking;
use crate::policy::{Abort, Discard, Pending, Policy, Verdict};
use crate::{Reason, Submitter};

/// How long a line waits for room in a spill: many commits of a slow disk.
const SPILL_WAIT: Duration = Duration::from_secs(2);

/// Submits each event that a `fmt` layer writes to a pool, as one task that ends in its newline.
///
/// | A line that | Goes to | Counts in |
/// |---|---|---|
/// | Finds the pool full | The policy. If that hands it back, `on_loss` as [`Discarded`](crate::Loss::Discarded) | The pool's [`Stats`](crate::Stats) |
/// | Finds a spill full | It, after a wait of up to 2 s. If that fails, `on_loss`, and later lines do not wait until one gets in | The same |
/// | The pool's own sink, hooks or policy log | Standard error, so that the pool never feeds or waits for itself | [`diverted`](Self::diverted) |
/// | The pool cannot take at all, as after its shutdown | Standard error | `diverted`, and the pool's `rejected` |
///
/// If a sink hands work to another thread, call [`divert_this_thread`] there.
///
/// ```
/// use std::time::Duration;
/// use ringpool::{Batch, Pool, logging::LogWriter, policy::Block};
///
/// let logs = Pool::single("logs", 8192)
///     .policy(Block::up_to(Duration::from_millis(100)))
///     .build_batched(Batch::new(500), |_| |lines: &[String]| Ok(print!("{}", lines.concat())))?;
/// tracing_subscriber::fmt().with_writer(LogWriter::new(&logs)).init();
/// tracing::info!("started");
/// assert!(logs.flush(Duration::MAX));
/// assert_eq!(logs.stats().completed, 1);
/// # Ok::<(), ringpool::BuildError>(())
/// ```
pub struct LogWriter<T = String, P = Abort> {
    target: OrDiscard<T, P>,
    divert: Arc<dyn Fn(&T) + Send + Sync>,
    diverted: Arc<AtomicU64>,
}

impl<T: AsRef<[u8]> + From<String>, P> LogWriter<T, P> {
    /// Writes to a `&Pool` or a [`Submitter`], whose tasks may be `String`s or `Vec<u8>`s, say. It
    /// does not keep that pool open.
    pub fn new(pool: impl Into<Submitter<T, P>>) -> Self {
        Self {
            target: OrDiscard::new(pool.into()),
            // There is nowhere left to report a failure to.
            divert: Arc::new(|line| _ = io::stderr().write_all(line.as_ref())),
            diverted: Arc::default(),
        }
    }
}

impl<T, P> LogWriter<T, P> {
    /// Gives the lines that would go to standard error to `hook` instead. Those that the hook itself
    /// logs are only counted.
    #[must_use]
    pub fn divert_to(mut self, hook: impl Fn(&T) + Send + Sync + 'static) -> Self {
        self.divert = Arc::new(hook);
        self
    }

    /// How many lines this writer and its clones have kept out of the pool.
    pub fn diverted(&self) -> u64 {
        self.diverted.load(Relaxed)
    }

    #[cold]
    fn divert(&self, line: &T) {
        self.diverted.fetch_add(1, Relaxed);
        if DOING.get() != Doing::Diverting {
            let _outer = Doing::Diverting.begin();
            (self.divert)(line);
        }
    }
}

impl<T: Send + 'static, P: Policy<T>> LogWriter<T, P> {
    #[inline]
    fn send(&self, line: T) {
        let pool = &self.target.pool;
        if DOING.get() != Doing::Nothing
            || SERVED.get() == pool.id()
            || pool.is_called_from_within()
        {
            return self.divert(&line);
        }
        let _outer = Doing::Serving.begin();
        if let Err(refused) = pool.submit_asking(line, &self.target) {
            self.divert(&refused.into_inner());
        }
    }
}

impl<'a, T: From<String> + Send + 'static, P: Policy<T>> MakeWriter<'a> for LogWriter<T, P> {
    type Writer = Line<'a, T, P>;

    #[inline]
    fn make_writer(&'a self) -> Self::Writer {
        Line {
            writer: self,
            bytes: Vec::new(),
        }
    }
}

impl<T, P> Clone for LogWriter<T, P> {
    fn clone(&self) -> Self {
        Self {
            target: OrDiscard::new(self.target.pool.clone()),
            divert: Arc::clone(&self.divert),
            diverted: Arc::clone(&self.diverted),
        }
    }
}

impl<T, P> fmt::Debug for LogWriter<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LogWriter").field(&self.target.pool).finish()
    }
}

/// Keeps all that the calling thread logs from now on out of every [`LogWriter`]'s pool, as for a
/// sink's own thread. It is for a thread that works for a sink, such as one of its HTTP client.
pub fn divert_this_thread() {
    DOING.set(Doing::Serving);
}

/// Like [`divert_this_thread`], but only for the writers of one pool, which must outlive the thread.
#[cfg(feature = "spill")]
pub(crate) fn divert_this_thread_from(pool: &crate::Remote) {
    SERVED.set(pool.id());
}

/// One event on its way to a [`LogWriter`]. However many writes it takes, it is submitted whole when
/// this is dropped. Bytes that are not UTF-8 become U+FFFD.
#[derive(Debug)]
pub struct Line<'a, T: From<String> + Send + 'static, P: Policy<T>> {
    writer: &'a LogWriter<T, P>,
    bytes: Vec<u8>,
}

impl<T: From<String> + Send + 'static, P: Policy<T>> Write for Line<'_, T, P> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.bytes.is_empty() {
            // Most events are one write, and this allocates faster than growing from nothing.
            self.bytes = bytes.to_vec();
        } else {
            self.bytes.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T: From<String> + Send + 'static, P: Policy<T>> Drop for Line<'_, T, P> {
    #[inline]
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            let text = String::from_utf8(mem::take(&mut self.bytes))
                .unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned());
            self.writer.send(text.into());
        }
    }
}

/// The pool's own policy, and then [`Discard`], since a line has no caller to go back to.
struct OrDiscard<T, P> {
    pool: Submitter<T, P>,
    /// Whether a wait for the spill has failed since it last took a line.
    has_given_up: AtomicBool,
}

impl<T, P> OrDiscard<T, P> {
    fn new(pool: Submitter<T, P>) -> Self {
        let has_given_up = false.into();
        Self { pool, has_given_up }
    }
}

impl<T: Send + 'static, P: Policy<T>> Policy<T> for OrDiscard<T, P> {
    fn on_full<'a>(&self, line: Pending<'a, T>) -> Verdict<'a, T> {
        let has_given_up = self.has_given_up.load(Relaxed);
        let verdict = match self.pool.policy().on_full(line) {
            Err(line) if line.reason() == Reason::SpillFull && !has_given_up => {
                (line.wait(SPILL_WAIT)).inspect_err(|_| self.has_given_up.store(true, Relaxed))
            }
            verdict => verdict,
        };
        if has_given_up && verdict.is_ok() {
            self.has_given_up.store(false, Relaxed);
        }
        match verdict {
            Err(line) if line.reason() != Reason::Closing => Discard.on_full(line),
            verdict => verdict,
        }
    }
}

/// What any writer is doing on this thread, so that a line logged meanwhile cannot recurse.
#[derive(Clone, Copy, PartialEq)]
enum Doing {
    Nothing,
    /// A submit, or other work for a pool.
    Serving,
    Diverting,
}

thread_local! {
    static DOING: Cell<Doing> = const { Cell::new(Doing::Nothing) };
    /// The pool whose spill this thread runs, if any.
    static SERVED: Cell<usize> = const { Cell::new(0) };
}

impl Doing {
    #[inline]
    fn begin(self) -> Outer {
        Outer(DOING.replace(self))
    }
}

/// Goes back to what the thread did before, in a panic too.
struct Outer(Doing);

impl Drop for Outer {
    #[inline]
    fn drop(&mut self) {
        DOING.set(self.0);
    }
}
