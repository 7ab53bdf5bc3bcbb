//! Calling user code so that its panics stay out of the pool.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, ptr};

use super::Engine;
use super::counters::Event;
use super::queue::Entry;
use super::sync::thread_local;
use super::task::{Job, JoinError, Loss};

thread_local! {
    /// The address of the engine whose task this thread is reporting lost.
    static LOSING: Cell<usize> = const { Cell::new(0) };
}

pub(crate) type Payload = Box<dyn Any + Send>;

/// A panic that the pool contained, as [`on_panic`](crate::Builder::on_panic) sees it.
pub struct Panic {
    payload: Payload,
    in_task: bool,
}

impl Panic {
    /// The panic's text, or a stand-in if its payload is not text.
    pub fn message(&self) -> &str {
        message_of(&self.payload)
    }

    /// The value that was thrown.
    pub fn payload(&self) -> &(dyn Any + Send) {
        &*self.payload
    }

    /// Whether a task panicked, and not a hook, a destructor or the handler factory.
    pub fn in_task(&self) -> bool {
        self.in_task
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Panic")
            .field("message", &self.message())
            .field("in_task", &self.in_task)
            .finish()
    }
}

pub(crate) type OnLoss<T> = Box<dyn Fn(T, Loss) + Send + Sync>;
pub(crate) type OnPanic = Box<dyn Fn(&Panic) + Send + Sync>;

pub(crate) struct Hooks<T> {
    pub(crate) on_loss: Option<OnLoss<T>>,
    pub(crate) on_panic: Option<OnPanic>,
    /// [`Job::within`], kept here so that code without a `T: 'static` bound can lose a task.
    as_job: fn(&T) -> Option<&Job>,
}

impl<T: 'static> Hooks<T> {
    pub(crate) fn new() -> Self {
        Self {
            on_loss: None,
            on_panic: None,
            as_job: Job::within,
        }
    }
}

#[inline(always)]
pub(crate) fn catch<R>(code: impl FnOnce() -> R) -> Result<R, Payload> {
    // Whatever the code left half-done is dropped or belongs to the user.
    catch_unwind(AssertUnwindSafe(code))
}

pub(crate) fn message_of(payload: &Payload) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied())
        .unwrap_or("a panic without a message")
}

/// Drops a payload, whose destructor may throw another. An endless chain is cut by a leak.
pub(crate) fn dispose(mut payload: Payload, on_panic: impl Fn()) {
    for _ in 0..8 {
        let Err(next) = catch(|| drop(payload)) else {
            return;
        };
        on_panic();
        payload = next;
    }
    std::mem::forget(payload);
}

impl<T> Engine<T> {
    /// Runs user code other than a task. If it panics, returns the message.
    #[inline]
    pub(crate) fn contain<R>(&self, code: impl FnOnce() -> R) -> Result<R, String> {
        catch(code).map_err(|payload| self.report_panic(payload, false))
    }

    /// Like [`Engine::contain`], where nothing depends on the outcome.
    #[inline]
    pub(crate) fn call(&self, code: impl FnOnce()) {
        drop(self.contain(code));
    }

    /// Tells `on_panic`, disposes of the payload and returns the message.
    #[cold]
    pub(crate) fn report_panic(&self, payload: Payload, in_task: bool) -> String {
        if !in_task {
            self.tally.count(Event::HookPanic);
        }
        let panic = Panic { payload, in_task };
        let message = panic.message().to_owned();
        if let Some(on_panic) = &self.hooks.on_panic
            && let Err(payload) = catch(|| on_panic(&panic))
        {
            self.tally.count(Event::HookPanic);
            self.dispose(payload);
        }
        self.dispose(panic.payload);
        message
    }

    fn dispose(&self, payload: Payload) {
        dispose(payload, || self.tally.count(Event::HookPanic));
    }

    /// Tells those who wait on a task that it will not run here, and returns it.
    pub(crate) fn give_up(&self, Entry { task, meta }: Entry<T>, error: JoinError) -> T {
        if let Some(job) = (self.hooks.as_job)(&task) {
            self.call(|| job.resolve(error));
        }
        self.call(|| drop(meta));
        task
    }

    /// Reports a task as lost. The caller counts it.
    pub(crate) fn lose(&self, entry: Entry<T>, why: Loss) {
        let outer = LOSING.with(|losing| losing.replace(ptr::from_ref(self).addr()));
        let task = self.give_up(entry, JoinError::Lost(why));
        self.call(|| match &self.hooks.on_loss {
            Some(on_loss) => on_loss(task, why),
            None => drop(task),
        });
        LOSING.with(|losing| losing.set(outer));
    }

    /// Whether this thread is inside [`Engine::lose`], whose caller may be holding up termination.
    pub(super) fn is_losing(&self) -> bool {
        LOSING.with(Cell::get) == ptr::from_ref(self).addr()
    }

    /// Counts and reports a task that was never admitted.
    pub(crate) fn discard(&self, task: T, why: Loss) {
        self.tally.count(Event::Discarded);
        self.lose(Entry::bare(task), why);
    }
}
