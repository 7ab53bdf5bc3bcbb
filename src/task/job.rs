//! A closure that fits in a ring slot.

#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::mem::{ManuallyDrop, MaybeUninit};

use super::join::{JoinError, JoinHandle, Spawned};

/// With the vtable and the sequence number that `ArrayQueue` keeps in each slot, this makes a slot
/// one cache line.
const INLINE_BYTES: usize = 48;

/// Closures are moved in and out with unaligned copies and never used in place, so any alignment
/// will do.
type Storage = MaybeUninit<[usize; INLINE_BYTES / size_of::<usize>()]>;

struct VTable {
    /// Each of these moves the payload out of the storage, so only one may be called, once.
    run: unsafe fn(&Storage),
    drop: unsafe fn(&Storage),
    /// Whether the payload is a [`Spawned`].
    spawned: bool,
}

trait Payload: Send + Sized + 'static {
    const SPAWNED: bool = false;
    const VTABLE: &'static VTable = &VTable {
        // SAFETY: `Job::store` pairs this vtable only with storage that holds a `Self`.
        run: |storage| unsafe { storage.as_ptr().cast::<Self>().read_unaligned() }.run(),
        // SAFETY: as above.
        drop: |storage| drop(unsafe { storage.as_ptr().cast::<Self>().read_unaligned() }),
        spawned: Self::SPAWNED,
    };

    fn run(self);
}

impl<F: FnOnce() + Send + 'static> Payload for F {
    #[inline]
    fn run(self) {
        self();
    }
}

impl Payload for Spawned {
    const SPAWNED: bool = true;

    fn run(self) {
        self.0.run();
    }
}

/// The task of an [`Executor`](crate::Executor): a closure to run once.
///
/// A closure of up to 48 bytes is stored inline, and a larger one is boxed.
///
/// ```
/// let job = ringpool::Job::new(|| println!("hello"));
/// job.run();
/// ```
///
/// It runs on another thread, so the closure must be `Send`:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(7);
/// let job = ringpool::Job::new(move || println!("{shared}"));
/// ```
///
/// Inside another type, such as `(u8, Job)`, a job's handle learns its ending when the job is
/// dropped, as a [`Reply`](crate::Reply)'s does. The pool cannot see that it has been cancelled.
#[must_use = "a job does nothing until it is submitted or run"]
#[repr(C)]
pub struct Job {
    /// First, so that every copy of a job splits it at the same 16-byte bounds. A load that spans
    /// two recent stores stalls until they, and the ring's store before them, have left the core.
    storage: Storage,
    vtable: &'static VTable,
}

// `Job` is `Send` and `Sync` by its fields' types. That is sound because every payload is `Send`,
// and the only one that `&Job` reaches is `Spawned`, which is `Sync`.
const _: () = {
    const fn is_sync<T: Sync>() {}
    is_sync::<Spawned>();
    assert!(align_of::<Spawned>() <= align_of::<Storage>());
};

impl Job {
    /// Wraps `work`.
    #[inline]
    pub fn new<F: FnOnce() + Send + 'static>(work: F) -> Self {
        if size_of::<F>() <= INLINE_BYTES {
            Self::store(work)
        } else {
            Self::store(Box::new(work))
        }
    }

    /// Wraps `work`, and returns a handle to its result. This is [`spawn`](crate::Submitter::spawn) in
    /// two steps, for use with any submit method.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ringpool::{Job, Pool};
    ///
    /// let pool = Pool::builder("io").capacity(8).build()?;
    /// let (job, answer) = Job::with_handle(|| 6 * 7);
    /// pool.submit_timeout(job, Duration::from_secs(1))?;
    /// assert_eq!(answer.join(), Ok(42));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_handle<F, R>(work: F) -> (Self, JoinHandle<R>)
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let (spawned, handle) = Spawned::new(work);
        (Self::store(spawned), handle)
    }

    #[inline]
    fn store<P: Payload>(payload: P) -> Self {
        assert!(size_of::<P>() <= INLINE_BYTES);
        let mut storage = Storage::uninit();
        // SAFETY: the payload fits, as just checked.
        unsafe { storage.as_mut_ptr().cast::<P>().write_unaligned(payload) };
        Self {
            vtable: P::VTABLE,
            storage,
        }
    }

    /// Runs the closure on this thread, unless its handle has cancelled it.
    #[inline]
    pub fn run(self) {
        let job = ManuallyDrop::new(self);
        // SAFETY: the payload is still there, and `ManuallyDrop` stops a second read.
        unsafe { (job.vtable.run)(&job.storage) }
    }

    /// Whether this job has a handle whose result is an `R`.
    pub fn returns<R: 'static>(&self) -> bool {
        self.spawned()
            .is_some_and(|job| job.0.returns(std::any::TypeId::of::<R>()))
    }

    /// Drops the closure unrun, and resolves its handle with `value` if it
    /// [`returns`](Self::returns) an `R`.
    pub fn complete<R: 'static>(self, value: R) {
        if let Some(job) = self.spawned() {
            job.0.complete(&mut Some(value));
        }
    }

    /// The task as a job, if that is its type. The compiler settles this for each `T`.
    #[inline]
    pub(crate) fn within<T: 'static>(task: &T) -> Option<&Self> {
        (task as &dyn Any).downcast_ref()
    }

    /// Puts the job past cancelling. `false` means that it has been cancelled already.
    #[inline]
    pub(crate) fn begin(&self) -> bool {
        self.spawned().is_none_or(|job| job.0.begin())
    }

    /// Whether its handle has cancelled it. It takes no lock.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.spawned().is_some_and(|job| job.0.is_cancelled())
    }

    /// Tells its handle which pool has it, or with 0 that this is not known.
    #[inline]
    pub(crate) fn set_pool(&self, id: usize) {
        if let Some(job) = self.spawned() {
            job.0.set_pool(id);
        }
    }

    /// Resolves the handle, if there is one, and leaves the closure with the job.
    pub(crate) fn resolve(&self, error: JoinError) {
        if let Some(job) = self.spawned() {
            job.0.fail(error);
        }
    }

    #[inline]
    fn spawned(&self) -> Option<&Spawned> {
        // SAFETY: the flag is set only for a `Spawned`, for which the storage is aligned.
        (self.vtable.spawned).then(|| unsafe { &*self.storage.as_ptr().cast::<Spawned>() })
    }
}

impl Drop for Job {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `run` would have skipped this destructor, so the payload is still there.
        unsafe { (self.vtable.drop)(&self.storage) }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}
