//! A diamond of three stages on one thread: as a pipeline, and fused by hand into one handler.

use std::hint::black_box;
use std::ops::Range;

use disruptor::wait_strategies::WaitStrategy;
use disruptor::{BusySpin, BusySpinWithSpinLoopHint};
use ringpool::{Pipeline, PipelineBuilder, Publisher, SharedPublisher, Stage, Wait};

use super::{CAPACITY, Contender, Sender};
use crate::measures::Measure;
use crate::tasks::Task;

/// A task on a cache line of its own, which is the Disruptor's best form.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line<T>(T);

impl<T: Task> Task for Line<T> {
    #[inline]
    fn new(value: u64) -> Self {
        Self(T::new(value))
    }

    #[inline]
    fn words(&self) -> &[u64] {
        self.0.words()
    }

    #[inline]
    fn run(self) {
        self.0.run();
    }
}

/// Sends each task as a [`Line`].
#[derive(Clone)]
struct Lines<S>(S);

impl<T: Task, S: Sender<Line<T>>> Sender<T> for Lines<S> {
    #[inline]
    fn offer(&mut self, task: T) -> bool {
        self.0.offer(Line(task))
    }

    #[inline]
    fn put_batch(&mut self, values: Range<u64>) {
        self.0.put_batch(values);
    }
}

/// A stage's state. Its drop keeps the compiler from leaving out the work.
#[derive(Default)]
struct Kept<S>(S);

impl<S> Drop for Kept<S> {
    fn drop(&mut self) {
        black_box(&self.0);
    }
}

/// Sums every word.
fn journal<T: Task>() -> impl FnMut(&T) + Send {
    let mut sum = Kept(0_u64);
    move |event| {
        let Kept(sum) = &mut sum;
        *sum = (event.words().iter()).fold(*sum, |sum, word| sum.wrapping_add(*word));
    }
}

/// Updates one of 32 levels.
fn book<T: Task>() -> impl FnMut(&T) + Send {
    let mut levels = Kept([0_u64; 32]);
    move |event| {
        let (Kept(levels), words) = (&mut levels, event.words());
        levels[words[0] as usize % 32] = words[words.len() - 1];
    }
}

fn fused<T: Task>() -> impl FnMut(&T, i64, bool) + Send {
    let (mut journal, mut book) = (journal(), book());
    move |event, _, _| {
        journal(event);
        book(event);
        event.run();
    }
}

fn diamond<T: Task>() -> PipelineBuilder<T> {
    let strategy = Stage::new("strategy", |event: &T| event.run());
    Pipeline::slots("bench", CAPACITY, || T::new(0))
        .stage(Stage::new("journal", journal()).on_thread("all"))
        .stage(Stage::new("book", book()).on_thread("all"))
        .stage(strategy.after(["journal", "book"]).on_thread("all"))
}

/// The contenders for one publisher.
pub fn single<M: Measure>(measure: M) -> [Contender<M::Output>; 4] {
    fn peer<M: Measure>(
        name: &'static str,
        wait: impl WaitStrategy + 'static,
        measure: M,
    ) -> Contender<M::Output> {
        Contender::new(name, move |span| {
            let builder =
                disruptor::build_single_producer(CAPACITY, || Line::<M::Task>::new(0), wait);
            measure.run(
                vec![Lines(builder.handle_events_with(fused()).build())],
                span,
            )
        })
    }
    let ours = |name, wait| {
        Contender::new(name, move |span| {
            let (_pipeline, publisher) = diamond::<Line<M::Task>>().wait(wait).build()?;
            measure.run(vec![Lines(publisher)], span)
        })
    };
    [
        ours("ringpool, spinning", Wait::Spin),
        ours("ringpool, default wait", Wait::default()),
        peer("disruptor", BusySpin, measure),
        peer("disruptor, pausing", BusySpinWithSpinLoopHint, measure),
    ]
}

/// The contenders for several publishers.
pub fn shared<M: Measure>(measure: M) -> [Contender<M::Output>; 4] {
    fn peer<M: Measure>(
        name: &'static str,
        wait: impl WaitStrategy + 'static,
        measure: M,
    ) -> Contender<M::Output> {
        Contender::new(name, move |span| {
            let builder =
                disruptor::build_multi_producer(CAPACITY, || Line::<M::Task>::new(0), wait);
            measure.run_shared(Lines(builder.handle_events_with(fused()).build()), span)
        })
    }
    let ours = |name, wait| {
        Contender::new(name, move |span| {
            let (_pipeline, publisher) = diamond::<Line<M::Task>>().wait(wait).build_shared()?;
            measure.run_shared(Lines(publisher), span)
        })
    };
    [
        ours("ringpool, spinning", Wait::Spin),
        ours("ringpool, default wait", Wait::default()),
        peer("disruptor", BusySpin, measure),
        peer("disruptor, pausing", BusySpinWithSpinLoopHint, measure),
    ]
}

macro_rules! impl_sender {
    ($publisher:ident) => {
        impl<T: Task> Sender<T> for $publisher<T> {
            #[inline]
            fn offer(&mut self, task: T) -> bool {
                self.try_publish(|slot| *slot = task).is_ok()
            }

            #[inline]
            fn put_batch(&mut self, Range { start, end }: Range<u64>) {
                let fill = |nth, slot: &mut T| *slot = T::new(start + nth as u64);
                while self.try_publish_many((end - start) as usize, fill).is_err() {}
            }
        }
    };
}

impl_sender!(Publisher);
impl_sender!(SharedPublisher);
