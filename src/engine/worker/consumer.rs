//! The two kinds of user code that a worker can give its tasks to. The kind is a type, so a pool of
//! handlers is compiled without any of the batching.

use super::Handler;
use crate::task::Failure;

pub(crate) trait Consumer<T> {
    /// Whether it has a sink. If not, it has a handler.
    const BATCHES: bool;
    type Handler: Handler<T>;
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
pub(crate) struct OneByOne<H>(pub(crate) H);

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
pub(crate) struct InBatches<S>(pub(crate) S);

impl<T, S: FnMut(&[T]) -> Result<(), Failure>> Consumer<T> for InBatches<S> {
    const BATCHES: bool = true;
    type Handler = fn(T);
    type Sink = S;

    #[inline(always)]
    fn sink(&mut self) -> Option<&mut S> {
        Some(&mut self.0)
    }
}
