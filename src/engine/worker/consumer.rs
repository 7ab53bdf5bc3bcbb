//! The two kinds of user code that a worker can give its tasks to. The kind is a type, so a pool of
//! handlers is compiled without any of the batching.
//!
//! A worker is compiled once for each type of consumer, so that it can inline the user's code. A
//! debug build would pay for each copy and inline nothing, so there the code goes behind a pointer,
//! and pools of one task type share their worker.

use super::Handler;
use crate::task::Failure;

pub(crate) trait Consumer<T> {
    /// Whether it has a sink. If not, it has a handler.
    const BATCHES: bool;
    type Handler: Handler<T> + ?Sized;
    type Sink: FnMut(&[T]) -> Result<(), Failure>;

    #[inline(always)]
    fn handler(&mut self) -> Option<&mut Self::Handler> {
        None
    }

    #[inline(always)]
    fn sink(&mut self) -> Option<&mut Self::Sink> {
        None
    }
}

/// A handler, which owns each task from the moment that it is taken.
pub(crate) fn one_by_one<'a, T: 'a>(handler: impl Handler<T> + 'a) -> impl Consumer<T> {
    #[cfg(debug_assertions)]
    return Box::new(handler) as Box<dyn Handler<T> + 'a>;
    #[cfg(not(debug_assertions))]
    OneByOne(handler)
}

#[cfg(debug_assertions)]
impl<'a, T> Consumer<T> for Box<dyn Handler<T> + 'a> {
    const BATCHES: bool = false;
    type Handler = dyn Handler<T> + 'a;
    type Sink = fn(&[T]) -> Result<(), Failure>;

    fn handler(&mut self) -> Option<&mut Self::Handler> {
        Some(&mut **self)
    }
}

#[cfg_attr(debug_assertions, expect(dead_code))]
struct OneByOne<H>(H);

impl<T, H: Handler<T>> Consumer<T> for OneByOne<H> {
    const BATCHES: bool = false;
    type Handler = H;
    type Sink = fn(&[T]) -> Result<(), Failure>;

    #[inline(always)]
    fn handler(&mut self) -> Option<&mut H> {
        Some(&mut self.0)
    }
}

/// A sink, which borrows batches that the worker owns.
pub(crate) fn in_batches<'a, T: 'a>(
    sink: impl FnMut(&[T]) -> Result<(), Failure> + 'a,
) -> impl Consumer<T> {
    #[cfg(debug_assertions)]
    let sink = Box::new(sink) as Box<dyn FnMut(&[T]) -> Result<(), Failure> + 'a>;
    InBatches(sink)
}

struct InBatches<S>(S);

impl<T, S: FnMut(&[T]) -> Result<(), Failure>> Consumer<T> for InBatches<S> {
    const BATCHES: bool = true;
    type Handler = fn(T);
    type Sink = S;

    #[inline(always)]
    fn sink(&mut self) -> Option<&mut S> {
        Some(&mut self.0)
    }
}
