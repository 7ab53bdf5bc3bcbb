//! A stage as the user declares it.

use std::fmt;
use std::sync::Arc;

use super::graph::Node;
use super::reader::{self, MakeReader};
use super::ring::Event;
use crate::{Driver, Wait};

/// A step of a [`Pipeline`](crate::Pipeline). It is shown every event, in order, where it lies.
///
/// A stage cannot keep what it is shown:
///
/// ```compile_fail,E0521
/// let mut kept = Vec::new();
/// ringpool::Stage::new("keep", move |price: &u64| kept.push(price));
/// ```
///
/// Stages on different threads read an event at once, so it must be `Sync`:
///
/// ```compile_fail,E0277
/// ringpool::Stage::new("race", |price: &std::cell::Cell<u64>| price.set(0));
/// ```
#[must_use = "a stage does nothing until it is added to a pipeline"]
pub struct Stage<T: ?Sized + Event> {
    pub(super) node: Node,
    pub(super) bind: Box<dyn FnOnce(Arc<T::Ring>) -> MakeReader + Send>,
}

/// What a stage from [`Stage::new_with`] or [`Stage::editing_with`] is told with each event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventInfo {
    /// How many events were published before this one.
    pub sequence: u64,
    /// Whether it is the last of its batch, and so the time to write out what the stage has buffered.
    ///
    /// A batch is what was ready when the stage looked, up to about a quarter of the ring. Later
    /// stages and [`flush`](crate::Pipeline::flush) see none of it until this call has returned.
    pub ends_batch: bool,
}

impl<T: ?Sized + Event> Stage<T> {
    /// A stage that reads each event.
    pub fn new(name: impl Into<String>, mut handle: impl FnMut(&T) + Send + 'static) -> Self {
        let mut stage = Self::new_with(name, || move |event: &T, _| handle(event));
        stage.node.sees_batches = false;
        stage
    }

    /// A stage that may change each event. Every other stage must come before or after it.
    pub fn editing(
        name: impl Into<String>,
        mut handle: impl FnMut(&mut T) + Send + 'static,
    ) -> Self {
        let mut stage = Self::editing_with(name, || move |event: &mut T, _| handle(event));
        stage.node.sees_batches = false;
        stage
    }

    /// Like [`new`](Self::new), but the handler is also given an [`EventInfo`]. `factory` makes it
    /// on the stage's own thread, so it need not be `Send`.
    pub fn new_with<H: FnMut(&T, EventInfo) + 'static>(
        name: impl Into<String>,
        factory: impl FnOnce() -> H + Send + 'static,
    ) -> Self {
        Self {
            node: Node::new(name.into(), false),
            bind: Box::new(|ring| Box::new(|| reader::reading(ring, factory()))),
        }
    }

    /// Like [`editing`](Self::editing), with a factory as for [`new_with`](Self::new_with).
    pub fn editing_with<H: FnMut(&mut T, EventInfo) + 'static>(
        name: impl Into<String>,
        factory: impl FnOnce() -> H + Send + 'static,
    ) -> Self {
        Self {
            node: Node::new(name.into(), true),
            bind: Box::new(|ring| Box::new(|| reader::editing(ring, factory()))),
        }
    }

    /// Shows it an event only when these stages are done with that event. Calls add up.
    pub fn after(mut self, stages: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = stages.into_iter().map(|name| name.as_ref().to_owned());
        self.node.after.extend(names);
        self
    }

    /// Puts it on one thread with the other stages that give this name. They take turns by batches.
    pub fn on_thread(mut self, name: impl Into<String>) -> Self {
        self.node.thread = Some(name.into());
        self
    }

    /// Pins its thread to this operating-system CPU id, as [`Builder::pin`](crate::Builder::pin) does.
    pub fn pin(mut self, cpu: usize) -> Self {
        self.node.pin = Some(cpu);
        self
    }

    /// What its thread does when idle, in place of the [pipeline's choice](crate::PipelineBuilder::wait).
    pub fn wait(mut self, wait: Wait) -> Self {
        self.node.wait = Some(wait);
        self
    }

    /// Has your own loop run it, and any stage on its thread, by stepping a
    /// [`Driver::real_time`]. The other stages keep their threads.
    pub fn driver(mut self, driver: &Driver) -> Self {
        self.node.driver = Some(driver.clone());
        self
    }
}

impl<T: ?Sized + Event> fmt::Debug for Stage<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.node.fmt(f)
    }
}
